//! What to do about one Session.

mod status;
#[cfg(test)]
mod tests;

use hangar_crds::{Repository, SandboxClass, Session, SessionSpec, SessionStatus};
use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::outcome::{Cause, SessionPhase};
use hangar_domain::repository::RepositoryUrl;
use hangar_domain::text::optional;
use hangar_store::operator::{NewSession, SandboxRow, SessionRow, SessionState};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use status::report;

use super::class::{self, Blueprint};
use super::{Plan, RARELY, not_supported, pod_health, repository, row_lost};
use crate::config::Install;

/// How long a companion may take to claim a turn, or to save and report one that is past its deadline.
const GRACE_SECONDS: u64 = 600;

pub struct Observed<'a> {
    pub session: &'a Session,
    pub row: Option<&'a SessionRow>,
    pub repository: Option<&'a Repository>,
    /// The Repository's.
    pub class: Option<&'a SandboxClass>,
    /// All that the Session owns. If the live sandbox's is missing, the API server has confirmed that.
    pub pods: &'a [Pod],
    /// Why Kubernetes has just refused a pod for it.
    pub pod_refusal: Option<&'a Cause>,
    /// The database has just refused to tie it to the request that it names.
    pub disowned: bool,
    pub install: &'a Install,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Register(NewSession),
    Adopt(SessionId),
    /// Only ever for a Session that the operator made itself.
    DeleteSession,
    Launch {
        session: SessionId,
        branch: String,
        blueprint: Box<Blueprint>,
    },
    /// Revokes its tokens. Its pod is a stray from then on.
    EndSandbox(SandboxId, Cause),
    DeletePod(String),
}

type SessionPlan = Plan<Step, SessionStatus>;

pub fn plan(observed: &Observed<'_>) -> SessionPlan {
    let live = observed.row.and_then(live_sandbox);
    let is_live = |pod: &&Pod| live.is_some_and(|sandbox| sandbox.pod_name == pod.name_any());
    if let Some(stray) =
        observed.pods.iter().find(|pod| !is_live(pod) && pod.metadata.deletion_timestamp.is_none())
    {
        return Plan::Do(Step::DeletePod(stray.name_any()));
    }
    let Some(row) = observed.row else { return unregistered(observed) };
    match (&row.cause, live) {
        (Some(cause), _) if row.state == SessionState::Refused => {
            report(observed, SessionPhase::Refused, cause)
        }
        (Some(_), _) if observed.session.spec.request.is_some() => Plan::Do(Step::DeleteSession),
        (Some(cause), _) => report(observed, SessionPhase::Failed, cause),
        (None, Some(sandbox)) => running(observed, row, sandbox, observed.pods.iter().find(is_live)),
        (None, None) => without_sandbox(observed, row),
    }
}

pub fn live_sandbox(row: &SessionRow) -> Option<&SandboxRow> {
    row.sandbox.as_ref().filter(|sandbox| sandbox.ended.is_none())
}

fn unregistered(observed: &Observed<'_>) -> SessionPlan {
    let Session { spec, status, .. } = observed.session;
    match status {
        Some(status) if status.phase == SessionPhase::Refused => return Plan::Report(status.clone(), RARELY),
        Some(status) if status.id.is_some() => return report(observed, SessionPhase::Failed, &row_lost()),
        _ => {}
    }
    match spec.request.as_ref().map(|id| id.parse()) {
        Some(Ok(id)) if !observed.disowned => return Plan::Do(Step::Adopt(SessionId(id))),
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
    if spec.companion.is_some() {
        return Err(not_supported("companions outside the cluster"));
    }
    Ok(NewSession {
        repository: spec.repository.clone(),
        person: optional(&spec.person, "InvalidPerson")?,
        branch: optional(&spec.branch, "InvalidBranch")?,
        base_branch: optional(&spec.base_branch, "InvalidBranch")?,
        take_branch: spec.take_branch,
    })
}

/// After a failure, only new work starts a new sandbox, so a broken one cannot loop.
fn without_sandbox(observed: &Observed<'_>, row: &SessionRow) -> SessionPlan {
    if let Some(cause) = row
        .sandbox
        .as_ref()
        .and_then(|sandbox| sandbox.ended.as_ref())
        .filter(|_| row.queued_seconds.is_none())
    {
        return report(observed, SessionPhase::Failed, cause);
    }
    match blueprint(observed, row) {
        Ok(blueprint) => Plan::Do(Step::Launch {
            session: row.id,
            branch: row.branch.clone(),
            blueprint: blueprint.into(),
        }),
        Err(cause) => report(observed, SessionPhase::Pending, &cause),
    }
}

fn blueprint(observed: &Observed<'_>, row: &SessionRow) -> Result<Blueprint, Cause> {
    let name = &observed.session.spec.repository;
    let spec = &repository::usable(name, observed.repository)?.spec;
    if !spec.url.parse().is_ok_and(|url: RepositoryUrl| url.identity() == row.repository_identity) {
        let message = format!("the Repository {name} no longer points at {}", row.repository_identity);
        return Err(Cause::new("RepositoryChanged", message));
    }
    if row.awaits_push {
        return Err(Cause::new("PushInFlight", "waiting for a push by the branch's last holder to end"));
    }
    match observed.pod_refusal {
        Some(cause) => Err(cause.clone()),
        None => class::find(&spec.sandbox_class, observed.class, observed.install),
    }
}

fn running(
    observed: &Observed<'_>,
    row: &SessionRow,
    sandbox: &SandboxRow,
    pod: Option<&Pod>,
) -> SessionPlan {
    let end = |cause| Plan::Do(Step::EndSandbox(sandbox.id, cause));
    if let Some(cause) = pod_health::death(pod, observed.now) {
        return end(cause);
    }
    if !sandbox.ready {
        let (obstacle, limit) = (pod.and_then(pod_health::obstacle), observed.install.start_timeout);
        if sandbox.age_seconds >= limit.unsigned_abs().as_secs() {
            let late = Cause::new("StartTimeout", format!("the sandbox was not ready within {limit:#}"));
            return end(obstacle.unwrap_or(late));
        }
        let doing =
            if sandbox.isolation.is_some() { "cloning, and running setup" } else { "starting its pod" };
        let cause = obstacle.unwrap_or_else(|| Cause::new("Starting", format!("the sandbox is {doing}")));
        return report(observed, SessionPhase::Starting, &cause);
    }
    match row.turn_seconds {
        Some(seconds) if seconds > sandbox.dispatch_timeout_seconds + GRACE_SECONDS => end(Cause::new(
            "CompanionSilent",
            "the turn is past its deadline, and the sandbox does not answer",
        )),
        Some(_) => report(
            observed,
            SessionPhase::Working,
            &Cause::new("Working", "the agent is working on a dispatch"),
        ),
        None if row.queued_seconds > Some(GRACE_SECONDS) => {
            end(Cause::new("CompanionSilent", "a turn is waiting, and the sandbox does not claim it"))
        }
        None => report(
            observed,
            SessionPhase::Ready,
            &Cause::new("Idle", "the sandbox is waiting for a dispatch"),
        ),
    }
}
