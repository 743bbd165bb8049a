//! A job is a Dispatch with a sandbox of its own, which is planned as a session's is.

use hangar_crds::{Dispatch, DispatchSpec, Session, SessionSpec, SessionStatus};
use hangar_domain::brief::Brief;
use hangar_domain::email::Email;
use hangar_domain::outcome::{Cause, SessionPhase};
use hangar_domain::text::optional;
use hangar_store::operator::NewJob;

use super::conditions::{READY, find};

pub fn request(spec: &DispatchSpec, person: Option<Email>, brief: Brief) -> Result<NewJob, Cause> {
    let repository = spec.repository.clone().unwrap_or_default();
    Ok(NewJob {
        repository,
        person,
        branch: optional(&spec.branch, "InvalidBranch")?,
        take_branch: spec.take_branch,
        brief,
    })
}

/// It is never stored. It has the Dispatch's name and UID, by which the row and the pod are found.
pub fn as_session(dispatch: &Dispatch) -> Option<Session> {
    let spec = SessionSpec { repository: dispatch.spec.repository.clone()?, ..Default::default() };
    Some(Session { metadata: dispatch.metadata.clone(), spec, status: None })
}

/// What a queued job waits for.
pub fn waiting(sandbox: &SessionStatus) -> Cause {
    match find(&sandbox.conditions, READY) {
        Some(ready) if matches!(sandbox.phase, SessionPhase::Pending | SessionPhase::Starting) => {
            Cause::new(&ready.reason, &ready.message)
        }
        _ => Cause::new("Queued", "waiting for its sandbox"),
    }
}
