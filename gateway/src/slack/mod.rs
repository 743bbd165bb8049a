//! Everything that the gateway does in Slack. Only the gateway has the bot's token.

mod api;
mod blocks;
mod people;
mod requests;
mod rich_text;
mod text;
mod turn;

use std::path::PathBuf;
use std::time::Duration;

pub use api::Pauses;
use api::{Failure, Outcome, Slack};
use hangar_store::gateway::slack::{Posted, Task, Work};
use people::Workspace;
use serde_json::json;
use url::Url;

use crate::Gateway;

/// This is shorter than a task's lease, so that two replicas never work on the same one.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Clone, clap::Args)]
pub struct SlackConfig {
    /// The file with the Slack app's bot token, which is read on each use. Setting it turns Slack on.
    #[arg(long = "slack-token-file", env = "HANGAR_SLACK_TOKEN_FILE", requires = "public_url")]
    pub token_file: Option<PathBuf>,
    /// The base URL of Slack's Web API.
    #[arg(long = "slack-api-url", env = "HANGAR_SLACK_API_URL", default_value = "https://slack.com/api")]
    pub api_url: Url,
    /// Takes the address of every full member as verified. Use it only if the workspace gets addresses from single
    /// sign-on, and lets no one choose their own.
    #[arg(long = "slack-assume-email-verified", env = "HANGAR_SLACK_ASSUME_EMAIL_VERIFIED")]
    pub assume_email_verified: bool,
}

pub async fn attempt(gateway: &Gateway, task: &Task) {
    let mut posted = task.state.clone();
    let outcome = tokio::time::timeout(ATTEMPT_TIMEOUT, perform(&Slack { gateway }, task, &mut posted)).await;
    let is_request = matches!(task.work, Work::Mention(_) | Work::Click(_));
    let outcome = outcome.unwrap_or_else(|_| Err(Failure::Transient("Slack took too long".into())));
    let outcome = match outcome.inspect_err(|failure| tracing::warn!(task = %task.id, "{failure}")) {
        Err(failure) if is_request && failure.retry_seconds(&task.work, task.tries).is_none() => {
            requests::give_up(gateway, task, &failure).await.map(|()| Some(0))
        }
        other => other,
    };
    let (again_seconds, trouble) = match outcome {
        Ok(again_seconds) => (again_seconds, None),
        Err(failure) => (failure.retry_seconds(&task.work, task.tries), Some(failure.to_string())),
    };
    if let Err(error) =
        gateway.store.end_slack_attempt(task, &posted, again_seconds, trouble.as_deref()).await
    {
        tracing::warn!(task = %task.id, "the task will be attempted again: {error}");
    }
}

/// Returns in how many seconds the task has more to do, or `None` if it is done.
async fn perform(slack: &Slack<'_>, task: &Task, posted: &mut Posted) -> Outcome<Option<u32>> {
    match &task.work {
        // Deciding a request either ends its task, or leaves it with something to tell the user.
        Work::Mention(mention) => return requests::mention(slack, task, mention).await.map(|()| Some(0)),
        Work::Click(click) => return requests::click(slack, task, click).await.map(|()| Some(0)),
        Work::Turn(dispatch) => return turn::show(slack, task, *dispatch, posted).await,
        Work::Notice { text, link } => {
            slack.post_once(task, "notice", blocks::notice(text, Some(&slack.link(link)))).await?;
        }
        Work::Whisper { user, text, is_in_thread } => {
            // Slack does not show such a message in a thread that has no replies yet.
            let place = json!({"channel": task.channel, "user": user, "thread_ts": is_in_thread.then_some(&task.thread)});
            slack.send("chat.postEphemeral", place, blocks::notice(text, None)).await?;
        }
        Work::Direct { email, text, link } => {
            let user = Workspace::open(slack).await?.member_with(email).await?;
            slack
                .send(
                    "chat.postMessage",
                    json!({"channel": user}),
                    blocks::notice(text, Some(&slack.link(link))),
                )
                .await?;
        }
    }
    Ok(None)
}
