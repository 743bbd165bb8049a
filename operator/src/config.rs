use std::collections::BTreeMap;
use std::net::SocketAddr;

use hangar_crds::SandboxClassSpec;
use hangar_domain::credential::Credentials;
use hangar_domain::upstream::Provider;
use hangar_store::operator::Capacity;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

#[derive(clap::Args)]
pub struct Config {
    /// The Postgres URL for the role hangar_operator.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// The most connections to Postgres that this replica opens.
    #[arg(long, env = "HANGAR_DATABASE_CONNECTIONS", default_value_t = hangar_store::DEFAULT_CONNECTIONS, value_parser = clap::value_parser!(u32).range(1..))]
    pub database_connections: u32,
    /// The namespace that holds Hangar's resources and the sandbox pods.
    #[arg(long, env = "HANGAR_SANDBOX_NAMESPACE")]
    pub namespace: String,
    /// This replica's name in the Lease that elects the leader.
    #[arg(long, env = "HOSTNAME")]
    pub identity: String,
    /// The address on which to serve health probes and metrics.
    #[arg(long, env = "HANGAR_OPS_LISTEN", default_value = "0.0.0.0:9090")]
    pub ops_listen: SocketAddr,
    /// The chart's settings for sandboxes and credentials, as JSON.
    #[arg(long, env = "HANGAR_INSTALL", value_parser = json::<Install>)]
    pub install: Install,
}

/// The install-wide settings that the planner uses. The chart builds them in templates/_install.tpl.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Install {
    pub gateway_url: Url,
    /// The PEM certificate of the gateway's CA, if the gateway uses TLS. The JSON gives a file's path, and the file
    /// is read once at startup.
    #[serde(default, rename = "gatewayCaFile", deserialize_with = "read_file")]
    pub gateway_ca: Option<String>,
    /// The gateway port that a sandbox must fail to reach, to prove that its NetworkPolicy is enforced.
    pub canary_port: u16,
    /// The URL of the server's companion API.
    pub companion_url: Url,
    /// The URL at which people reach the server.
    pub public_url: Option<Url>,
    pub credentials: Credentials,
    /// The provider of each upstream in the chart's `model.upstreams`.
    #[serde(default)]
    pub upstreams: BTreeMap<String, Provider>,
    /// Defaults for the fields that a SandboxClass omits.
    pub defaults: SandboxClassSpec,
    #[serde(default)]
    pub pod_annotations: BTreeMap<String, String>,
    #[serde(default)]
    pub pod_labels: BTreeMap<String, String>,
    /// The processor architecture of Hangar's images, as in the node label `kubernetes.io/arch`.
    pub architecture: Option<String>,
    /// The disk space that a sandbox requests if its class says nothing of disk.
    pub disk_request: Option<String>,
    /// True if the cluster assigns each pod's user id, and refuses any other.
    #[serde(default)]
    pub open_shift: bool,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<String>,
    /// The image that contains the companion and the agents' CLIs. They are copied from it into sandboxes that use another
    /// image.
    pub companion_image: String,
    /// How long a sandbox may take to start, from the creation of its pod to the end of its clone.
    pub start_timeout: jiff::SignedDuration,
    pub capacity: Capacity,
    /// How long to keep a finished Dispatch that the operator created to mirror a web request.
    pub keep_dispatches: jiff::SignedDuration,
    /// True if agents may run even when the cluster does not enforce NetworkPolicy.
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
