//! The server's queries, which run as the database role `hangar_app`.

mod attachments;
mod companion;
mod diffs;
mod filters;
mod inbox;
mod jobs;
mod live;
mod local_companions;
mod mentions;
mod messages;
mod overview;
mod paging;
mod person;
mod previews;
mod pull_requests;
mod records;
mod repositories;
mod revisions;
mod rooms;
mod roster;
mod schedules;
mod sessions;
mod slack;
mod terminal;

pub use attachments::Chunk;
pub use filters::Suggestions;
pub use jobs::TaskState;
pub use live::News;
pub use overview::{Overview, WaitingPlan};
pub use person::{Person, Proof};
pub use previews::Preview;
pub use schedules::ScheduleSettings;
pub use sessions::SessionRequest;
use sqlx::PgPool;

use crate::group_commit::GroupCommit;
use crate::hints::{self, Hint};
use crate::{Result, connect};

#[derive(Clone)]
pub struct AppStore {
    pub(crate) pool: PgPool,
    console_commits: GroupCommit,
}

impl AppStore {
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, connect::DEFAULT_CONNECTIONS).await
    }

    /// Opens a pool of at most this many connections. Listening for notifications takes one more.
    pub async fn connect_with(url: &str, connections: u32) -> Result<Self> {
        let pool = connect::pool(url, connections).await?;
        Ok(Self {
            console_commits: GroupCommit::start(&pool, "SELECT companion_add_batches($1::jsonb)"),
            pool,
        })
    }

    /// Listens forever for the notifications that wake companions' long polls and rooms' event streams.
    pub async fn follow(&self, on_hint: impl Fn(Hint<'_>)) -> ! {
        hints::follow(&self.pool, &[hints::WORK, hints::STREAMS], on_hint).await
    }
}
