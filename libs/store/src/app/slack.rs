//! Requests from Slack, and a person's choice of direct messages.

use hangar_domain::api::Notifications;
use hangar_domain::slack::Incoming;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{AppStore, Person};
use crate::{Result, storable};

impl AppStore {
    /// Queues a request for the gateway, unless one with its key has been seen.
    pub async fn note_slack_request(&self, incoming: &Incoming, dispatches_per_minute: u32) -> Result<()> {
        let query = query("SELECT app_note_slack_request($1, $2, $3, $4, $5)").bind(&incoming.key);
        let query = query.bind(&incoming.channel).bind(&incoming.thread).bind(storable(&incoming.request));
        query.bind(i64::from(dispatches_per_minute)).execute(&self.pool).await?;
        Ok(())
    }
}

impl Person {
    pub async fn notifications(&self) -> Result<Notifications> {
        Ok(self.call(query_scalar::<_, Json<_>>("SELECT app_notifications()")).await?.0)
    }

    pub async fn choose_notifications(&self, wanted: &Notifications) -> Result<()> {
        self.call(query_scalar("SELECT app_choose_notifications($1)").bind(storable(wanted))).await
    }
}
