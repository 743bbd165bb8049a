//! Prepares a database, as its owner: makes the services' roles, updates the schema and applies the chart's roster.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use hangar_domain::email::Email;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgTransaction};
use tokio::time::timeout;
use url::Url;

use crate::{Error, Result, connect, schema, search_index};

pub(crate) static MIGRATOR: Migrator = sqlx::migrate!();

const CONNECT_TIMEOUT: Duration = Duration::from_secs(150);
const CONNECT_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(120);
/// While the migration waits for a table, every query on that table waits behind it. So it gives up soon and starts
/// again. This is below Postgres's `deadlock_timeout` of one second, so a service's query is not the one to fail.
const LOCK_TIMEOUT: &str = "250ms";
const LOCK_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_jitter().with_max_times(300);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roster {
    pub admins: Vec<Email>,
    pub members: Vec<Email>,
}

/// The URLs that the services connect with. A role that does not exist yet is made with its URL's password.
pub struct ServiceUrls<'a> {
    pub app: &'a str,
    pub gateway: &'a str,
    pub operator: &'a str,
    pub retention: &'a str,
}

/// Brings the database up to this build, in one transaction, so that no service sees the schema without its roster.
pub async fn run(url: &str, services: &ServiceUrls<'_>, roster: &Roster) -> Result<()> {
    let options = connect::options(url)?;
    let attempt = async || {
        let connecting = (|| PgConnection::connect_with(&options))
            .retry(CONNECT_RETRIES)
            .notify(|error, _| tracing::info!("waiting for the database: {error}"));
        let mut connection =
            timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| sqlx::Error::PoolTimedOut)??;
        migrate(&mut connection, services, roster).await?;
        drop_retired_functions(&mut connection).await?;
        // A later release may have replaced the index.
        if installed_version(&mut connection).await? == schema::version() {
            search_index::build_if_absent(&mut connection).await?;
        }
        Ok(())
    };
    attempt
        .retry(LOCK_RETRIES)
        .when(Error::is_lock_conflict)
        .notify(|_, _| tracing::info!("waiting for other transactions to release their locks"))
        .await
}

async fn migrate(connection: &mut PgConnection, services: &ServiceUrls<'_>, roster: &Roster) -> Result<()> {
    check_owner(connection).await?;
    let mut transaction = begin_migration(connection).await?;
    for (role, url) in [
        ("hangar_app", services.app),
        ("hangar_gateway", services.gateway),
        ("hangar_operator", services.operator),
        ("hangar_retention", services.retention),
    ] {
        create_role_if_absent(&mut transaction, role, url).await?;
    }
    update_schema(&mut transaction).await?;
    let addresses = |people: &[Email]| people.iter().map(Email::to_string).collect::<Vec<_>>();
    sqlx::query("SELECT sync_roster($1, $2)")
        .bind(addresses(&roster.admins))
        .bind(addresses(&roster.members))
        .execute(&mut *transaction)
        .await?;
    Ok(transaction.commit().await?)
}

async fn drop_retired_functions(connection: &mut PgConnection) -> Result<()> {
    let mut transaction = begin_migration(connection).await?;
    // A later release may use a retired name again.
    if installed_version(&mut transaction).await? == schema::version() {
        sqlx::raw_sql(AssertSqlSafe(schema::drop_retired())).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

/// Begins a transaction that keeps other migrations out, and that waits only briefly for a table.
async fn begin_migration(connection: &mut PgConnection) -> Result<PgTransaction<'_>> {
    let mut transaction = connection.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('hangar migrations'))")
        .execute(&mut *transaction)
        .await?;
    sqlx::query("SELECT set_config('lock_timeout', $1, true)")
        .bind(LOCK_TIMEOUT)
        .execute(&mut *transaction)
        .await?;
    Ok(transaction)
}

async fn update_schema(connection: &mut PgConnection) -> Result<()> {
    // This is the case after a rollback of the chart. A newer schema serves older services, but this build's
    // functions would not know the newer tables.
    let installed = installed_version(connection).await?;
    if installed > schema::version() {
        tracing::info!("keeping the database's schema, whose version {installed} is newer than this release");
        return Ok(());
    } else if installed < schema::version() {
        sqlx::raw_sql(schema::STOP_VACUUMS).execute(&mut *connection).await?;
    }
    let migrations = MIGRATOR.iter().cloned().chain([schema::migration()]).collect();
    let mut migrator = Migrator::with_migrations(migrations);
    // The database also lists the earlier versions of the schema, which this build does not have. The caller
    // already holds a lock against other migrations.
    Ok(migrator.set_ignore_missing(true).set_locking(false).run(connection).await?)
}

/// Zero for an empty database.
async fn installed_version(connection: &mut PgConnection) -> Result<i64> {
    let is_empty = sqlx::query_scalar("SELECT to_regproc('schema_version') IS NULL");
    if is_empty.fetch_one(&mut *connection).await? {
        return Ok(0);
    }
    Ok(sqlx::query_scalar("SELECT schema_version()").fetch_one(connection).await?)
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
