//! Finds the default branch and the kind of forge of each repository that an admin adds on the web.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::scrub::scrub;
use hangar_store::gateway::ForgeAddress;
use hangar_store::gateway::inspections::Inspection;
use tokio::time::{sleep, timeout};

use crate::{Gateway, forge_api, git};

/// The admin waits on the page meanwhile.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// This is shorter than an inspection's lease.
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn inspect_repositories(gateway: Arc<Gateway>) {
    loop {
        let leased = gateway.store.lease_inspections().await;
        let leased = leased
            .inspect_err(|error| tracing::warn!("cannot look for new repositories: {error}"))
            .unwrap_or_default();
        join_all(leased.iter().map(|address| run(&gateway, address))).await;
        sleep(POLL_INTERVAL).await;
    }
}

async fn run(gateway: &Gateway, address: &ForgeAddress) {
    let late = |_| Err(unreachable(format!("{} did not answer within 30 seconds", address.url)));
    let found = timeout(TIMEOUT, inspect(gateway, address)).await.unwrap_or_else(late);
    if let Err(error) = gateway.store.end_inspection(address, &found).await {
        tracing::warn!(url = %address.url, "the repository will be inspected again: {error}");
    }
}

async fn inspect(gateway: &Gateway, address: &ForgeAddress) -> Result<Inspection, Cause> {
    if !gateway.config.credentials.for_self_service().contains_key(&address.credential) {
        let message = format!("the credential {} is not marked selfService", address.credential);
        return Err(Cause::new(Reason::NotSelfService, message));
    }
    let git = git::Forge::open(gateway, address.clone(), false).await.map_err(unreachable)?;
    Ok(Inspection {
        default_branch: git.default_branch().await.map_err(unreachable)?,
        forge: forge_api::detect(gateway, address).await.map_err(|failure| unreachable(failure.message))?,
    })
}

fn unreachable(why: impl ToString) -> Cause {
    Cause::new(Reason::Unreachable, scrub(&why.to_string()))
}
