//! Reconciles one Session, or the sandbox of one job.

use std::sync::Arc;
use std::time::Duration;

use hangar_crds::{Dispatch, Session, SessionStatus};
use hangar_domain::ids::SessionId;
use hangar_store::Decision;
use hangar_store::operator::Destination;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;

use super::publish::publish;
use super::{Error, Operator, RETRY, STEPS_PER_PASS, key, requeue, sweep};
use crate::plan::Plan;
use crate::plan::class::ResolvedClass;
use crate::plan::pod::PodOwner;
use crate::plan::session::{Observed, Step, live_sandbox, plan};

pub async fn reconcile(session: Arc<Session>, operator: Arc<Operator>) -> Result<Action, Error> {
    if session.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let Some((status, recheck)) = apply_steps(&operator, &session, None).await? else {
        return Ok(Action::requeue(RETRY));
    };
    publish(&operator, &operator.sessions, &session, status).await?;
    Ok(requeue(recheck))
}

fn pod_owner<'a>(session: &'a Session, job: Option<&'a Dispatch>, branch: &'a str) -> PodOwner<'a> {
    job.map_or(PodOwner::Session { session, branch }, |dispatch| PodOwner::Job { dispatch, branch })
}

/// Applies planned steps until only the status is left, and returns that status with the delay until the next check.
/// Returns `None` if the Session was deleted or the step limit was reached.
pub async fn apply_steps(
    operator: &Operator,
    session: &Session,
    job: Option<&Dispatch>,
) -> Result<Option<(SessionStatus, Duration)>, Error> {
    let key = key(session);
    let repository = operator.repositories.get(&session.spec.repository);
    let class =
        repository.as_ref().and_then(|repository| operator.classes.get(&repository.spec.sandbox_class));
    let mut pods = operator.pods_of(session);
    let (mut pod_refusal, mut adoption_refused) = (None, false);
    for _ in 0..STEPS_PER_PASS {
        let row = operator.store.session(&key.uid).await?;
        hangar_service::concerns(row.as_ref().map(|row| row.id), None);
        if let Some(sandbox) = row.as_ref().and_then(live_sandbox) {
            operator.confirm_pod(sandbox, &mut pods).await?;
        }
        let observed = Observed {
            session,
            row: row.as_ref(),
            repository: repository.as_deref(),
            class: class.as_deref(),
            pods: &pods,
            pod_refusal: pod_refusal.as_ref(),
            adoption_refused,
            is_after_outage: operator.outages.was_recent(),
            install: &operator.install,
            now: Timestamp::now(),
        };
        match plan(&observed) {
            Plan::Do(Step::Register(new)) => {
                // Sweeps first, so that a Session or job that was just deleted releases its branch.
                if new.branch.is_some() {
                    sweep::once(operator).await?;
                }
                if let Some(repository) = repository.as_ref().filter(|_| new.choice.agent.is_some()) {
                    super::configuration::record_agents(operator, repository).await?;
                }
                operator.store.register_session(&key, &new).await?;
            }
            Plan::Do(Step::Adopt(id)) => adoption_refused = !operator.store.adopt_session(id, &key).await?,
            Plan::Do(Step::DeleteSession) => {
                operator.sessions.delete_exactly(session).await?;
                return Ok(None);
            }
            Plan::Do(Step::Launch { session: id, branch, class, resolved }) => {
                pod_refusal =
                    launch(operator, pod_owner(session, job, &branch), id, &class, &resolved).await?.err();
            }
            Plan::Do(Step::TakeOverPod { pod: name, branch }) => {
                operator.pods.patch(&name, &pod_owner(session, job, &branch).takeover_patch()).await?;
                pods.retain(|pod| pod.name_any() != name);
            }
            Plan::Do(Step::Suspend(sandbox, cause)) => operator.store.suspend(sandbox, &cause).await?,
            Plan::Do(Step::NoteTrouble(id, trouble)) => {
                operator.store.note_trouble(id, trouble.as_ref()).await?
            }
            Plan::Do(Step::EndSandbox(sandbox, cause)) => operator.store.end_sandbox(sandbox, &cause).await?,
            Plan::Do(Step::DeletePod(name)) => {
                operator.delete_pod(&name).await?;
                pods.retain(|pod| pod.name_any() != name);
            }
            Plan::Report(status, recheck) => return Ok(Some((status, recheck))),
        }
    }
    Ok(None)
}

/// Asks the database for capacity, then takes a warm sandbox or starts a new one.
async fn launch(
    operator: &Operator,
    pod_owner: PodOwner<'_>,
    session: SessionId,
    class: &str,
    resolved: &ResolvedClass,
) -> Result<Decision<()>, Error> {
    let place = operator.store.ask_for_place(session, operator.install.capacity).await?;
    if place.is_err() || operator.store.take_warm(session, class, &resolved.recipe).await? {
        return Ok(place);
    }
    let started = operator.start_sandbox(pod_owner, Destination::Session(session), resolved).await?;
    if started.is_err() {
        operator.store.leave_line(session).await?;
    }
    Ok(started)
}
