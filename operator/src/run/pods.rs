//! Creates, finds and deletes sandbox pods, for both sessions and warm pools.

use std::net::IpAddr;
use std::sync::Arc;

use hangar_domain::ids::SandboxId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::token::CompanionToken;
use hangar_store::Decision;
use hangar_store::operator::{Destination, NewSandbox, SandboxRow};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use url::Url;

use super::{Error, Operator};
use crate::plan::class::ResolvedClass;
use crate::plan::pod::{self, Launch, PodOwner};

pub fn owner_uids(pod: &Pod) -> Vec<String> {
    pod.owner_references().iter().map(|owner| owner.uid.clone()).collect()
}

impl Operator {
    pub fn pods_of(&self, owner: &impl ResourceExt) -> Vec<Pod> {
        self.pods.with_key(owner.uid().as_deref()).into_iter().map(Arc::unwrap_or_clone).collect()
    }

    /// Fetches the sandbox's pod from the API server if it is missing from `pods`. The cache may not yet list a pod
    /// that is new or has just changed owner.
    pub async fn confirm_pod(&self, sandbox: &SandboxRow, pods: &mut Vec<Pod>) -> Result<(), Error> {
        if let Some(name) = &sandbox.pod_name
            && pod::named(pods, Some(name)).is_none()
        {
            pods.extend(self.pods.api.get_opt(name).await?);
        }
        Ok(())
    }

    /// Creates the pod, then the database row, then the Secret. A crash between these steps leaves either a stray
    /// pod, which is deleted, or a pod that cannot start, which is replaced. It never leaves a token that has no row.
    pub async fn start_sandbox(
        &self,
        pod_owner: PodOwner<'_>,
        destination: Destination<'_>,
        resolved: &ResolvedClass,
    ) -> Result<Decision<()>, Error> {
        let install = &self.install;
        let hosts = match service_addresses(install).await {
            Ok(hosts) => hosts,
            Err(cause) => return Ok(Err(cause)),
        };
        let id = SandboxId::random();
        let pod = pod::pod(&Launch {
            id,
            pod_owner,
            class: &resolved.spec,
            agents: &resolved.settings.agents,
            install,
            hosts: &hosts,
        })?;
        let pod = match self.pods.api.create(&PostParams::default(), &pod).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                return Ok(Err(pod::refusal(&pod, &status.message)));
            }
            created => created?,
        };
        tracing::info!(pod = pod.name_any(), "made a sandbox");
        let (token, pod_name) = (&CompanionToken::generate(), &pod.name_any());
        let sandbox = NewSandbox { id, destination, pod_name, token, settings: &resolved.settings };
        if self.store.add_sandbox(&sandbox).await?
            && let Err(error) = self.secrets.create(&PostParams::default(), &pod::secret(&pod, token)).await
        {
            let cause =
                Cause::new(Reason::SecretRefused, format!("the sandbox's Secret could not be made: {error}"));
            self.store.end_sandbox(id, &cause).await?;
        }
        Ok(Ok(()))
    }

    /// The pod gets its usual grace period, in which a turn that was still running stores its work.
    pub async fn delete_pod(&self, name: &str) -> Result<(), Error> {
        Ok(self.pods.delete(name, DeleteParams::default()).await?)
    }
}

/// Resolves the host names of the gateway and the server, for a sandbox's `hostAliases`.
pub async fn service_addresses(install: &crate::config::Install) -> Result<[(String, IpAddr); 2], Cause> {
    tokio::try_join!(address_of(&install.gateway_url), address_of(&install.companion_url)).map(Into::into)
}

async fn address_of(url: &Url) -> Result<(String, IpAddr), Cause> {
    let host = url.host_str().unwrap_or_default();
    let address = tokio::net::lookup_host((host, 0)).await.ok().and_then(|mut found| found.next());
    let unresolved = || Cause::new(Reason::ServiceNotFound, format!("the operator cannot resolve {host}"));
    Ok((host.to_owned(), address.ok_or_else(unresolved)?.ip()))
}
