//! Creates a Session or Dispatch for each web request that has no resource yet. Reconciling the new resource then
//! links it to the request's row.

use super::{Error, Operator};
use crate::plan::mirror;

pub async fn once(operator: &Operator) -> Result<(), Error> {
    let unmirrored = operator.store.unmirrored().await?;
    // Continues after an error, so that one resource that Kubernetes refuses does not block the others.
    let mut outcome = Ok(());
    for row in unmirrored.sessions {
        outcome = operator.sessions.create(&mirror::session(row)).await.and(outcome);
    }
    for row in unmirrored.dispatches {
        outcome = operator.dispatches.create(&mirror::dispatch(row)).await.and(outcome);
    }
    for row in unmirrored.jobs {
        outcome = operator.dispatches.create(&mirror::job(row)).await.and(outcome);
    }
    Ok(outcome?)
}
