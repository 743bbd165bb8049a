//! The queries behind a room's event stream: new events, and who is present or typing.

use std::time::Duration;

use hangar_domain::api::{Presence, RoomEvent};
use hangar_domain::ids::{RoomId, StreamId};
use hangar_domain::skippable::Skippable;
use serde::{Deserialize, Deserializer};
use sqlx::query_scalar;

use super::Person;
use crate::Result;

/// One batch of a room's events, and who is in the room.
#[derive(Deserialize)]
pub struct News {
    /// Each event with its number. The event is `None` if retention has deleted what it was about, or if it is
    /// of a kind that this build does not know.
    #[serde(deserialize_with = "skip_unknown_kinds")]
    pub events: Vec<(i64, Option<RoomEvent>)>,
    /// True if there are more events after this batch.
    pub more: bool,
    pub presence: Presence,
    /// The indexes into `others`, in ascending order, of the people who would have read exactly the same batch.
    pub also_for: Vec<usize>,
}

fn skip_unknown_kinds<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Vec<(i64, Option<RoomEvent>)>, D::Error> {
    let events = Vec::<(i64, Option<Skippable<RoomEvent>>)>::deserialize(deserializer)?;
    Ok(events.into_iter().map(|(number, event)| (number, event.and_then(|event| event.0))).collect())
}

/// Reads one batch as [`News`]. A `room` event holds the reader's own role and unread count, so a batch that has one is
/// never shared with other readers.
const NEWS: &str = "
    WITH here AS (SELECT DISTINCT email, full_name, typing FROM presence JOIN people p ON p.id = person_id
                  WHERE room_id = $1 AND until > now())
    SELECT jsonb_build_object(
      'events', ARRAY(SELECT jsonb_build_array(number, event) FROM api_room_events
                      WHERE room_id = $1 AND number > $2 ORDER BY number LIMIT 32),
      'more', EXISTS (SELECT FROM room_events WHERE room_id = $1 AND number > $2 OFFSET 32),
      'presence', jsonb_build_object(
        'present', ARRAY(SELECT email FROM here WHERE NOT typing ORDER BY email LIMIT 100),
        'typing', ARRAY(SELECT email FROM here WHERE typing ORDER BY email LIMIT 100),
        'names', (SELECT coalesce(jsonb_object_agg(email, full_name), '{}')
                  FROM (SELECT * FROM here WHERE full_name IS NOT NULL ORDER BY NOT typing, email LIMIT 200) named)),
      'also_for', CASE WHEN cardinality($5) = 0 OR 'room' IN (
          SELECT kind FROM room_events WHERE room_id = $1 AND number > $2 ORDER BY number LIMIT 32)
        THEN '{}' ELSE app_same_view($1, $5, $6) END)
    FROM rooms WHERE id = $1 AND app_authenticate($3, $4) IS NOT NULL";

impl Person {
    /// Reads the room's events numbered above `after`, and finds which of `others` can share the result. Returns `None`
    /// if the person's token has expired or been revoked, or if they may no longer read the room.
    pub async fn news(&self, room: RoomId, after: i64, others: &[&Self]) -> Result<Option<News>> {
        let (tokens, personal): (Vec<&[u8]>, Vec<bool>) =
            others.iter().map(|other| (other.proof.token.as_bytes(), other.proof.personal)).unzip();
        let query = query_scalar(NEWS).bind(room.0).bind(after);
        let query = query.bind(self.proof.token.as_bytes()).bind(self.proof.personal);
        Ok(self.read(query.bind(tokens).bind(personal)).await?.pop())
    }

    /// Marks the person as present in the room for the time `lasting`. Returns false if there is no such room.
    pub async fn be_present(&self, room: RoomId, stream: StreamId, lasting: Duration) -> Result<bool> {
        let upsert = query_scalar(
            "INSERT INTO presence (room_id, person_id, stream_id, until)
             SELECT id, current_person(), $2, now() + $3 * interval '1 second' FROM rooms WHERE id = $1
             ON CONFLICT (room_id, person_id, stream_id) DO UPDATE SET until = excluded.until RETURNING true",
        );
        self.write(upsert.bind(room.0).bind(stream.0).bind(lasting.as_secs_f64())).await
    }

    /// Marks the person as typing, which is stored as a presence row with the nil stream id.
    pub async fn be_typing(&self, room: RoomId, lasting: Duration) -> Result<bool> {
        self.be_present(room, StreamId(uuid::Uuid::nil()), lasting).await
    }

    /// Removes the presence row of an event stream that has closed.
    pub async fn be_gone(&self, room: RoomId, stream: StreamId) -> Result<()> {
        let delete =
            query_scalar("DELETE FROM presence WHERE room_id = $1 AND stream_id = $2 RETURNING true");
        self.write(delete.bind(room.0).bind(stream.0)).await.map(drop)
    }
}
