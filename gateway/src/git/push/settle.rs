//! Determines the outcome of pushes whose report was lost or whose gateway replica died, by looking at the forge's
//! refs.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use hangar_store::gateway::{Outcome, PendingUpdate, UnsettledPush, Verdict};

use super::judge::infer_outcome;
use crate::Gateway;
use crate::git::forge::Forge;
use crate::refusal::Refusal;

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The time limit for settling one push, so that an unresponsive forge does not delay the pushes to other forges.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONCURRENT_PUSHES: usize = 8;

pub async fn settle_abandoned_pushes(gateway: Arc<Gateway>) {
    loop {
        match gateway.store.unsettled_pushes().await {
            Ok(pushes) => {
                stream::iter(pushes)
                    .for_each_concurrent(MAX_CONCURRENT_PUSHES, |push| try_to_settle(&gateway, push))
                    .await
            }
            Err(error) => tracing::warn!("cannot look for unsettled pushes: {error}"),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn try_to_settle(gateway: &Gateway, push: UnsettledPush) {
    match tokio::time::timeout(SETTLE_TIMEOUT, settle(gateway, &push)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!(push = %push.id, "cannot settle the push yet: {error}"),
        Err(_) => tracing::warn!(push = %push.id, "cannot settle the push yet: the forge is silent"),
    }
}

async fn settle(gateway: &Gateway, push: &UnsettledPush) -> Result<(), Refusal> {
    let verdict = |update: &PendingUpdate, outcome, detail: &str| Verdict {
        branch: update.branch.clone(),
        outcome,
        detail: Some(detail.into()),
    };
    let verdicts: Vec<_> = if !push.forwarded {
        push.updates
            .iter()
            .map(|update| verdict(update, Outcome::Rejected, "it never reached the forge"))
            .collect()
    } else if let Some(address) = &push.forge {
        let branches: Vec<_> = push.updates.iter().map(|update| &update.branch).collect();
        let tips = Forge::open(gateway, address.clone(), true).await?.tips(&branches).await?;
        let overdue = push.idle_seconds >= gateway.config.settle_after_seconds;
        let infer = |update: &PendingUpdate| {
            let outcome = infer_outcome(&update.old, &update.new, tips.get(&update.branch), overdue)?;
            Some(verdict(update, outcome, "settled against the forge's refs, since its report was lost"))
        };
        push.updates.iter().filter_map(infer).collect()
    } else {
        Vec::new()
    };
    if !verdicts.is_empty() {
        gateway.store.settle_lost_push(push.id, &verdicts).await?;
    }
    Ok(())
}
