//! The gateway's flags and environment variables. The doc comments on `Config` are also its `--help` text.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use axum::http::HeaderName;
use hangar_domain::credential::Credentials;
use hangar_domain::spending::{Budgets, Prices};
use ipnet::IpNet;
use url::Url;

use crate::cache::CacheConfig;
use crate::egress::host_credentials::HostCredentials;
use crate::model::upstream::UpstreamConfig;
use crate::slack::SlackConfig;

/// A sandbox's only way out: git, model and egress proxies that hold the credentials.
#[derive(Clone, clap::Parser)]
#[command(version)]
pub struct Config {
    /// The URL for connecting to Postgres as the role hangar_gateway.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// The most connections to Postgres that this replica opens.
    #[arg(long, env = "HANGAR_DATABASE_CONNECTIONS", default_value_t = hangar_store::DEFAULT_CONNECTIONS, value_parser = clap::value_parser!(u32).range(1..))]
    pub database_connections: u32,
    /// The address on which to serve sandboxes.
    #[arg(long, env = "HANGAR_LISTEN", default_value = "0.0.0.0:8080")]
    pub listen: SocketAddr,
    /// The address of the canary port, which a sandbox tries in order to check its isolation. The port is open to all,
    /// so only the sandbox's own NetworkPolicy can block the connection.
    #[arg(long, env = "HANGAR_CANARY_LISTEN", default_value = "0.0.0.0:8082")]
    pub canary_listen: SocketAddr,
    /// The address on which to serve health probes and metrics.
    #[arg(long, env = "HANGAR_OPS_LISTEN", default_value = "0.0.0.0:9090")]
    pub ops_listen: SocketAddr,
    /// JSON: each forge credential's name, and the URL prefix that it may be sent to.
    #[arg(long, env = "HANGAR_CREDENTIALS", default_value = "{}")]
    pub credentials: Credentials,
    /// The directory with a file NAME/secret for each credential. The files are read on each use, so rotating a secret
    /// needs no restart.
    #[arg(long, env = "HANGAR_CREDENTIALS_DIR", default_value = "/etc/hangar/credentials")]
    pub credentials_dir: PathBuf,
    /// JSON: each host credential's name, and the requests that get it.
    #[arg(long, env = "HANGAR_HOST_CREDENTIALS", default_value = "{}", value_parser = json::<HostCredentials>)]
    pub host_credentials: HostCredentials,
    /// The directory with a file NAME/secret for each host credential. The files are read on each use.
    #[arg(long, env = "HANGAR_HOST_CREDENTIALS_DIR", default_value = "/etc/hangar/hosts")]
    pub host_credentials_dir: PathBuf,
    /// The base URL of the model API.
    #[arg(long, env = "HANGAR_MODEL_URL", default_value = "https://api.anthropic.com")]
    pub model_url: Url,
    /// The file with the model API's key. The file is read on each use.
    #[arg(long, env = "HANGAR_MODEL_KEY_FILE", default_value = "/etc/hangar/model/secret")]
    pub model_key_file: PathBuf,
    /// The header that carries the model API's key, optionally followed by a colon and a scheme to put before the key,
    /// as in `Authorization: Bearer`.
    #[arg(long, env = "HANGAR_MODEL_AUTH_HEADER", default_value = "x-api-key", value_parser = auth_header)]
    pub model_auth_header: (HeaderName, String),
    /// JSON: the further model APIs that a SandboxClass can pick, by name.
    #[arg(long, env = "HANGAR_MODEL_UPSTREAMS", default_value = "{}", value_parser = json::<BTreeMap<String, UpstreamConfig>>)]
    pub model_upstreams: BTreeMap<String, UpstreamConfig>,
    /// The directory with a folder for each of those, which holds the files of its Secret. They are read on each use.
    #[arg(long, env = "HANGAR_MODEL_UPSTREAMS_DIR", default_value = "/etc/hangar/upstreams")]
    pub model_upstreams_dir: PathBuf,
    /// JSON: each model's prices, in dollars per million tokens.
    #[arg(long, env = "HANGAR_MODEL_PRICES", default_value = "{}", value_parser = json::<Prices>)]
    pub model_prices: Prices,
    /// JSON: the spending limits perDispatch, perPersonPerDay and perRepositoryPerDay, in dollars.
    #[arg(long, env = "HANGAR_MODEL_BUDGETS", default_value = "{}", value_parser = json::<Budgets>)]
    pub model_budgets: Budgets,
    /// The directory with tls.crt and tls.key, for TLS on the port that sandboxes use. The files are reloaded each
    /// minute.
    #[arg(long, env = "HANGAR_TLS_DIR")]
    pub tls_dir: Option<PathBuf>,
    /// A push that unpacks to more than this many MiB counts as too large to scan for secrets.
    #[arg(long, env = "HANGAR_MAX_SCAN_MIB", default_value_t = 2048)]
    pub max_scan_mib: u32,
    /// A push whose scan takes more than this many seconds counts as too large to scan. Time spent waiting for the
    /// network is not counted.
    #[arg(long, env = "HANGAR_MAX_SCAN_SECONDS", default_value_t = 120)]
    pub max_scan_seconds: u64,
    /// A file of PEM certificates to trust in addition to the public certificate authorities.
    #[arg(long, env = "HANGAR_CA_FILE")]
    pub ca_file: Option<PathBuf>,
    /// The URL at which people reach Hangar's server, used for the links in pull requests and comments.
    #[arg(long, env = "HANGAR_PUBLIC_URL")]
    pub public_url: Option<Url>,
    /// Private networks that allowed hosts may resolve to, separated by commas.
    #[arg(long, env = "HANGAR_ALLOW_NETWORKS", value_delimiter = ',', value_parser = network)]
    pub allow_networks: Vec<IpNet>,
    /// Networks that allowed hosts must not resolve to, in addition to the private ones, separated by commas.
    #[arg(long, env = "HANGAR_DENY_NETWORKS", value_delimiter = ',', value_parser = network)]
    pub deny_networks: Vec<IpNet>,
    /// How many connections to allowed hosts one sandbox may have open at once, at each replica.
    #[arg(long, env = "HANGAR_MAX_CONNECTIONS_PER_SANDBOX", default_value_t = 256)]
    pub max_connections_per_sandbox: usize,
    /// The maximum size of one push or one uploaded LFS object, in MiB.
    #[arg(long, env = "HANGAR_MAX_PUSH_MIB", default_value_t = 2048)]
    pub max_push_mib: u32,
    /// How many requests one sandbox may have open at once, at each replica.
    #[arg(long, env = "HANGAR_MAX_REQUESTS_PER_SANDBOX", default_value_t = 64)]
    pub max_requests_per_sandbox: usize,
    /// How long to wait for the forge to apply a push whose report was lost, before recording the push as rejected.
    #[arg(long, env = "HANGAR_SETTLE_AFTER_SECONDS", default_value_t = 600)]
    pub settle_after_seconds: u64,
    /// How often to read a pull request from its forge while it is active. A quiet one is read up to 30 times less often.
    #[arg(long, env = "HANGAR_POLL_SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=86400))]
    pub poll_seconds: u64,
    #[command(flatten)]
    pub cache: CacheConfig,
    #[command(flatten)]
    pub slack: SlackConfig,
}

/// Parses a network in CIDR notation, or a single IP address.
fn network(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.trim().parse::<std::net::IpAddr>().map(IpNet::from).or_else(|_| text.trim().parse())
}

/// Parses `NAME` or `NAME: SCHEME`.
pub fn auth_header(text: &str) -> Result<(HeaderName, String), axum::http::header::InvalidHeaderName> {
    let (name, scheme) = text.split_once(':').unwrap_or((text, ""));
    Ok((name.trim().parse()?, scheme.trim().into()))
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}
