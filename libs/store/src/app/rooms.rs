//! Rooms and their members.

use hangar_domain::api::{Member, Page, Paging, Room, RoomFilter, RoomKind, RoomRole};
use hangar_domain::email::Email;
use hangar_domain::ids::RoomId;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::paging::{Order, Select, normalize_filter};
use crate::{Decision, Result, into_decision};

const HAS_TEXT: &str = "strpos(folded(concat_ws(' ', name, repository, (
    SELECT concat_ws(' ', s.repository, branch, email, full_name) FROM sessions s LEFT JOIN people p ON p.id = person_id
    WHERE s.id = session_id))), folded(?)) > 0";

fn condition_for(kind: RoomKind) -> &'static str {
    match kind {
        RoomKind::Current => "archived_at IS NULL",
        RoomKind::Mine => {
            "session_id IN (SELECT id FROM sessions WHERE person_id = (SELECT current_person()))"
        }
        RoomKind::Open => "session_id IN (SELECT id FROM sessions WHERE state = 'open')",
        RoomKind::Closed => "session_id IN (SELECT id FROM sessions WHERE state = 'closed')",
        RoomKind::Private => "session_id IS NULL AND archived_at IS NULL",
        RoomKind::Archived => "archived_at IS NOT NULL",
    }
}

impl Person {
    pub async fn rooms(&self, paging: &Paging) -> Result<Decision<Page<Room>>> {
        self.rooms_matching(&RoomFilter::default(), paging).await
    }

    /// Lists rooms, newest first, apart from those of jobs.
    pub async fn rooms_matching(&self, filter: &RoomFilter, paging: &Paging) -> Result<Decision<Page<Room>>> {
        let select = Select::from("api_rooms")
            .only("NOT of_job")
            .only(filter.show.map_or("true", condition_for))
            .and(HAS_TEXT, normalize_filter(&filter.q));
        self.page(select, Order::Descending("position"), paging).await
    }

    /// Renames a room, or archives or restores a private one. `None` leaves that part as it is.
    pub async fn change_room(
        &self,
        room: RoomId,
        name: Option<&str>,
        archived: Option<bool>,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_change_room($1, $2, $3)").bind(room.0).bind(name).bind(archived);
        Ok(into_decision(self.call(query).await?))
    }

    pub async fn member(&self, room: RoomId, email: &Email) -> Result<Option<Member>> {
        let query = query_scalar("SELECT to_jsonb(m) FROM api_members m WHERE room_id = $1 AND email = $2");
        Ok(self.read(query.bind(room.0).bind(email.as_str())).await?.pop())
    }

    pub async fn room(&self, room: RoomId) -> Result<Option<Room>> {
        Ok(self
            .read(query_scalar("SELECT to_jsonb(r) FROM api_rooms r WHERE id = $1").bind(room.0))
            .await?
            .pop())
    }

    pub async fn create_room(&self, name: &str, repository: Option<&str>) -> Result<Decision<RoomId>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_create_room($1, $2)").bind(name).bind(repository);
        Ok(self.call(query).await?.0)
    }

    pub async fn members(&self, room: RoomId, paging: &Paging) -> Result<Decision<Page<Member>>> {
        self.page(Select::from("api_members").and("room_id = ?", Some(room.0)), Order::Text("email"), paging)
            .await
    }

    /// Adds a member or changes their role. A `role` of `None` removes them from the room.
    pub async fn set_member(
        &self,
        room: RoomId,
        email: &Email,
        role: Option<RoomRole>,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_set_member($1, $2, $3)").bind(room.0).bind(email.as_str());
        Ok(into_decision(self.call(query.bind(role.map(RoomRole::as_str))).await?))
    }

    /// Moves the person's read marker to the event `number`, but never backwards or past the room's last event. Returns
    /// false if there is no such room.
    pub async fn mark_read(&self, room: RoomId, number: i64) -> Result<bool> {
        let upsert = query_scalar(
            "INSERT INTO read_marks AS m (room_id, person_id, number)
             SELECT id, current_person(), least($2, last_event) FROM rooms WHERE id = $1
             ON CONFLICT (person_id, room_id) DO UPDATE SET number = greatest(m.number, excluded.number)
             RETURNING true",
        );
        self.write(upsert.bind(room.0).bind(number)).await
    }
}
