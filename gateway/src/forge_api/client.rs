//! A client for one repository in the REST API of GitHub or Gitea. The two APIs are similar enough to share it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::{HeaderMap, StatusCode};
use hangar_domain::forge::Forge;
use hangar_domain::text::truncate;
use hangar_store::gateway::TaskRepository;
use jiff::Timestamp;
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::Gateway;
use crate::credentials::{Login, Purpose, forge_login, github_api_url};
use crate::refusal::Refusal;

const LONGEST_PAUSE_SECONDS: u32 = 300;
/// How long to wait after a rate limit response that gives no time, as GitHub recommends.
const RATE_LIMIT_SECONDS: i64 = 60;

/// For each rate-limited credential, the Unix time until which it must make no API call. GitHub bans clients that keep
/// sending requests while they are rate limited.
#[derive(Default)]
pub struct RateLimits(Mutex<HashMap<String, i64>>);

impl RateLimits {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, i64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub kind: Kind,
}

/// The kind of a failure, which decides whether and when the task is retried.
#[derive(Debug, PartialEq)]
pub enum Kind {
    Transient,
    /// Another job holds the branch. The database keeps the task back until that job has ended.
    Busy,
    /// Probably permanent, but retried twice, because the cause may be a token that was just rotated or an event that
    /// the forge does not list yet.
    LikelyPermanent,
    Refused(StatusCode),
    RateLimited {
        seconds: i64,
    },
}

impl Failure {
    pub fn transient(message: impl ToString) -> Self {
        Self { message: message.to_string(), kind: Kind::Transient }
    }

    fn rate_limited(seconds: i64) -> Self {
        Self {
            message: format!("the forge's rate limit is spent for {seconds} s"),
            kind: Kind::RateLimited { seconds },
        }
    }

    /// Returns how long to wait before the next attempt, or `None` to give up.
    pub fn retry_seconds(&self, attempt: u16) -> Option<u32> {
        let pause = 2_u32.saturating_pow(attempt.into()).min(LONGEST_PAUSE_SECONDS);
        match self.kind {
            Kind::Transient => Some(pause),
            Kind::Busy => Some(0),
            Kind::LikelyPermanent => (attempt < 3).then_some(pause),
            Kind::Refused(_) => None,
            Kind::RateLimited { seconds } => u32::try_from(seconds).ok(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::transient(refusal)
    }
}

impl From<hangar_store::Error> for Failure {
    fn from(error: hangar_store::Error) -> Self {
        Refusal::from(error).into()
    }
}

pub struct Client<'a> {
    pub gateway: &'a Gateway,
    pub repository: &'a TaskRepository,
    pub owner: String,
    base: String,
    login: Login,
}

impl<'a> Client<'a> {
    pub async fn open(
        gateway: &'a Gateway,
        repository: &'a TaskRepository,
        purpose: Purpose,
    ) -> Result<Self, Failure> {
        let (address, likely_permanent) =
            (&repository.address, |message: String| Failure { message, kind: Kind::LikelyPermanent });
        let credential = gateway
            .config
            .credentials
            .for_url(&address.credential, &address.url)
            .map_err(|error| likely_permanent(error.to_string()))?;
        let url = address.url.as_str();
        let (name, owner, site) =
            match url.strip_suffix(".git").unwrap_or(url).rsplitn(3, '/').collect::<Vec<_>>()[..] {
                [name, owner, site] if site.contains("://") => (name, owner, site),
                _ => return Err(likely_permanent(format!("{url} does not end in OWNER/REPOSITORY"))),
            };
        let api = match repository.forge {
            Forge::Gitea if credential.api().is_none() => format!("{site}/api/v1"),
            _ => github_api_url(credential, &address.url),
        };
        let blocked_seconds = gateway
            .rate_limits
            .lock()
            .get(&address.credential)
            .map(|until| until - Timestamp::now().as_second());
        if let Some(seconds) = blocked_seconds.filter(|seconds| *seconds > 0) {
            return Err(Failure::rate_limited(seconds));
        }
        let login = forge_login(gateway, address, purpose).await?;
        Ok(Self {
            gateway,
            repository,
            owner: owner.into(),
            base: format!("{api}/repos/{owner}/{name}"),
            login,
        })
    }

    pub fn is_gitea(&self) -> bool {
        self.repository.forge == Forge::Gitea
    }

