//! Stores Schedule resources, and ticks every schedule, whether it came from kubectl or from the web.

use std::sync::Arc;
use std::time::Duration;

use hangar_crds::Schedule;
use hangar_store::operator::ScheduleRow;
use jiff::Timestamp;
use kube::runtime::controller::Action;

use super::publish::publish;
use super::{Error, Operator, RETRY, key, sweep};
use crate::plan::{SHORT_RECHECK, schedule};

pub async fn reconcile(object: Arc<Schedule>, operator: Arc<Operator>) -> Result<Action, Error> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let (now, generation) = (Timestamp::now(), object.metadata.generation.unwrap_or_default());
    let stored =
        operator.store.put_schedule(&key(&*object), generation, &schedule::validate(&object, now)).await?;
    let (status, recheck) = schedule::report(&object, &stored, now);
    publish(&operator, &operator.schedules, &object, status).await?;
    Ok(Action::requeue(recheck))
}

pub async fn keep_ticking(operator: &Operator) -> ! {
    loop {
        let pause = tick_all(operator)
            .await
            .inspect_err(|error| tracing::warn!("the schedules will try again: {error}"));
        tokio::time::timeout(pause.unwrap_or(RETRY), operator.schedules_due.notified()).await.ok();
    }
}

/// Returns how long to wait for the next tick.
async fn tick_all(operator: &Operator) -> Result<Duration, Error> {
    let clock = operator.store.review_schedules().await?;
    // Continues after an error, so that one schedule does not hold up the others.
    let mut outcome = Ok(());
    for row in &clock.schedules {
        outcome = tick(operator, row, clock.now).await.and(outcome);
    }
    let waits =
        clock.schedules.iter().filter_map(|row| row.next_at?.duration_since(clock.now).try_into().ok());
    outcome.map(|()| waits.fold(SHORT_RECHECK, Duration::min))
}

async fn tick(operator: &Operator, row: &ScheduleRow, now: Timestamp) -> Result<(), Error> {
    let is_due = row.next_at.is_some_and(|at| at <= now);
    if let Some(resource) = &row.resource {
        if sweep::is_gone(&operator.schedules, &resource.name, Some(&resource.uid)).await? {
            return Ok(operator.store.drop_schedule(&resource.uid).await?);
        }
        // The cache may lag, and the spec may have changed while no operator ran. Storing the new spec leads back here.
        if is_due {
            let current = operator.schedules.api.get_opt(&resource.name).await?;
            if !current.is_some_and(|current| {
                key(&current) == *resource && current.metadata.generation == row.generation
            }) {
                return Ok(());
            }
        }
    }
    if is_due {
        // The following tick is counted from now, so that a long outage is caught up with one job.
        match hangar_cron::timing(&row.cron, &row.time_zone, now) {
            Ok(following) => operator.store.tick_schedule(row, following.next_at).await?,
            Err(cause) => tracing::error!(schedule = %row.id, "the schedule cannot run: {cause}"),
        }
    }
    Ok(())
}
