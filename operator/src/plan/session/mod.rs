//! Plans the next step for one Session.

mod running;
mod status;
#[cfg(test)]
mod tests;

use hangar_crds::{Repository, SandboxClass, Session, SessionSpec, SessionStatus};
use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::options::ModelChoice;
use hangar_domain::outcome::{Cause, SessionPhase};
use hangar_domain::reason::Reason;
use hangar_domain::repository::RepositoryUrl;
use hangar_domain::text::optional;
use hangar_store::operator::{CompanionRow, NewSession, SandboxRow, SessionRow, SessionState};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use status::{report, report_trouble};

use super::class::{self, ResolvedClass};
use super::{Plan, RESYNC, pod, repository, row_lost};
use crate::config::Install;

pub struct Observed<'a> {
    pub session: &'a Session,
    pub row: Option<&'a SessionRow>,
    pub repository: Option<&'a Repository>,
    /// The SandboxClass that the Repository names.
    pub class: Option<&'a SandboxClass>,
    /// All pods that the Session owns. If the live sandbox's pod is not here, the API server has confirmed that it is
    /// gone.
    pub pods: &'a [Pod],
    /// Why a launch failed earlier in this reconcile: there was no capacity, or the pod could not be created.
    pub pod_refusal: Option<&'a Cause>,
    /// True if the database refused, earlier in this reconcile, to link the Session to the row in `spec.request`.
    pub adoption_refused: bool,
    /// True if the database was unreachable a moment ago. A companion has then had no chance to be heard.
    pub is_after_outage: bool,
    pub install: &'a Install,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Creates the database row for a new Session.
    Register(NewSession),
    /// Links a Session that mirrors a web request to that request's existing row.
    Adopt(SessionId),
    /// Deletes a closed Session. Used only for Sessions that the operator created.
    DeleteSession,
    /// If there is capacity, takes a warm sandbox of this class, or starts a new sandbox if none is waiting.
    Launch {
        session: SessionId,
        branch: String,
        class: String,
        resolved: Box<ResolvedClass>,
    },
    /// Makes the Session the owner of a pod that it took from a warm pool.
    TakeOverPod {
        pod: String,
        branch: String,
    },
    Suspend(SandboxId, Cause),
    /// Records or clears the problem that is blocking the session, so that its room can show it.
    NoteTrouble(SessionId, Option<Cause>),
    /// Ends the sandbox and revokes its tokens. A later step deletes its pod as a stray.
    EndSandbox(SandboxId, Cause),
    DeletePod(String),
}

type SessionPlan = Plan<Step, SessionStatus>;

pub fn plan(observed: &Observed<'_>) -> SessionPlan {
    let live = observed.row.and_then(live_sandbox);
    let pod_name = live.and_then(|sandbox| sandbox.pod_name.as_ref());
    if let Some(stray) = pod::stray(observed.pods, |name| Some(name) == pod_name) {
        return Plan::Do(Step::DeletePod(stray));
    }
    let Some(row) = observed.row else { return unregistered(observed) };
    match (&row.cause, live) {
        (Some(cause), _) if row.state == SessionState::Refused => {
            report(observed, SessionPhase::Refused, cause)
        }
        (Some(_), _) if observed.session.spec.request.is_some() => Plan::Do(Step::DeleteSession),
        (Some(cause), _) => report(observed, SessionPhase::Failed, cause),
        (None, Some(sandbox)) => running::plan(observed, row, sandbox, pod::named(observed.pods, pod_name)),
        (None, None) => without_sandbox(observed, row),
    }
}

pub fn live_sandbox(row: &SessionRow) -> Option<&SandboxRow> {
    row.sandbox.as_ref().filter(|sandbox| sandbox.ended.is_none())
}

