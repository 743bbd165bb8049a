//! The ways in which a call to the database fails, and which of them are worth another try.

use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgDatabaseError, PgSeverity};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("migration: {0}")]
    Migration(#[from] MigrateError),
    #[error("{0}")]
    Misconfigured(String),
}

const LOCK_NOT_AVAILABLE: &str = "55P03";
const DEADLOCK_DETECTED: &str = "40P01";

/// The SQLSTATE codes, or their classes, that describe the state of Postgres and not a mistake in a statement.
const TRANSIENT_CODES: [&str; 12] = [
    "08",    // The connection failed.
    "25006", // The server is read-only, as during a failover.
    "25P03", // A transaction was idle for too long.
    "25P04", // A transaction took too long.
    "28",    // The login was refused, as while a password is rotated.
    "3D000", // The database does not exist, as during a restore.
    "40",    // The transaction lost to another.
    "53",    // The server is out of disk, memory or connections.
    "55000", // The database accepts no connections at present.
    "57",    // The server is starting or stopping, or an administrator cancelled the statement.
    "58",    // The server could not read or write a file.
    LOCK_NOT_AVAILABLE,
];

impl Error {
    /// True if the database is unreachable or busy, so that the same call may work later. Any other error is a bug
    /// in Hangar's SQL, or in how it decodes a result.
    pub fn is_transient(&self) -> bool {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
        match self.driver_error() {
            Some(Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed) => true,
            // Postgres and its proxies use this severity when they refuse or end a connection.
            Some(Database(error))
                if error
                    .try_downcast_ref::<PgDatabaseError>()
                    .is_some_and(|error| error.severity() == PgSeverity::Fatal) =>
            {
                true
            }
            Some(Database(error)) => {
                error.code().is_some_and(|code| TRANSIENT_CODES.iter().any(|known| code.starts_with(known)))
            }
            _ => false,
        }
    }

    pub(crate) fn is_lock_conflict(&self) -> bool {
        let code = self.driver_error().and_then(|error| error.as_database_error()?.code());
        matches!(code.as_deref(), Some(LOCK_NOT_AVAILABLE | DEADLOCK_DETECTED))
    }

    fn driver_error(&self) -> Option<&sqlx::Error> {
        match self {
            Self::Database(error)
            | Self::Migration(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
                Some(error)
            }
            Self::Migration(_) | Self::Misconfigured(_) => None,
        }
    }
}
