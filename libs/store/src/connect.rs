//! How a service gets its pool.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, PgPool};

use crate::{Error, Result, migrate};

const RETRY: Duration = Duration::from_millis(500);
/// With Postgres down, requests are refused after this long.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// A member of the owner's role has the owner's policies, and could switch the others off.
const ESCAPES_POLICIES: &str = "
    SELECT EXISTS (SELECT FROM pg_roles WHERE (rolsuper OR rolbypassrls) AND pg_has_role(oid, 'MEMBER'))
        OR pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'public.people'::regclass), 'MEMBER')";

pub(crate) fn options(url: &str) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.trim().parse()?;
    Ok(options.disable_statement_logging())
}

/// Waits for the database and this release's schema, since the chart starts everything at once.
pub(crate) async fn pool(url: &str) -> Result<PgPool> {
    let pool = PgPoolOptions::new().acquire_timeout(ACQUIRE_TIMEOUT).connect_lazy_with(options(url)?);
    let mut logged = String::new();
    while let Some(obstacle) = obstacle(&pool).await {
        if obstacle != logged {
            tracing::info!("waiting for the database: {obstacle}");
            logged = obstacle;
        }
        tokio::time::sleep(RETRY).await;
    }
    if sqlx::query_scalar(ESCAPES_POLICIES).fetch_one(&pool).await? {
        return Err(Error::Misconfigured(
            "this database role is not subject to row-level security; \
             connect as hangar_app, hangar_gateway, hangar_operator or hangar_retention"
                .into(),
        ));
    }
    Ok(pool)
}

async fn obstacle(pool: &PgPool) -> Option<String> {
    let needed = migrate::latest_version();
    match sqlx::query_scalar::<_, i64>("SELECT schema_version()").fetch_one(pool).await {
        Ok(found) if found >= needed => None,
        Ok(found) => Some(format!("its schema is at version {found}, and this release needs {needed}")),
        Err(error) => Some(error.to_string()),
    }
}
