//! Leader election: only the replica that holds the Lease runs the controllers.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use kube_lease_manager::LeaseManagerBuilder;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::config::Config;

pub const NAME: &str = "hangar-operator";
const LEASE_SECONDS: u64 = 15;
/// The Lease is renewed when it has this many seconds left.
const RENEW_SECONDS: u64 = 12;

/// Runs `work` once this replica is the leader. Losing the Lease returns an error, so that the process restarts.
pub async fn lead(
    client: &Client,
    config: &Config,
    shutdown: &CancellationToken,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let manager = LeaseManagerBuilder::new(client.clone(), NAME)
        .with_namespace(&config.namespace)
        .with_identity(&config.identity);
    let (mut leads, renewals) =
        manager.with_duration(LEASE_SECONDS).with_grace(RENEW_SECONDS).build().await?.watch().await;
    let term = async {
        if shutdown.run_until_cancelled(leads.wait_for(|leads| *leads)).await.transpose()?.is_none() {
            return Ok(());
        }
        tracing::info!("this replica leads");
        tokio::select! {
            outcome = work => outcome,
            _ = leads.changed() => anyhow::bail!("another replica has taken the lead"),
        }
    };
    tokio::select! {
        outcome = term => outcome?,
        () = lease_unreachable(Api::namespaced(client.clone(), &config.namespace)) => {
            anyhow::bail!("cannot read the Lease {NAME}")
        }
    }
    // Dropping the receiver releases the Lease.
    drop(leads);
    renewals.await??;
    Ok(())
}

/// Returns once the Lease has been unreadable for `RENEW_SECONDS`. A leader that cannot reach Kubernetes must stop:
/// it would not learn that another replica had taken over, and could still write to the database.
async fn lease_unreachable(leases: Api<Lease>) {
    let mut last_answer = Instant::now();
    let max_silence = Duration::from_secs(RENEW_SECONDS);
    while let Ok(answer) = timeout_at(last_answer + max_silence, async {
        sleep(max_silence / 6).await;
        leases.get(NAME).await
    })
    .await
    {
        if answer.is_ok() {
            last_answer = Instant::now();
        }
    }
}
