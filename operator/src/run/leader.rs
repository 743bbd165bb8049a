//! Of several replicas, only the one that holds the Lease acts.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use kube_lease_manager::LeaseManagerBuilder;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::config::Config;

const NAME: &str = "hangar-operator";
const TERM_SECONDS: u64 = 15;
/// It is renewed when this much of its term is left.
const RENEW_SECONDS: u64 = 12;

/// Runs `work` once this replica leads. Losing the lead is an error, so that the process starts afresh.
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
        manager.with_duration(TERM_SECONDS).with_grace(RENEW_SECONDS).build().await?.watch().await;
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
        () = cut_off(Api::namespaced(client.clone(), &config.namespace)) => anyhow::bail!("cannot read the Lease {NAME}"),
    }
    // This gives the Lease up.
    drop(leads);
    renewals.await??;
    Ok(())
}

/// A leader that cannot reach Kubernetes would not hear of its successor, and could still write to the database.
async fn cut_off(leases: Api<Lease>) {
    let mut last_answer = Instant::now();
    let patience = Duration::from_secs(RENEW_SECONDS);
    while let Ok(answer) = timeout_at(last_answer + patience, async {
        sleep(patience / 6).await;
        leases.get(NAME).await
    })
    .await
    {
        if answer.is_ok() {
            last_answer = Instant::now();
        }
    }
}
