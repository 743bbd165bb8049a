//! Starts a sandbox pod and verifies that its network is isolated.

use anyhow::Context;
use hangar_crds::SandboxClass;
use hangar_domain::ids::SandboxId;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client, Resource, ResourceExt};

use crate::config::{Install, json};
use crate::plan::pod::{self, Launch, PodOwner};
use crate::plan::{class, pod_health};
use crate::run::{leader, service_addresses};

pub const ISOLATED: &str =
    "a sandbox reaches the gateway, and neither the canary port nor the Kubernetes API";
const TIMEOUT: jiff::SignedDuration = jiff::SignedDuration::from_mins(4);

#[derive(clap::Args)]
pub struct Check {
    /// The namespace that holds the sandbox pods.
    #[arg(long, env = "HANGAR_SANDBOX_NAMESPACE")]
    pub namespace: String,
    /// The chart's settings for sandboxes and credentials, as JSON.
    #[arg(long, env = "HANGAR_INSTALL", value_parser = json::<Install>)]
    install: Install,
}

fn phase(pod: Option<&Pod>) -> Option<&str> {
    pod?.status.as_ref()?.phase.as_deref()
}

impl Check {
    pub async fn run(self) -> anyhow::Result<()> {
        self.prove().await?;
        tracing::info!("{ISOLATED}");
        Ok(())
    }

    pub async fn prove(&self) -> anyhow::Result<()> {
        let (install, owner) = (&self.install, SandboxClass::new("isolation-test", Default::default()));
        let (class, hosts) = (class::resolve(&owner.spec, install)?.spec, service_addresses(install).await?);
        let launch = Launch {
            agents: &[],
            id: SandboxId::random(),
            pod_owner: PodOwner::Pool(&owner),
            class: &class,
            install,
            hosts: &hosts,
        };
        let client = Client::try_default().await?;
        let mut probe = pod::into_probe(pod::pod(&launch)?);
        // EKS promises to apply NetworkPolicy only to pods with an owner, which every real sandbox has.
        let lease = Api::<Lease>::namespaced(client.clone(), &self.namespace).get_opt(leader::NAME).await?;
        probe.owner_references_mut().extend(lease.and_then(|lease| lease.owner_ref(&())));
        let pods = Api::namespaced(client, &self.namespace);
        let name =
            pods.create(&PostParams::default(), &probe).await.context("cannot start a sandbox")?.name_any();

        let ended = await_condition(pods.clone(), &name, |pod: Option<&Pod>| {
            matches!(phase(pod), Some("Succeeded" | "Failed"))
        });
        tokio::time::timeout(TIMEOUT.unsigned_abs(), ended).await.ok();
        let pod = pods.get(&name).await?;
        pods.delete(&name, &DeleteParams::default()).await?;
        if phase(Some(&pod)) != Some("Succeeded") {
            return Err(pod_health::termination_cause(Some(&pod), Timestamp::now())
                .unwrap_or_else(|| pod_health::start_timeout_cause(Some(&pod), TIMEOUT))
                .into());
        }
        Ok(())
    }
}
