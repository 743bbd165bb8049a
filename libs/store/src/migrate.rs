//! What the migration role does: the service roles, the schema and the roster.

use std::time::{Duration, Instant};

use hangar_domain::email::Email;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

use crate::{Error, Result, connect};

static MIGRATOR: Migrator = sqlx::migrate!();
const CONNECT_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roster {
    pub admins: Vec<Email>,
    pub members: Vec<Email>,
}

/// The URLs that the services connect with. A role that is absent is made with its URL's password.
pub struct ServiceUrls<'a> {
    pub app: &'a str,
    pub gateway: &'a str,
    pub operator: &'a str,
    pub retention: &'a str,
}

pub(crate) fn latest_version() -> i64 {
    MIGRATOR.iter().map(|migration| migration.version).max().unwrap_or_default()
}

/// All in one transaction, so that no service sees the schema without its roster.
pub async fn run(url: &str, services: &ServiceUrls<'_>, roster: &Roster) -> Result<()> {
    let mut connection = connect_patiently(url).await?;
    check_owner(&mut connection).await?;
    let mut transaction = connection.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('hangar migrations'))")
        .execute(&mut *transaction)
        .await?;
    for (role, url) in [
        ("hangar_app", services.app),
        ("hangar_gateway", services.gateway),
        ("hangar_operator", services.operator),
        ("hangar_retention", services.retention),
    ] {
        create_role_if_absent(&mut transaction, role, url).await?;
    }
    // After a rollback of the chart, the database holds migrations that this release does not know.
    let mut migrator = Migrator::with_migrations(MIGRATOR.iter().cloned().collect());
    migrator.set_ignore_missing(true).run(&mut *transaction).await?;
    let addresses = |people: &[Email]| people.iter().map(Email::to_string).collect::<Vec<_>>();
    sqlx::query("SELECT sync_roster($1, $2)")
        .bind(addresses(&roster.admins))
        .bind(addresses(&roster.members))
        .execute(&mut *transaction)
        .await?;
    Ok(transaction.commit().await?)
}

async fn connect_patiently(url: &str) -> Result<PgConnection> {
    let (options, started) = (connect::options(url)?, Instant::now());
    loop {
        match PgConnection::connect_with(&options).await {
            Err(error) if started.elapsed() < CONNECT_PATIENCE => {
                tracing::info!("waiting for the database: {error}")
            }
            result => return Ok(result?),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn check_owner(connection: &mut PgConnection) -> Result<()> {
    let (superuser, version): (bool, i32) = sqlx::query_as(
        "SELECT rolsuper, current_setting('server_version_num')::int FROM pg_roles WHERE rolname = current_user",
    )
    .fetch_one(connection)
    .await?;
    let complaint = if superuser {
        "migrations must not run as a superuser; use a role with CREATEROLE that owns the database"
    } else if version < 150_000 {
        "Hangar needs Postgres 15 or later"
    } else {
        return Ok(());
    };
    Err(Error::Misconfigured(complaint.into()))
}

async fn create_role_if_absent(connection: &mut PgConnection, role: &str, url: &str) -> Result<()> {
    let password = Url::parse(url.trim())
        .ok()
        .and_then(|url| Some(percent_decode_str(url.password()?).decode_utf8_lossy().into_owned()));
    // CREATE ROLE takes no parameters, so Postgres does the quoting.
    let statement: Option<String> = sqlx::query_scalar(
        "SELECT format('CREATE ROLE %I LOGIN PASSWORD %L', $1::text, $2::text) WHERE to_regrole($1) IS NULL",
    )
    .bind(role)
    .bind(password)
    .fetch_optional(&mut *connection)
    .await?;
    if let Some(statement) = statement {
        sqlx::query(AssertSqlSafe(statement)).execute(connection).await?;
    }
    Ok(())
}
