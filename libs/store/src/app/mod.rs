//! The server's queries, which run as the database role `hangar_app`.

mod companion;
mod jobs;
mod live;
mod local_companions;
mod messages;
mod paging;
mod person;
mod records;
mod rooms;
mod roster;
mod sessions;

pub use jobs::TaskState;
pub use live::News;
pub use person::{Person, Proof};
pub use rooms::Overview;
pub use sessions::SessionRequest;
use sqlx::PgPool;

use crate::hints::{self, Hint};
use crate::{Result, connect};

#[derive(Clone)]
pub struct AppStore {
    pool: PgPool,
}

impl AppStore {
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self { pool: connect::pool(url).await? })
    }

    /// Listens forever for the notifications that wake companions' long polls and rooms' event streams.
    pub async fn follow(&self, on_hint: impl Fn(Hint<'_>)) -> ! {
        hints::follow(&self.pool, &[hints::WORK, hints::STREAMS], on_hint).await
    }
}
