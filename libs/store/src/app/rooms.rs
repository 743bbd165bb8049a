//! Rooms and their members.

use hangar_domain::api::{Member, Page, Paging, Room, RoomRole};
use hangar_domain::email::Email;
use hangar_domain::ids::{DispatchId, QuestionId, RoomId};
use hangar_domain::outcome::DispatchPhase;
use serde::Deserialize;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::paging::{Order, Select};
use crate::{Decision, Result, into_decision};

/// A summary of the rooms and recent turns that concern a person.
#[derive(Default, Deserialize)]
pub struct Overview {
    /// The rooms of the open sessions that were most recently active.
    pub sessions: Vec<Room>,
    pub private_rooms: Vec<Room>,
    /// The person's own turns that ended in the last ten minutes.
    pub ended: Vec<EndedTurn>,
    /// The turns that wait for an answer, in any room that the person may read.
    pub asking: Vec<AskingTurn>,
}

#[derive(Deserialize)]
pub struct AskingTurn {
    pub question: QuestionId,
    /// The email address of the person who asked for the turn.
    pub person: Option<String>,
    pub is_own: bool,
    pub room_id: RoomId,
    pub room_name: String,
}

#[derive(Deserialize)]
pub struct EndedTurn {
    pub id: DispatchId,
    pub phase: DispatchPhase,
    pub room_id: RoomId,
    pub room_name: String,
}

const OVERVIEW: &str = "SELECT jsonb_build_object(
    'sessions', ARRAY(SELECT to_jsonb(r) #- '{session,changes}' FROM api_rooms r WHERE id = ANY (ARRAY(
        SELECT r.id FROM sessions s JOIN rooms r ON r.session_id = s.id WHERE state = 'open' AND NOT job
        ORDER BY active_at DESC LIMIT 30)) ORDER BY position DESC),
    'private_rooms', ARRAY(SELECT r FROM api_rooms r WHERE id = ANY (ARRAY(
        SELECT id FROM rooms WHERE id = ANY (ARRAY(SELECT current_private_rooms()))
        ORDER BY active_at DESC LIMIT 200)) ORDER BY lower(name)),
    'asking', ARRAY(SELECT jsonb_build_object('question', question->'id', 'room_id', r.id, 'room_name', name,
          'person', (SELECT email FROM people WHERE id = d.person_id),
          'is_own', d.person_id IS NOT DISTINCT FROM (SELECT current_person()))
        FROM dispatches d JOIN sessions s ON s.id = d.session_id JOIN rooms r ON r.session_id = s.id OR r.id = s.private_room
        WHERE question IS NOT NULL ORDER BY d.person_id IS DISTINCT FROM (SELECT current_person()), d.position LIMIT 30),
    'ended', ARRAY(SELECT jsonb_build_object('id', d.id, 'phase', phase, 'room_id', r.id, 'room_name', name)
        FROM dispatches d JOIN sessions s ON s.id = d.session_id JOIN rooms r ON r.session_id = s.id OR r.id = s.private_room
        WHERE d.person_id = (SELECT current_person()) AND finished_at > now() - interval '10 minutes'))";

impl Person {
    pub async fn overview(&self) -> Result<Overview> {
        Ok(self.call(query_scalar::<_, Json<_>>(OVERVIEW)).await?.0)
    }

    pub async fn rooms(&self, paging: &Paging) -> Result<Decision<Page<Room>>> {
        self.page(
            Select::from("api_rooms").and("of_job = ?", Some(false)),
            Order::Descending("position"),
            paging,
        )
        .await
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
