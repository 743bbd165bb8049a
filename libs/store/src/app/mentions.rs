//! Mentions of people.

use hangar_domain::api::Reader;
use hangar_domain::ids::{MessageId, RoomId};
use sqlx::query_scalar;

use super::Person;
use super::paging::normalize_filter;
use crate::Result;

impl Person {
    /// Lists up to 20 people who may read the room, and whose address or name contains `part`.
    pub async fn readers(&self, room: RoomId, part: &str) -> Result<Vec<Reader>> {
        let query = query_scalar("SELECT app_room_people($1, $2)").bind(room.0);
        self.read(query.bind(normalize_filter(part).unwrap_or_default())).await
    }

    /// Sets whom one of the person's own messages mentions.
    pub async fn note_mentions(&self, message: MessageId, handles: &[String]) -> Result<()> {
        self.call(query_scalar("SELECT app_note_mentions($1, $2)").bind(message.0).bind(handles)).await
    }
}
