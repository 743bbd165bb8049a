use std::net::SocketAddr;
use std::path::PathBuf;

use axum::http::HeaderName;
use hangar_domain::credential::Credentials;
use hangar_domain::spending::{Budgets, Prices};
use ipnet::IpNet;
use url::Url;

/// A sandbox's only way out: git, model and egress proxies that hold the credentials.
#[derive(Clone, clap::Parser)]
#[command(version)]
pub struct Config {
    /// Postgres, as hangar_gateway.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// For sandboxes.
    #[arg(long, env = "HANGAR_LISTEN", default_value = "0.0.0.0:8080")]
    pub listen: SocketAddr,
    /// Open to all, so that only a sandbox's own NetworkPolicy keeps it from connecting.
    #[arg(long, env = "HANGAR_CANARY_LISTEN", default_value = "0.0.0.0:8082")]
    pub canary_listen: SocketAddr,
    /// For probes and metrics.
    #[arg(long, env = "HANGAR_OPS_LISTEN", default_value = "0.0.0.0:9090")]
    pub ops_listen: SocketAddr,
    /// JSON: each forge credential's name, and the URL prefix that it may be sent to.
    #[arg(long, env = "HANGAR_CREDENTIALS", default_value = "{}")]
    pub credentials: Credentials,
    /// Holds NAME/secret for each credential. Files are read on use, so rotation needs no restart.
    #[arg(long, env = "HANGAR_CREDENTIALS_DIR", default_value = "/etc/hangar/credentials")]
    pub credentials_dir: PathBuf,
    /// The model API.
    #[arg(long, env = "HANGAR_MODEL_URL", default_value = "https://api.anthropic.com")]
    pub model_url: Url,
    /// Holds the model API's key. It is read on use.
    #[arg(long, env = "HANGAR_MODEL_KEY_FILE", default_value = "/etc/hangar/model/secret")]
    pub model_key_file: PathBuf,
    /// The header that carries the key, and after a colon any word that goes before it: `Authorization: Bearer`.
    #[arg(long, env = "HANGAR_MODEL_AUTH_HEADER", default_value = "x-api-key", value_parser = auth_header)]
    pub model_auth_header: (HeaderName, String),
    /// JSON: each model's prices, in dollars for a million tokens.
    #[arg(long, env = "HANGAR_MODEL_PRICES", default_value = "{}", value_parser = json::<Prices>)]
    pub model_prices: Prices,
    /// JSON: perDispatch, perPersonPerDay and perRepositoryPerDay, in dollars.
    #[arg(long, env = "HANGAR_MODEL_BUDGETS", default_value = "{}", value_parser = json::<Budgets>)]
    pub model_budgets: Budgets,
    /// Holds tls.crt and tls.key, for the port that sandboxes use. They are read again each minute.
    #[arg(long, env = "HANGAR_TLS_DIR")]
    pub tls_dir: Option<PathBuf>,
    /// A push that unpacks to more is too large to scan.
    #[arg(long, env = "HANGAR_MAX_SCAN_MIB", default_value_t = 2048)]
    pub max_scan_mib: u32,
    /// So is one whose scan takes longer, not counting waits for the network.
    #[arg(long, env = "HANGAR_MAX_SCAN_SECONDS", default_value_t = 120)]
    pub max_scan_seconds: u64,
    /// PEM certificates to trust besides the public ones.
    #[arg(long, env = "HANGAR_CA_FILE")]
    pub ca_file: Option<PathBuf>,
    /// Where people reach the server, for the links in pull requests.
    #[arg(long, env = "HANGAR_PUBLIC_URL")]
    pub public_url: Option<Url>,
    /// Private networks in which allowed hosts may lie, with commas between them.
    #[arg(long, env = "HANGAR_ALLOW_NETWORKS", value_delimiter = ',', value_parser = network)]
    pub allow_networks: Vec<IpNet>,
    /// Networks in which they may not, besides the private ones.
    #[arg(long, env = "HANGAR_DENY_NETWORKS", value_delimiter = ',', value_parser = network)]
    pub deny_networks: Vec<IpNet>,
    /// How many connections to allowed hosts one sandbox may have open at once, at each replica.
    #[arg(long, env = "HANGAR_MAX_CONNECTIONS_PER_SANDBOX", default_value_t = 256)]
    pub max_connections_per_sandbox: usize,
    /// The most that one push may carry.
    #[arg(long, env = "HANGAR_MAX_PUSH_MIB", default_value_t = 2048)]
    pub max_push_mib: u32,
    /// How many requests one sandbox may have open at once, at each replica.
    #[arg(long, env = "HANGAR_MAX_REQUESTS_PER_SANDBOX", default_value_t = 64)]
    pub max_requests_per_sandbox: usize,
    /// How long the forge may take to apply a push whose report was lost.
    #[arg(long, env = "HANGAR_SETTLE_AFTER_SECONDS", default_value_t = 600)]
    pub settle_after_seconds: u64,
}

fn network(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.trim().parse::<std::net::IpAddr>().map(IpNet::from).or_else(|_| text.trim().parse())
}

fn auth_header(text: &str) -> Result<(HeaderName, String), axum::http::header::InvalidHeaderName> {
    let (name, scheme) = text.split_once(':').unwrap_or((text, ""));
    Ok((name.trim().parse()?, scheme.trim().into()))
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}
