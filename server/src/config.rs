//! The server's flags and environment variables.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::value_parser;
use url::Url;

/// Hangar's web server and companion API.
#[derive(Clone, clap::Parser)]
#[command(version)]
pub struct Config {
    /// The Postgres connection URL, for the role hangar_app.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    pub(crate) database_url: String,
    /// The most connections to Postgres that this replica opens for people's requests and event streams.
    #[arg(long, env = "HANGAR_DATABASE_CONNECTIONS", default_value_t = hangar_store::DEFAULT_CONNECTIONS, value_parser = value_parser!(u32).range(1..))]
    pub(crate) database_connections: u32,
    /// The most connections to Postgres that this replica opens for companions.
    #[arg(long, env = "HANGAR_COMPANION_DATABASE_CONNECTIONS", default_value_t = hangar_store::DEFAULT_CONNECTIONS, value_parser = value_parser!(u32).range(1..))]
    pub(crate) companion_database_connections: u32,
    /// The address on which to serve the web pages and the web API.
    #[arg(long, env = "HANGAR_LISTEN", default_value = "0.0.0.0:8080")]
    pub(crate) listen: SocketAddr,
    /// The address on which to serve the companion API. This is the only server port that sandboxes can reach.
    #[arg(long, env = "HANGAR_COMPANION_LISTEN", default_value = "0.0.0.0:8081")]
    pub(crate) companion_listen: SocketAddr,
    /// The address on which to serve health probes and metrics.
    #[arg(long, env = "HANGAR_OPS_LISTEN", default_value = "0.0.0.0:9090")]
    pub(crate) ops_listen: SocketAddr,
    /// Lets anyone who can reach the server sign in as any person. Use it only behind something that authenticates.
    #[arg(long, env = "HANGAR_TRUSTED_LOGIN", value_parser = ["anyone-can-sign-in-as-anyone"])]
    pub(crate) trusted_login: Option<String>,
    /// Allows trusted login on an address other than loopback.
    #[arg(long, env = "HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK")]
    pub(crate) trusted_login_beyond_loopback: bool,
    /// The URL at which people reach the server, such as https://hangar.example.com.
    #[arg(long, env = "HANGAR_PUBLIC_URL", value_parser = origin)]
    pub(crate) public_url: Option<Url>,
    /// The domain whose subdomains serve previews, such as previews.example.com. Setting it turns them on.
    #[arg(long, env = "HANGAR_PREVIEW_DOMAIN", requires = "public_url")]
    pub(crate) preview_domain: Option<String>,
    /// The address at which sandboxes reach this very replica, for previews [default: that of --companion-listen]
    #[arg(long, env = "HANGAR_POD_IP")]
    pub(crate) pod_ip: Option<IpAddr>,
    /// The directory of webhook secrets, each in a file named after its forge credential. A file is read on each use.
    #[arg(long, env = "HANGAR_WEBHOOK_SECRETS_DIR", default_value = "/etc/hangar/webhooks")]
    pub(crate) webhook_secrets_dir: PathBuf,
    /// The credentials that should have a webhook secret, separated by commas. The doctor checks that they do.
    #[arg(long, env = "HANGAR_WEBHOOK_CREDENTIALS", value_delimiter = ',')]
    pub(crate) webhook_credentials: Vec<String>,
    /// The file with the Slack app's signing secret, which is read on each use. Setting it turns Slack on.
    #[arg(long, env = "HANGAR_SLACK_SIGNING_SECRET_FILE")]
    pub(crate) slack_signing_secret_file: Option<PathBuf>,
    /// How many MiB each person's attachments may take in the database.
    #[arg(long, env = "HANGAR_ATTACHMENT_QUOTA_MIB", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    pub(crate) attachment_quota_mib: u32,
    #[command(flatten)]
    pub(crate) oidc: OidcConfig,
    #[command(flatten)]
    pub(crate) rates: Rates,
}

#[derive(Clone, clap::Args)]
pub struct OidcConfig {
    /// The OpenID Connect issuer's URL, under which its discovery document is found. Setting it turns OpenID Connect
    /// on.
    #[arg(long = "oidc-issuer", env = "HANGAR_OIDC_ISSUER", requires_all = ["client_id", "public_url"])]
    pub issuer: Option<Url>,
    #[arg(long = "oidc-client-id", env = "HANGAR_OIDC_CLIENT_ID")]
    pub client_id: Option<String>,
    /// The file that holds the client secret, which is read on each use. Omit it for a public client.
    #[arg(long = "oidc-client-secret-file", env = "HANGAR_OIDC_CLIENT_SECRET_FILE")]
    pub client_secret_file: Option<PathBuf>,
    /// The scopes to request in addition to openid, separated by spaces.
    #[arg(long = "oidc-scopes", env = "HANGAR_OIDC_SCOPES", default_value = "email profile")]
    pub scopes: String,
    /// The claim that lists a person's groups.
    #[arg(long = "oidc-groups-claim", env = "HANGAR_OIDC_GROUPS_CLAIM", default_value = "groups")]
    pub groups_claim: String,
    /// JSON: {"admins": [GROUP…], "members": [GROUP…]}. People in these groups are admitted when they sign in.
    #[arg(long = "oidc-groups", env = "HANGAR_OIDC_GROUPS", default_value = "{}", value_parser = groups)]
    pub groups: Groups,
    /// Assumes that email addresses are verified. Use it only with a provider that never says whether they are, and
    /// that lets no one choose their own address.
    #[arg(long = "oidc-assume-email-verified", env = "HANGAR_OIDC_ASSUME_EMAIL_VERIFIED")]
    pub assume_email_verified: bool,
    /// A file of PEM certificates to trust in addition to the public certificate authorities.
    #[arg(long = "oidc-ca-file", env = "HANGAR_OIDC_CA_FILE")]
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Groups {
    pub admins: Vec<String>,
    pub members: Vec<String>,
}

/// Rate limits for each person. A whole minute's allowance may be used in one burst.
#[derive(Clone, Copy, clap::Args)]
pub struct Rates {
    /// How many messages a person may post in a minute. New reactions, rooms, sessions and room members count too, as
    /// do changes of a member's role.
    #[arg(long, env = "HANGAR_MESSAGES_PER_MINUTE", default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    pub messages_per_minute: u32,
    #[arg(long, env = "HANGAR_DISPATCHES_PER_MINUTE", default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    pub dispatches_per_minute: u32,
    #[arg(long, env = "HANGAR_SIGN_INS_PER_MINUTE", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    pub sign_ins_per_minute: u32,
    /// How many event streams a person may have open at each replica. Each tab that shows a room has one.
    #[arg(long, env = "HANGAR_OPEN_STREAMS", default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    pub open_streams: u32,
}

fn groups(text: &str) -> serde_json::Result<Groups> {
    serde_json::from_str(text)
}

fn origin(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    anyhow::ensure!(
        ["http", "https"].contains(&url.scheme()) && url.path() == "/",
        "Hangar takes a host of its own, with no path, as in https://hangar.example.com"
    );
    Ok(url)
}
