//! Migrations, and typed queries grouped by database role. The rules themselves are SQL functions.

pub mod app;
mod connect;
pub mod gateway;
pub mod hints;
pub mod migrate;
pub mod operator;
pub mod retention;

use hangar_domain::outcome::Cause;
use serde::Serialize;
use serde_json::Value;
use sqlx::types::Json;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("migration: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("{0}")]
    Misconfigured(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The database's answer to a request: what was asked for, or why not.
pub type Decision<T> = std::result::Result<T, Cause>;

/// Reads a function's result, where null means that nothing stood in the way.
fn unless(refusal: Option<Json<Cause>>) -> Decision<()> {
    refusal.map_or(Ok(()), |cause| Err(cause.0))
}

/// Postgres rejects NUL in text and jsonb, and a tool's output may hold it.
fn storable(value: &impl Serialize) -> Value {
    fn mend(value: &mut Value) {
        match value {
            Value::String(text) if text.contains('\0') => *text = text.replace('\0', "\u{fffd}"),
            Value::Array(items) => items.iter_mut().for_each(mend),
            Value::Object(fields) => fields.values_mut().for_each(mend),
            _ => {}
        }
    }
    let mut value = serde_json::json!(value);
    mend(&mut value);
    value
}
