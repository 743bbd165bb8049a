//! Hangar's database: its migrations, and typed queries grouped by the role that makes them. The rules themselves are
//! the SQL functions in `libs/store/schema`.

pub mod app;
pub mod checkups;
mod connect;
mod error;
pub mod gateway;
mod group_commit;
pub mod hints;
pub mod migrate;
pub mod operator;
pub mod retention;
pub mod schema;
mod search_index;

pub use connect::DEFAULT_CONNECTIONS;
pub use error::Error;
use hangar_domain::outcome::Cause;
use serde::Serialize;
use serde_json::Value;
use sqlx::types::Json;

pub type Result<T> = std::result::Result<T, Error>;

/// The database's answer to a request: what was asked for, or why not.
pub type Decision<T> = std::result::Result<T, Cause>;

/// Reads the result of an SQL function that returns the cause of a refusal, or null on success.
fn into_decision(refusal: Option<Json<Cause>>) -> Decision<()> {
    refusal.map_or(Ok(()), |cause| Err(cause.0))
}

/// Converts a value to JSON without NUL characters, which Postgres rejects and a tool's output may hold.
fn storable(value: &impl Serialize) -> Value {
    fn replace_nul(value: &mut Value) {
        match value {
            Value::String(text) if text.contains('\0') => *text = text.replace('\0', "\u{fffd}"),
            Value::Array(items) => items.iter_mut().for_each(replace_nul),
            Value::Object(fields) => fields.values_mut().for_each(replace_nul),
            _ => {}
        }
    }
    let mut value = serde_json::json!(value);
    replace_nul(&mut value);
    value
}
