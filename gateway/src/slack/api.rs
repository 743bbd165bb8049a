//! Calls Slack's Web API.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use hangar_store::gateway::slack::{Task, Work};
use serde::Deserialize;
use serde_json::{Value, json};

use super::blocks::Message;
use crate::Gateway;
use crate::credentials::read_secret;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// These take about half an hour, so a request is given up, and its user told, before the database drops it.
const MAX_TRIES: u32 = 14;
/// These take about a day, since a late reply is still of use in its thread.
const MAX_TRIES_FOR_TURN: u32 = 300;
const LONGEST_PAUSE_SECONDS: u32 = 300;
/// A thread is read in pages of 200 messages.
const MAX_PAGES: usize = 10;
/// The errors that pass by themselves, or when someone corrects the token.
const TRANSIENT: [&str; 7] = [
    "fatal_error",
    "internal_error",
    "invalid_auth",
    "request_timeout",
    "service_unavailable",
    "token_expired",
    "token_revoked",
];

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Transient(String),
    #[error("Slack's rate limit is spent for {0} s")]
    RateLimited(u32),
    #[error("Slack refused {method}: {error}")]
    Refused { method: &'static str, error: String },
}

impl Failure {
    /// Returns how long to wait before the next attempt, or `None` to give up.
    pub fn retry_seconds(&self, work: &Work, tries: u32) -> Option<u32> {
        let max_tries = if matches!(work, Work::Turn(_)) { MAX_TRIES_FOR_TURN } else { MAX_TRIES };
        match self {
            Self::Transient(_) => {
                (tries < max_tries).then(|| 2_u32.saturating_pow(tries).min(LONGEST_PAUSE_SECONDS))
            }
            Self::RateLimited(seconds) => Some(*seconds),
            Self::Refused { .. } => None,
        }
    }
}

impl From<hangar_store::Error> for Failure {
    fn from(error: hangar_store::Error) -> Self {
        Self::Transient(error.to_string())
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Transient(format!("cannot reach Slack: {:#}", anyhow::Error::from(error)))
    }
}

/// Until when Slack has asked this replica not to call each method.
#[derive(Default)]
pub struct Pauses(Mutex<HashMap<&'static str, Instant>>);

impl Pauses {
    fn lock(&self) -> MutexGuard<'_, HashMap<&'static str, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A message in a thread.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub ts: String,
    pub user: String,
    pub text: String,
    pub bot_id: Option<String>,
    pub subtype: Option<String>,
    blocks: Value,
}

pub struct Slack<'a> {
    pub gateway: &'a Gateway,
}

