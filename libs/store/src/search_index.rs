//! Builds the index that `schema/search.sql` uses.
//!
//! This takes minutes for a million messages, so it is not part of a migration, which would block every service for
//! that long. Until the index is ready, a search gives the same results more slowly.

use sqlx::{PgConnection, query_scalar, raw_sql};

use crate::Result;

const IS_READY: &str =
    "SELECT EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('message_search') AND indisvalid)";
/// The lock ends with the connection. Waiting for it could deadlock, since a build waits for every open statement.
const TAKE_TURN: &str = "SELECT pg_try_advisory_lock(hashtext('hangar search index'))";

/// Does nothing if the index is ready, or if another migration is building it.
pub async fn build_if_absent(connection: &mut PgConnection) -> Result<()> {
    let has_turn: bool = query_scalar(TAKE_TURN).fetch_one(&mut *connection).await?;
    if !has_turn || query_scalar(IS_READY).fetch_one(&mut *connection).await? {
        return Ok(());
    }
    tracing::info!("building the search index; the services need not wait for it");
    // A build that was interrupted leaves an index that is not valid.
    raw_sql("DROP INDEX CONCURRENTLY IF EXISTS message_search").execute(&mut *connection).await?;
    raw_sql("CREATE INDEX CONCURRENTLY message_search ON messages USING gin (search_keys(body))")
        .execute(connection)
        .await?;
    Ok(())
}
