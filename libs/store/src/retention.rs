//! The retention sweep, as `hangar_retention`.

use std::collections::BTreeMap;

use sqlx::query_scalar;
use sqlx::types::Json;

use crate::{Result, connect};

/// Removes messages and console events older than these numbers of days, where zero keeps them for ever. Returns
/// how many rows of each kind it removed.
pub async fn sweep(url: &str, message_days: u16, console_days: u16) -> Result<BTreeMap<String, u64>> {
    let pool = connect::pool(url, 1).await?;
    let mut total = BTreeMap::new();
    loop {
        let query = query_scalar("SELECT retention_sweep($1, $2)");
        let Json(batch): Json<BTreeMap<String, u64>> =
            query.bind(i64::from(message_days)).bind(i64::from(console_days)).fetch_one(&pool).await?;
        if batch.values().all(|count| *count == 0) {
            return Ok(total);
        }
        for (kind, count) in batch {
            *total.entry(kind).or_default() += count;
        }
    }
}
