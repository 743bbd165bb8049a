//! The subcommands that the chart's Jobs run: migration, retention and creation of the database Secret.

use hangar_domain::token::random_password;
use hangar_store::migrate::{self, Roster, ServiceUrls};
use hangar_store::retention;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use crate::config::json;

#[derive(clap::Args)]
pub struct Migrate {
    /// The Postgres URL for the database's owner, who must not be a superuser.
    #[arg(long, env = "HANGAR_MIGRATE_URL", hide_env_values = true)]
    url: String,
    /// The server's Postgres URL. If its role does not exist, it is created with this URL's password.
    #[arg(long, env = "HANGAR_APP_DATABASE_URL", hide_env_values = true)]
    app_url: String,
    /// The gateway's Postgres URL. If its role does not exist, it is created with this URL's password.
    #[arg(long, env = "HANGAR_GATEWAY_DATABASE_URL", hide_env_values = true)]
    gateway_url: String,
    /// The operator's Postgres URL. If its role does not exist, it is created with this URL's password.
    #[arg(long, env = "HANGAR_OPERATOR_DATABASE_URL", hide_env_values = true)]
    operator_url: String,
    /// The retention sweep's Postgres URL. If its role does not exist, it is created with this URL's password.
    #[arg(long, env = "HANGAR_RETENTION_DATABASE_URL", hide_env_values = true)]
    retention_url: String,
    /// The roster, as JSON: {"admins": [ADDRESS…], "members": [ADDRESS…]}.
    #[arg(long, env = "HANGAR_ROSTER", value_parser = json::<Roster>)]
    roster: Roster,
}

impl Migrate {
    pub async fn run(self) -> anyhow::Result<()> {
        let services = ServiceUrls {
            app: &self.app_url,
            gateway: &self.gateway_url,
            operator: &self.operator_url,
            retention: &self.retention_url,
        };
        migrate::run(&self.url, &services, &self.roster).await?;
        tracing::info!("the schema and the roster are up to date");
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Sweep {
    /// The Postgres URL for the role hangar_retention.
    #[arg(long, env = "HANGAR_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// How many days to keep messages. Zero keeps them forever.
    #[arg(long)]
    message_days: u16,
    /// How many days to keep console events. Zero keeps them forever.
    #[arg(long)]
    console_days: u16,
}

impl Sweep {
    pub async fn run(self) -> anyhow::Result<()> {
        let swept = retention::sweep(&self.database_url, self.message_days, self.console_days).await?;
        tracing::info!("swept {swept:?}");
        Ok(())
    }
}

/// The passwords are generated here instead of in a template, so that two renders of the chart are identical.
#[derive(clap::Args)]
pub struct CreateSecret {
    /// The name of the Secret to create, in this pod's namespace.
    #[arg(long)]
    name: String,
    /// The host name of the database's Service.
    #[arg(long)]
    host: String,
}

impl CreateSecret {
    pub async fn run(self) -> anyhow::Result<()> {
        let url =
            |role: &str, password: &str| format!("postgres://{role}:{password}@{}:5432/hangar", self.host);
        let owner_password = random_password();
        let data = [
            ("migrate-url", url("hangar_owner", &owner_password)),
            ("app-url", url("hangar_app", &random_password())),
            ("gateway-url", url("hangar_gateway", &random_password())),
            ("operator-url", url("hangar_operator", &random_password())),
            ("retention-url", url("hangar_retention", &random_password())),
            ("owner-password", owner_password),
        ];
        let secret = Secret {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..Default::default() },
            string_data: Some(data.map(|(key, value)| (key.to_owned(), value)).into()),
            ..Default::default()
        };
        match Api::default_namespaced(Client::try_default().await?)
            .create(&PostParams::default(), &secret)
            .await
        {
            Ok(_) => tracing::info!("made the Secret {}", self.name),
            Err(kube::Error::Api(status)) if status.code == 409 => {
                tracing::info!("kept the Secret {}", self.name)
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
