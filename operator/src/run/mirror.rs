//! Creates a Session or Dispatch for each web request that has no resource yet. Reconciling the new resource then
//! links it to the request's row.

use std::time::Duration;

use super::{Error, Operator};
use crate::plan::mirror;

/// A turn runs without its mirror. By this time it has mostly started, so the mirror needs no write for `Queued`, and
/// does not compete with the turn for the database.
const TURN_DELAY: Duration = Duration::from_secs(1);

/// Sessions and jobs get no sandbox until they have a resource, so they are mirrored at once.
pub async fn sessions_and_jobs(operator: &Operator) -> Result<(), Error> {
    let unmirrored = operator.store.unmirrored().await?;
    if !unmirrored.dispatches.is_empty() {
        operator.turn_mirror_due.notify_one();
    }
    // Continues after an error, so that one resource that Kubernetes refuses does not block the others.
    let mut outcome = Ok(());
    for row in unmirrored.sessions {
        outcome = operator.sessions.create(&mirror::session(row)).await.and(outcome);
    }
    for row in unmirrored.jobs {
        outcome = operator.dispatches.create(&mirror::job(row)).await.and(outcome);
    }
    Ok(outcome?)
}

pub async fn turns(operator: &Operator) -> Result<(), Error> {
    tokio::time::sleep(TURN_DELAY).await;
    let mut outcome = Ok(());
    for row in operator.store.unmirrored().await?.dispatches {
        outcome = operator.dispatches.create(&mirror::dispatch(row)).await.and(outcome);
    }
    Ok(outcome?)
}
