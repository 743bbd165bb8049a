//! How a service gets its pool of connections.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, PgPool};
use tokio::time::timeout;

use crate::{Error, Result, schema};

/// The most connections that a pool opens, unless its service is told otherwise.
pub const DEFAULT_CONNECTIONS: u32 = 10;

const UNTIL_READY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();
/// While Postgres is down, a request is refused after waiting this long for a connection.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// A member of the owner's role counts too: it has the owner's policies, and could switch the others off.
const BYPASSES_ROW_SECURITY: &str = "
    SELECT EXISTS (SELECT FROM pg_roles WHERE (rolsuper OR rolbypassrls) AND pg_has_role(oid, 'MEMBER'))
        OR pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'public.people'::regclass), 'MEMBER')";

pub(crate) fn options(url: &str) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.trim().parse()?;
    // PgBouncer refuses this startup parameter, and Hangar sends numbers in binary, where it has no effect.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}

fn lazy_pool(url: &str, connections: u32) -> Result<PgPool> {
    let limits = PgPoolOptions::new().max_connections(connections).acquire_timeout(ACQUIRE_TIMEOUT);
    Ok(limits.connect_lazy_with(options(url)?))
}

/// Like [`pool`], but fails at once with the reason if the database is not ready.
pub(crate) async fn pool_now(url: &str) -> Result<PgPool> {
    // A pool retries a refused connection, and then reports only that it timed out.
    timeout(ACQUIRE_TIMEOUT, options(url)?.connect()).await.map_err(|_| sqlx::Error::PoolTimedOut)??;
    let pool = lazy_pool(url, DEFAULT_CONNECTIONS)?;
    check_schema(&pool).await?;
    check_role(pool).await
}

/// Waits for the database and for this release's schema, since the chart starts everything at once.
pub(crate) async fn pool(url: &str, connections: u32) -> Result<PgPool> {
    let pool = lazy_pool(url, connections)?;
    let mut last_logged = String::new();
    (|| check_schema(&pool))
        .retry(UNTIL_READY)
        .notify(|error, _| {
            if error.to_string() != last_logged {
                last_logged = error.to_string();
                tracing::info!("waiting for the database: {error}");
            }
        })
        .await?;
    check_role(pool).await
}

async fn check_role(pool: PgPool) -> Result<PgPool> {
    if sqlx::query_scalar(BYPASSES_ROW_SECURITY).fetch_one(&pool).await? {
        return Err(Error::Misconfigured(
            "this database role is not subject to row-level security; \
             connect as hangar_app, hangar_gateway, hangar_operator or hangar_retention"
                .into(),
        ));
    }
    Ok(pool)
}

async fn check_schema(pool: &PgPool) -> Result<()> {
    let needed = schema::version();
    let found: i64 = sqlx::query_scalar("SELECT schema_version()").fetch_one(pool).await?;
    if found < needed {
        let message = format!("its schema is at version {found}, and this release needs {needed}");
        return Err(Error::Misconfigured(message));
    }
    Ok(())
}
