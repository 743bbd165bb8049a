//! The server's queries, as `hangar_app`.

mod companion;
mod lists;
mod person;

pub use person::{Person, SessionRequest};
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

    pub async fn follow(&self, on_hint: impl Fn(Hint<'_>)) -> ! {
        hints::follow(&self.pool, &[hints::WORK], on_hint).await
    }
}
