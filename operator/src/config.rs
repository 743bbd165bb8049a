use std::collections::BTreeMap;
use std::net::SocketAddr;

use hangar_crds::SandboxClassSpec;
use hangar_domain::credential::Credentials;
use hangar_store::operator::Capacity;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

#[derive(clap::Args)]
pub struct Config {
    /// Postgres, as hangar_operator.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// Where the resources and the sandboxes live.
    #[arg(long, env = "HANGAR_SANDBOX_NAMESPACE")]
    pub namespace: String,
    /// This replica's name in the Lease that elects the leader.
    #[arg(long, env = "HOSTNAME")]
    pub identity: String,
    /// For probes and metrics.
    #[arg(long, env = "HANGAR_OPS_LISTEN", default_value = "0.0.0.0:9090")]
    pub ops_listen: SocketAddr,
    /// JSON: what the chart's values say about sandboxes and credentials.
    #[arg(long, env = "HANGAR_INSTALL", value_parser = json::<Install>)]
    pub install: Install,
}

/// All that the planner knows about the install.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Install {
    pub gateway_url: Url,
    /// The authority of its certificate, as PEM, if it has one. It is read from this file at the start.
    #[serde(default, rename = "gatewayCaFile", deserialize_with = "read_file")]
    pub gateway_ca: Option<String>,
    pub canary_port: u16,
    pub companion_url: Url,
    /// Where people reach the server.
    pub public_url: Option<Url>,
    pub credentials: Credentials,
    /// Fills in what a SandboxClass leaves out.
    pub defaults: SandboxClassSpec,
    #[serde(default)]
    pub pod_annotations: BTreeMap<String, String>,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<String>,
    /// Supplies the companion and the CLI to a sandbox of any other image.
    pub companion_image: String,
    /// From a pod's creation to the end of its clone.
    pub start_timeout: jiff::SignedDuration,
    pub capacity: Capacity,
    /// How long a finished Dispatch that the operator made is kept.
    pub keep_dispatches: jiff::SignedDuration,
    pub isolation_waived: bool,
}

pub fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

fn read_file<'de, D: serde::Deserializer<'de>>(path: D) -> Result<Option<String>, D::Error> {
    let path = String::deserialize(path)?;
    std::fs::read_to_string(&path)
        .map(Some)
        .map_err(|error| serde::de::Error::custom(format!("cannot read {path}: {error}")))
}
