//! Helpers for jobs. A job is a Dispatch with its own sandbox, and the session planner manages that sandbox.

use hangar_crds::{Dispatch, DispatchSpec, Session, SessionSpec, SessionStatus};
use hangar_domain::brief::Brief;
use hangar_domain::email::Email;
use hangar_domain::options::DispatchOptions;
use hangar_domain::outcome::{Cause, SessionPhase};
use hangar_domain::reason::Reason;
use hangar_domain::text::optional;
use hangar_store::operator::NewJob;

use super::conditions::{READY, find};

pub fn request(
    spec: &DispatchSpec,
    person: Option<Email>,
    brief: Brief,
    options: DispatchOptions,
) -> Result<NewJob, Cause> {
    let repository = spec.repository.clone().unwrap_or_default();
    Ok(NewJob {
        repository,
        person,
        branch: optional(&spec.branch, Reason::InvalidBranch)?,
        take_branch: spec.take_branch,
        brief,
        options,
    })
}

/// Wraps a job in an in-memory Session, for the session planner. The Session has the Dispatch's name and UID, which
/// identify the job's database row and pod. Returns `None` if the Dispatch is not a job.
pub fn as_session(dispatch: &Dispatch) -> Option<Session> {
    let spec = SessionSpec { repository: dispatch.spec.repository.clone()?, ..Default::default() };
    Some(Session { metadata: dispatch.metadata.clone(), spec, status: None })
}

/// Explains what a queued job is waiting for, given the status of its sandbox.
pub fn waiting(sandbox: &SessionStatus) -> Cause {
    match find(&sandbox.conditions, READY) {
        Some(ready) if matches!(sandbox.phase, SessionPhase::Pending | SessionPhase::Starting) => {
            Cause::new(&ready.reason, &ready.message)
        }
        _ => Cause::new(Reason::Queued, "waiting for its sandbox"),
    }
}