    pub async fn get(&self, path: &str) -> Result<Value, Failure> {
        Ok(self.send(self.gateway.http.get(format!("{}/{path}", self.base))).await?.1)
    }

    /// Fetches the repository's own record.
    pub async fn describe(&self) -> Result<Value, Failure> {
        Ok(self.send(self.gateway.http.get(&self.base)).await?.1)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        Ok(self.send(self.gateway.http.post(format!("{}/{path}", self.base)).json(body)).await?.1)
    }

    /// Fetches up to `max_pages` pages of a list. Pages are requested by number, because following a Link header could
    /// send the credential to any URL. Some of Gitea's lists have no Link header and some ignore the page number, so an
    /// empty or repeated page also ends the list.
    pub async fn list(
        &self,
        path: &str,
        query: &[(&str, &str)],
        max_pages: usize,
    ) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::new();
        for page in 1..=max_pages {
            let request = self.gateway.http.get(format!("{}/{path}", self.base)).query(query);
            let size = if self.is_gitea() { "limit" } else { "per_page" };
            let (headers, items) = self.send(request.query(&[("page", page), (size, 100)])).await?;
            let items = items.as_array().filter(|items| !items.is_empty() && items.last() != all.last());
            all.extend(items.into_iter().flatten().cloned());
            let has_next = headers
                .get("link")
                .and_then(|link| link.to_str().ok())
                .map(|link| link.contains("rel=\"next\""));
            if items.is_none() || !has_next.unwrap_or(self.is_gitea()) {
                break;
            }
        }
        Ok(all)
    }

    async fn send(&self, request: RequestBuilder) -> Result<(HeaderMap, Value), Failure> {
        let request = request
            .bearer_auth(&self.login.password)
            .header("accept", "application/vnd.github+json, application/json");
        let unreachable = |error| Refusal::unreachable("the forge's API", error);
        let response = request.send().await.map_err(unreachable)?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            return Ok((headers, response.json().await.map_err(unreachable)?));
        }
        let now = Timestamp::now().as_second();
        let failure = classify_error(status, &headers, &response.json().await.unwrap_or_default(), now);
        match failure.kind {
            Kind::RateLimited { seconds } => drop(
                self.gateway
                    .rate_limits
                    .lock()
                    .insert(self.repository.address.credential.clone(), now + seconds),
            ),
            Kind::LikelyPermanent => self.login.discard(),
            _ => {}
        }
        Err(failure)
    }
}

/// Converts an error response of the API to a `Failure`.
fn classify_error(status: StatusCode, headers: &HeaderMap, body: &Value, now: i64) -> Failure {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let details = body["errors"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|error| error["message"].as_str().or(error["field"].as_str()));
    let words = body["message"].as_str().into_iter().chain(details).collect::<Vec<_>>().join(": ");
    let reset = number("x-ratelimit-reset")
        .filter(|_| number("x-ratelimit-remaining") == Some(0))
        .map(|at| at.saturating_sub(now));
    let wait = number("retry-after").or(reset);
    let kind = match status.as_u16() {
        403 | 429 if wait.is_some() || status == 429 || words.contains("rate limit") => {
            return Failure::rate_limited(wait.unwrap_or(RATE_LIMIT_SECONDS).clamp(1, 3600));
        }
        401 => Kind::LikelyPermanent,
        408 | 500.. => Kind::Transient,
        _ => Kind::Refused(status),
    };
    Failure {
        message: truncate(
            format!("the forge's API answered {status}: {words}").trim_end_matches([':', ' ']),
            500,
        ),
        kind,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_transient_failures_are_retried_and_no_sooner_than_asked() {
        let wait = |status, headers: &[(&str, &str)], message: &str| {
            let headers =
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            classify_error(
                StatusCode::from_u16(status).unwrap(),
                &headers,
                &json!({"message": message}),
                1000,
            )
            .retry_seconds(3)
        };
        assert_eq!(wait(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1090")], ""), Some(90));
        assert_eq!(
            wait(403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1090")], "not accessible"),
            None
        );
        assert_eq!(wait(429, &[("retry-after", "7")], ""), Some(7));
        assert_eq!(wait(403, &[], "a secondary rate limit"), Some(60));
        assert_eq!([502, 401, 422, 301].map(|status| wait(status, &[], "")), [Some(8), None, None, None]);
    }
}
