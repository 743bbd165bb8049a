//! Makes a resource for each row that has none. The resource's own pass then ties the two together.

use super::{Error, Operator};
use crate::plan::mirror;

pub async fn once(operator: &Operator) -> Result<(), Error> {
    let unmirrored = operator.store.unmirrored().await?;
    // One that Kubernetes refuses must not hold up the rest.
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
