//! Runs the tasks in the `forge_tasks` table. Any task may be retried, so each is idempotent.

use hangar_domain::scrub::scrub;
use hangar_store::gateway::{Attempt, Task, Work};

use super::failure::{Failure, Outcome};
use super::{Remote, comments, pull_request, trigger, within_lease};
use crate::Gateway;

pub async fn attempt(gateway: &Gateway, task: &Task) {
    let attempt = within_lease(perform(gateway, task)).await.unwrap_or_else(|failure| {
        let trouble = scrub(&failure.message);
        tracing::warn!(task = %task.id, attempt = task.attempt, "{trouble}");
        Attempt {
            trouble: Some(trouble),
            retry_seconds: failure.retry_seconds(task.attempt),
            ..Attempt::default()
        }
    });
    gateway.metrics.record_forge_call(attempt.trouble.is_none());
    if let Err(error) = gateway.store.end_attempt(task, &attempt).await {
        tracing::warn!(task = %task.id, "the task will be attempted again: {error}");
    }
}

async fn perform(gateway: &Gateway, task: &Task) -> Outcome<Attempt> {
    let repository = task.repository.as_ref().ok_or_else(|| Failure::transient(super::REPOSITORY_GONE))?;
    let remote = &Remote::open(gateway, repository)?;
    match &task.work {
        Work::PullRequest(proposal) => return pull_request::open(remote, task, proposal).await,
        Work::Edit(edit) => return pull_request::edit(remote, task, edit).await,
        Work::Comment(comment) => comments::post(remote, task, comment).await?,
        Work::Answer(answer) => comments::answer(remote, task, answer).await?,
        Work::Trigger(trigger) => trigger::decide(remote, task, trigger).await?,
    }
    Ok(Attempt::default())
}
