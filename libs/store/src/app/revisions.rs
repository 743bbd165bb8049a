//! Editing and removing messages.

use hangar_domain::ids::MessageId;
use hangar_domain::revision::Forms;
use sqlx::query_scalar;

use super::Person;
use crate::{Decision, Result, into_decision, storable};

impl Person {
    /// It is refused with `MessageChanged` unless `stale` has the message's present text.
    pub async fn edit_message(
        &self,
        message: MessageId,
        stale: &Forms,
        fresh: &Forms,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_edit_message($1, $2, $3)").bind(message.0);
        Ok(into_decision(self.call(query.bind(storable(stale)).bind(storable(fresh))).await?))
    }

    /// It is refused with `MessageChanged` unless `stale` has the message's present text.
    pub async fn remove_message(&self, message: MessageId, stale: &Forms) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_remove_message($1, $2)").bind(message.0);
        Ok(into_decision(self.call(query.bind(storable(stale))).await?))
    }
}
