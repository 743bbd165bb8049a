//! How a service gets its pool of connections.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, PgPool};

use crate::{Error, Result, schema};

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
    Ok(options.disable_statement_logging())
}

/// Waits for the database and for this release's schema, since the chart starts everything at once.
pub(crate) async fn pool(url: &str) -> Result<PgPool> {
    let pool = PgPoolOptions::new().acquire_timeout(ACQUIRE_TIMEOUT).connect_lazy_with(options(url)?);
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
