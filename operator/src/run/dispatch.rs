//! Reconciles one Dispatch.

use std::sync::Arc;
use std::time::Duration;

use hangar_crds::Dispatch;
use jiff::Timestamp;
use kube::runtime::controller::Action;

use super::publish::publish;
use super::{Error, Operator, RETRY, STEPS_PER_PASS, key, requeue, session, sweep};
use crate::plan::dispatch::{Observed, Step, is_finished, plan};
use crate::plan::{Plan, job, mirror, pod};

pub async fn reconcile(dispatch: Arc<Dispatch>, operator: Arc<Operator>) -> Result<Action, Error> {
    if dispatch.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    } else if is_finished(&dispatch) {
        return expire(&dispatch, &operator).await;
    }
    let (key, session_name) = (key(&*dispatch), dispatch.spec.session.as_deref());
    let session = session_name.and_then(|name| operator.sessions.get(name));
    let siblings = operator.unfinished_turns(session_name);
    let repository = dispatch.spec.repository.as_ref().and_then(|name| operator.repositories.get(name));
    let (mut refusal, mut adoption_refused) = (None, false);
    for _ in 0..STEPS_PER_PASS {
        let row = operator.store.dispatch(&key.uid).await?;
        hangar_service::concerns(None, row.as_ref().map(|row| row.id));
        let (sandbox, sandbox_recheck) = match row.as_ref().and_then(|_| job::as_session(&dispatch)) {
            Some(job) => session::apply_steps(&operator, &job, Some(&dispatch))
                .await?
                .map_or((None, RETRY), |(status, recheck)| (Some(status), recheck)),
            None => (None, Duration::MAX),
        };
        let observed = Observed {
            repository: repository.as_deref(),
            sandbox: sandbox.as_ref(),
            dispatch: &dispatch,
            row: row.as_ref(),
            session: session.as_deref(),
            siblings: &siblings,
            refusal: refusal.as_ref(),
            adoption_refused,
            now: Timestamp::now(),
        };
        match plan(&observed) {
            Plan::Do(Step::Register(new)) => {
                refusal = operator.store.register_dispatch(&key, &new).await?.err()
            }
            Plan::Do(Step::RegisterJob(new)) => {
                // Sweeps first, so that a Session or job that was just deleted releases its branch.
                if new.branch.is_some() {
                    sweep::once(&operator).await?;
                }
                if let Some(repository) = repository.as_ref().filter(|_| new.options.choice.agent.is_some()) {
                    super::configuration::record_agents(&operator, repository).await?;
                }
                refusal = operator.store.register_job(&key, &new).await?.err();
            }
            Plan::Do(Step::Adopt(id)) => adoption_refused = !operator.store.adopt_dispatch(id, &key).await?,
            Plan::Do(Step::Cancel(id)) => operator.store.cancel_dispatch(id).await?,
            Plan::Report(status, recheck) => {
                publish(&operator, &operator.dispatches, &dispatch, status).await?;
                // A job has no Session, so its sandbox's deadlines are its own.
                return Ok(requeue(recheck.min(sandbox_recheck)));
            }
        }
    }
    Ok(Action::requeue(RETRY))
}

/// Cleans up after a finished Dispatch: deletes a job's leftover pod, and deletes a mirror once it has expired.
async fn expire(dispatch: &Dispatch, operator: &Operator) -> Result<Action, Error> {
    if dispatch.spec.repository.is_some()
        && let Some(left_over) = pod::stray(&operator.pods_of(dispatch), |_| false)
    {
        operator.delete_pod(&left_over).await?;
    }
    match mirror::time_left(dispatch, operator.install.keep_dispatches, Timestamp::now()) {
        // The delay is capped, because the controller's timers cannot be set years ahead.
        Some(left) if !left.is_zero() => return Ok(Action::requeue(left.min(Duration::from_hours(24)))),
        Some(_) => operator.dispatches.delete_exactly(dispatch).await?,
        None => {}
    }
    Ok(Action::await_change())
}