impl Slack<'_> {
    /// Makes a URL of a path on Hangar's server. A URL stays as it is.
    pub fn link(&self, path: &str) -> String {
        self.gateway
            .config
            .public_url
            .as_ref()
            .and_then(|site| site.join(path).ok())
            .map_or(path.into(), String::from)
    }

    /// Sends the arguments as a form, which every method takes. Those that are null are left out.
    pub async fn call(&self, method: &'static str, arguments: Value) -> Outcome<Value> {
        let (config, pauses) = (&self.gateway.config.slack, &self.gateway.slack_pauses);
        if let Some(left) =
            pauses.lock().get(method).and_then(|until| until.checked_duration_since(Instant::now()))
        {
            return Err(Failure::RateLimited(left.as_secs() as u32 + 1));
        }
        let token = read_secret(&config.token_file.clone().unwrap_or_default(), "Slack's bot token").await;
        let token = token.map_err(|refusal| Failure::Transient(refusal.to_string()))?;
        let fields = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(
                fields.map(|(name, value)| (name, value.as_str().map_or(value.to_string(), Into::into))),
            )
            .finish();
        let request =
            self.gateway.http.post(format!("{}/{method}", config.api_url.as_str().trim_end_matches('/')));
        let request = request.bearer_auth(token).header("content-type", "application/x-www-form-urlencoded");
        let response = request.body(form).timeout(CALL_TIMEOUT).send().await?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            let asked =
                response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
            let seconds: u32 = asked.unwrap_or(60).clamp(1, 3600);
            pauses.lock().insert(method, Instant::now() + Duration::from_secs(seconds.into()));
            return Err(Failure::RateLimited(seconds));
        }
        let answer: Value = response.error_for_status()?.json().await?;
        match answer["error"].as_str().unwrap_or("an answer that is not Slack's") {
            _ if answer["ok"] == true => Ok(answer),
            error if TRANSIENT.contains(&error) => {
                Err(Failure::Transient(format!("Slack failed {method}: {error}")))
            }
            error => Err(Failure::Refused { method, error: format!("{error:.100}") }),
        }
    }

    /// Posts or updates a message at `place`, and returns its id.
    pub async fn send(&self, method: &'static str, mut place: Value, message: Message) -> Outcome<String> {
        place["text"] = json!(message.summary);
        place["blocks"] = json!(message.blocks);
        place["parse"] = json!("none");
        if method == "chat.postMessage" {
            (place["unfurl_links"], place["unfurl_media"]) = (json!(false), json!(false));
        }
        Ok(self.call(method, place).await?["ts"].as_str().unwrap_or_default().into())
    }

    /// Posts in the task's thread. The message carries a mark, so that a retry finds it if only Slack's answer was
    /// lost.
    pub async fn post_once(&self, task: &Task, name: &str, mut message: Message) -> Outcome<String> {
        let mark = format!("{} {name}", task.id);
        if task.tries > 1 {
            let is_marked = |reply: &Reply| reply.bot_id.is_some() && reply.blocks[0]["block_id"] == mark;
            if let Some(found) = self.replies(task, None).await?.into_iter().find(is_marked) {
                return Ok(found.ts);
            }
        }
        message.blocks[0]["block_id"] = json!(mark);
        self.send("chat.postMessage", json!({"channel": task.channel, "thread_ts": task.thread}), message)
            .await
    }

    /// Changes a message. A refusal, as for a deleted message, must not keep later messages from being posted.
    pub async fn update(&self, task: &Task, ts: &str, message: Message) -> Outcome<()> {
        match self.send("chat.update", json!({"channel": task.channel, "ts": ts}), message).await {
            Err(refusal @ Failure::Refused { .. }) => {
                tracing::warn!(task = %task.id, "{refusal}");
                Ok(())
            }
            other => other.map(drop),
        }
    }

    /// Reads the task's thread, oldest first, from the message after `after`.
    pub async fn replies(&self, task: &Task, after: Option<&str>) -> Outcome<Vec<Reply>> {
        let (mut replies, mut cursor) = (Vec::<Reply>::new(), Value::Null);
        for _ in 0..MAX_PAGES {
            let asked = json!({"channel": task.channel, "ts": task.thread, "oldest": after, "limit": 200, "cursor": cursor});
            let mut page = self.call("conversations.replies", asked).await?;
            replies.extend(Vec::deserialize(&page["messages"]).unwrap_or_default());
            cursor = page["response_metadata"]["next_cursor"].take();
            if cursor.as_str().is_none_or(str::is_empty) {
                break;
            }
        }
        // Slack can repeat the thread's first message on every page, whatever was asked for.
        replies.sort_by(|one, other| one.ts.cmp(&other.ts));
        replies.dedup_by(|one, other| one.ts == other.ts);
        replies.retain(|reply| Some(&*reply.ts) > after);
        Ok(replies)
    }
}

#[cfg(test)]
mod tests {
    use hangar_domain::ids::DispatchId;

    use super::*;

    #[test]
    fn a_turn_outlasts_an_outage_of_a_day_and_a_notice_one_of_half_an_hour() {
        let failure = Failure::Transient("Slack is down".into());
        let patience = |work| (1..).map_while(|tries| failure.retry_seconds(&work, tries)).sum::<u32>();
        assert_eq!(patience(Work::Turn(DispatchId::random())) / 3600, 24);
        assert_eq!(patience(Work::Notice { text: String::new(), link: String::new() }) / 60, 33);
    }
}
