//! Runs the tasks in the `forge_tasks` table, which call a forge's API. Any task may be retried, so each is idempotent.

mod client;
pub mod permissions;
mod pull_request;
mod review;
mod text;
mod trigger;

use std::sync::Arc;
use std::time::Duration;

pub use client::RateLimits;
use client::{Client, Failure};
use hangar_domain::forge::PullRequest;
use hangar_domain::scrub::scrub;
use hangar_store::gateway::{Attempt, Comment, Task, Work};
use serde_json::json;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use crate::Gateway;
use crate::credentials::Purpose;

const MAX_CONCURRENT_TASKS: usize = 8;
/// How often to poll for tasks. No notification is sent when a retry becomes due.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The time limit for one attempt. It is shorter than the task's lease, so that two replicas never run a task at once.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(100);

/// Leases and runs due tasks, until the future is dropped.
pub async fn work(gateway: Arc<Gateway>) {
    let (due, permits) = (Notify::new(), Arc::new(Semaphore::new(MAX_CONCURRENT_TASKS)));
    let take_tasks = async {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match gateway
                .store
                .next_task()
                .await
                .inspect_err(|error| tracing::warn!("cannot look for tasks: {error}"))
            {
                Ok(Some(task)) => drop(gateway.in_flight.spawn({
                    let gateway = gateway.clone();
                    async move {
                        attempt(&gateway, &task).await;
                        drop(permit);
                    }
                })),
                _ => drop(timeout(POLL_INTERVAL, due.notified()).await),
            }
        }
    };
    tokio::select! {
        never = gateway.store.follow(|| due.notify_one()) => never,
        () = take_tasks => {}
    }
}

async fn attempt(gateway: &Gateway, task: &Task) {
    let outcome = timeout(ATTEMPT_TIMEOUT, perform(gateway, task)).await;
    let attempt = match outcome.unwrap_or_else(|_| Err(Failure::transient("the forge took too long"))) {
        Ok(pull_request) => Attempt { pull_request, ..Default::default() },
        Err(failure) => {
            let trouble = scrub(&failure.message);
            tracing::warn!(task = %task.id, attempt = task.attempt, "{trouble}");
            Attempt {
                trouble: Some(trouble),
                retry_seconds: failure.retry_seconds(task.attempt),
                pull_request: None,
            }
        }
    };
    gateway.metrics.record_forge_call(attempt.trouble.is_none());
    if let Err(error) = gateway.store.end_attempt(task, &attempt).await {
        tracing::warn!(task = %task.id, "the task will be attempted again: {error}");
    }
}

async fn perform(gateway: &Gateway, task: &Task) -> Result<Option<PullRequest>, Failure> {
    let repository = task
        .repository
        .as_ref()
        .ok_or_else(|| Failure::transient("its Repository is gone, or is not ready"))?;
    let purpose =
        if matches!(task.work, Work::PullRequest(_)) { Purpose::PullRequests } else { Purpose::Issues };
    let forge = Client::open(gateway, repository, purpose).await?;
    match &task.work {
        Work::PullRequest(proposal) => return pull_request::open(&forge, task, proposal).await.map(Some),
        Work::Comment(comment) => post(&forge, task, comment).await?,
        Work::Trigger(trigger) => trigger::decide(&forge, task, trigger).await?,
    }
    Ok(None)
}

/// Posts a comment, unless an earlier attempt at this task already posted it.
async fn post(forge: &Client<'_>, task: &Task, comment: &Comment) -> Result<(), Failure> {
    let path = format!("issues/{}/comments", comment.number);
    if task.attempt == 1
        || !forge.list(&path, &[], usize::MAX).await?.iter().any(|posted| text::is_from(task.id, posted))
    {
        let body = text::comment(task.id, comment, forge.gateway.config.public_url.as_ref());
        forge.post(&path, &json!({"body": body})).await?;
    }
    Ok(())
}
