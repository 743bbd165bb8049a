//! A pass over one Session, or over the sandbox of a job.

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
use super::{Error, Operator, RETRY, STEPS_PER_PASS, key, sweep};
use crate::plan::Plan;
use crate::plan::class::Blueprint;
use crate::plan::pod::Tenant;
use crate::plan::session::{Observed, Step, live_sandbox, plan};

pub async fn reconcile(session: Arc<Session>, operator: Arc<Operator>) -> Result<Action, Error> {
    if session.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let Some((status, recheck)) = tend(&operator, &session, None).await? else {
        return Ok(Action::requeue(RETRY));
    };
    publish(&operator, &operator.sessions, &session, status).await?;
    sweep::if_deleted(&operator, &operator.sessions, &*session);
    Ok(Action::requeue(recheck))
}

fn tenant<'a>(session: &'a Session, job: Option<&'a Dispatch>, branch: &'a str) -> Tenant<'a> {
    job.map_or(Tenant::Session { session, branch }, |dispatch| Tenant::Job { dispatch, branch })
}

/// Takes steps until only the status is left, and gives that with when to look again.
pub async fn tend(
    operator: &Operator,
    session: &Session,
    job: Option<&Dispatch>,
) -> Result<Option<(SessionStatus, Duration)>, Error> {
    let key = key(session);
    let repository = operator.repositories.get(&session.spec.repository);
    let class =
        repository.as_ref().and_then(|repository| operator.classes.get(&repository.spec.sandbox_class));
    let mut pods = operator.pods_of(session);
    let (mut pod_refusal, mut disowned) = (None, false);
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
            disowned,
            install: &operator.install,
            now: Timestamp::now(),
        };
        match plan(&observed) {
            Plan::Do(Step::Register(new)) => {
                // A Session that was deleted a moment ago must let go of its branch first.
                if new.branch.is_some() {
                    sweep::once(operator).await?;
                }
                operator.store.register_session(&key, &new).await?;
            }
            Plan::Do(Step::Adopt(id)) => disowned = !operator.store.adopt_session(id, &key).await?,
            Plan::Do(Step::DeleteSession) => {
                operator.sessions.delete_exactly(session).await?;
                return Ok(None);
            }
            Plan::Do(Step::Launch { session: id, branch, class, blueprint }) => {
                pod_refusal =
                    launch(operator, tenant(session, job, &branch), id, &class, &blueprint).await?.err();
            }
            Plan::Do(Step::TakeOverPod { pod: name, branch }) => {
                operator.pods.patch(&name, &tenant(session, job, &branch).takeover()).await?;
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

async fn launch(
    operator: &Operator,
    tenant: Tenant<'_>,
    session: SessionId,
    class: &str,
    blueprint: &Blueprint,
) -> Result<Decision<()>, Error> {
    let place = operator.store.ask_for_place(session, operator.install.capacity).await?;
    if place.is_err() || operator.store.take_warm(session, class, &blueprint.recipe).await? {
        return Ok(place);
    }
    let started = operator.start_sandbox(tenant, Destination::Session(session), blueprint).await?;
    if started.is_err() {
        operator.store.leave_line(session).await?;
    }
    Ok(started)
}
