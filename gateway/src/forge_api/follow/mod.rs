//! Follows a pull request: reads it from its forge, has the database record what is new, and prepares the follow-ups
//! that the database then finds due.

mod reading;
mod requests;

use hangar_domain::pull_request::PullRequestState;
use hangar_domain::scrub::scrub;
use hangar_store::gateway::pull_requests::{DuePullRequest, EventKind, Reading};

use super::failure::{Failure, Kind, Outcome};
use super::forges::{CheckRun, Feedback, Pull, Subject};
use super::{REPOSITORY_GONE, Remote, within_lease};
use crate::Gateway;

/// The pause between readings grows by one step for each such time in which nothing has happened.
const QUIET_SECONDS_PER_STEP: u64 = 1800;
const MAX_STEPS: u64 = 30;
const PAUSE_WITHOUT_REPOSITORY_SECONDS: u64 = 600;

/// All that one reading fetches.
struct Snapshot {
    pull: Pull,
    feedback: Vec<Feedback>,
    checks: Vec<CheckRun>,
}

fn pause_seconds(step_seconds: u64, quiet_seconds: u64) -> u64 {
    step_seconds * (quiet_seconds / QUIET_SECONDS_PER_STEP).clamp(1, MAX_STEPS)
}

pub async fn read(gateway: &Gateway, due: &DuePullRequest) {
    let usual = pause_seconds(gateway.config.poll_seconds, due.quiet_seconds);
    let (pause, trouble) = match within_lease(follow(gateway, due)).await {
        Ok(trouble) => (usual, trouble),
        Err(Failure { kind: Kind::RateLimited { seconds }, .. }) => {
            (seconds.unsigned_abs(), Some("Hangar is waiting for the forge's rate limit to be reset".into()))
        }
        Err(failure) if due.repository.is_none() => (PAUSE_WITHOUT_REPOSITORY_SECONDS, Some(failure.message)),
        Err(failure) => {
            tracing::warn!(pull_request = %due.id, "cannot read it: {}", scrub(&failure.message));
            (2 * usual, Some(failure.message))
        }
    };
    if let Err(error) =
        gateway.store.end_reading(due.id, pause, trouble.as_deref().map(scrub).as_deref()).await
    {
        tracing::warn!(pull_request = %due.id, "it will be read again when its lease ends: {error}");
    }
}

/// Returns what the credential may not read, if there is any such part.
async fn follow(gateway: &Gateway, due: &DuePullRequest) -> Outcome<Option<String>> {
    let repository = due.repository.as_ref().ok_or_else(|| Failure::transient(REPOSITORY_GONE))?;
    if let Some(seconds) = gateway.rate_limits.wait(&repository.address.credential, true) {
        return Err(Failure::rate_limited(seconds));
    }
    let (remote, mut trouble) = (&Remote::open(gateway, repository)?, None);
    let pull = remote.api.pull(due.number).await?;
    if pull.head.is_empty() {
        return Err(Failure::transient("the forge is still preparing the pull request"));
    }
    let feedback =
        unless_refused(remote.api.feedback(Subject::Pull(due.number)).await, "comments", &mut trouble)?;
    let has_comments = trouble.is_none();
    let checks = match pull.state {
        PullRequestState::Open => unless_refused(remote.api.checks_of(&pull).await, "checks", &mut trouble)?,
        _ => Vec::new(),
    };
    let snapshot = Snapshot { pull, feedback, checks };
    let reviewers =
        snapshot.feedback.iter().filter(|one| one.verdict.is_some()).map(|one| &*one.author).collect();
    let writers = unless_refused(remote.writers(reviewers).await, "reviewers' rights", &mut trouble)?;

    let reading = Reading { has_comments, ..reading::build(&snapshot, &writers, &repository.mentions) };
    let mut next = gateway.store.note_reading(due.id, &reading).await?;
    while let Some(asked) = next {
        let follow_up = match asked.kind {
            EventKind::Review => Some(requests::for_review(remote, &snapshot, &asked).await?),
            EventKind::Check => requests::for_checks(remote, &snapshot, &asked).await?,
        };
        let Some(follow_up) = follow_up else { break };
        next = gateway.store.decide_follow_up(due.id, &asked, &follow_up).await?;
    }
    Ok(trouble)
}

/// A credential that may not read one part still lets Hangar follow the rest, and above all see the merge.
fn unless_refused<T: Default>(outcome: Outcome<T>, part: &str, trouble: &mut Option<String>) -> Outcome<T> {
    outcome.or_else(|failure| {
        if !failure.is_refusal() {
            return Err(failure);
        }
        *trouble = Some(format!("its {part} cannot be read: {}", failure.message));
        Ok(T::default())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_active_pull_request_is_read_each_minute_and_a_quiet_one_each_quarter_of_an_hour() {
        assert_eq!(
            [0, 3600, 7200, 1_000_000].map(|quiet| super::pause_seconds(30, quiet)),
            [30, 60, 120, 900]
        );
    }
}