/// Plans for a Session that has no database row.
fn unregistered(observed: &Observed<'_>) -> SessionPlan {
    let Session { spec, status, .. } = observed.session;
    match status {
        Some(status) if status.phase == SessionPhase::Refused => {
            return Plan::Report(status.clone(), RESYNC);
        }
        Some(status) if status.id.is_some() => return report(observed, SessionPhase::Failed, &row_lost()),
        _ => {}
    }
    match spec.request.as_ref().map(|id| id.parse()) {
        Some(Ok(id)) if !observed.adoption_refused => return Plan::Do(Step::Adopt(SessionId(id))),
        Some(_) => return report(observed, SessionPhase::Failed, &row_lost()),
        None => {}
    }
    match (request(spec), repository::usable(&spec.repository, observed.repository)) {
        (Err(cause), _) => report(observed, SessionPhase::Refused, &cause),
        (_, Err(cause)) => report(observed, SessionPhase::Pending, &cause),
        (Ok(request), Ok(_)) => Plan::Do(Step::Register(request)),
    }
}

fn request(spec: &SessionSpec) -> Result<NewSession, Cause> {
    Ok(NewSession {
        repository: spec.repository.clone(),
        person: optional(&spec.person, Reason::InvalidPerson)?,
        branch: optional(&spec.branch, Reason::InvalidBranch)?,
        base_branch: optional(&spec.base_branch, Reason::InvalidBranch)?,
        take_branch: spec.take_branch,
        companion: spec.companion.as_ref().map(|name| name.trim().to_ascii_lowercase()),
        choice: ModelChoice::parse(spec.model.as_deref(), spec.effort.as_deref())?
            .with_agent(spec.agent.as_deref())?,
    })
}

fn suspended() -> Cause {
    Cause::new(Reason::Suspended, "spec.suspend is set, so it has a sandbox only while it has work")
}

fn offline(companion: &CompanionRow) -> Cause {
    Cause::new(
        Reason::CompanionOffline,
        format!("the companion {} is not connected; start it on its machine", companion.name),
    )
}

/// Plans for an open session with no live sandbox. After a failure, only a new dispatch starts another sandbox, so
/// that a broken sandbox is not restarted in a loop.
fn without_sandbox(observed: &Observed<'_>, row: &SessionRow) -> SessionPlan {
    let ended = row.sandbox.as_ref().and_then(|sandbox| sandbox.ended.as_ref());
    if let Some(companion) = row.companion.as_ref().filter(|companion| !companion.online) {
        return report_trouble(observed, SessionPhase::Pending, &offline(companion));
    }
    if row.queued_seconds.is_none() {
        match ended.filter(|cause| !matches!(cause.reason(), Reason::Suspended | Reason::Restarted)) {
            Some(cause)
                if matches!(
                    cause.reason(),
                    Reason::IdleTimeout | Reason::SandboxOutdated | Reason::Merged
                ) =>
            {
                return report(observed, SessionPhase::Suspended, cause);
            }
            Some(cause) => return report(observed, SessionPhase::Failed, cause),
            None if observed.session.spec.suspend => {
                return report_trouble(observed, SessionPhase::Suspended, &suspended());
            }
            None => {}
        }
    }
    if let Some(companion) = &row.companion {
        let message = format!("the companion {} is waiting for a dispatch", companion.name);
        return report(observed, SessionPhase::Ready, &Cause::new(Reason::Idle, message));
    }
    launch(observed, row)
        .map_or_else(|cause| report_trouble(observed, SessionPhase::Pending, &cause), Plan::Do)
}

/// Returns the step that launches a sandbox, or the reason that the session must wait.
fn launch(observed: &Observed<'_>, row: &SessionRow) -> Result<Step, Cause> {
    let name = &observed.session.spec.repository;
    let spec = &repository::usable(name, observed.repository)?.spec;
    if !spec.url.parse().is_ok_and(|url: RepositoryUrl| url.identity() == row.repository_identity) {
        let message = format!("the Repository {name} no longer points at {}", row.repository_identity);
        return Err(Cause::new(Reason::RepositoryChanged, message));
    }
    if row.awaits_push {
        return Err(Cause::new(
            Reason::PushInFlight,
            "waiting for a push by the branch's last holder to end",
        ));
    }
    if let Some(cause) = observed.pod_refusal {
        return Err(cause.clone());
    }
    let resolved = class::find(&spec.sandbox_class, observed.class, observed.install)?.into();
    Ok(Step::Launch {
        session: row.id,
        branch: row.branch.clone(),
        class: spec.sandbox_class.clone(),
        resolved,
    })
}
