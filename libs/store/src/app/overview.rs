//! What concerns a person now, for the sidebar and the home page.

use hangar_domain::agent::AgentKind;
use hangar_domain::api::Room;
use hangar_domain::ids::{DispatchId, MessageId, QuestionId, RoomId};
use hangar_domain::outcome::DispatchPhase;
use serde::Deserialize;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use crate::Result;

/// A summary of the rooms and recent turns that concern a person.
#[derive(Default, Deserialize)]
pub struct Overview {
    /// The rooms of up to 30 open sessions: the person's own first, then those that they follow, then the most active.
    pub sessions: Vec<Room>,
    pub private_rooms: Vec<Room>,
    /// The person's own turns that ended in the last ten minutes.
    pub ended: Vec<EndedTurn>,
    /// The turns that wait for an answer, in any room that the person may read.
    pub asking: Vec<AskingTurn>,
    /// The newest messages that mention the person and that they have not read.
    pub mentions: Vec<UnreadMention>,
}

#[derive(Deserialize)]
pub struct UnreadMention {
    pub id: MessageId,
    pub number: i64,
    /// The author's name, or else their address.
    pub author: String,
    pub room_id: RoomId,
    pub room_name: String,
}

#[derive(Deserialize)]
pub struct WaitingPlan {
    pub room_id: RoomId,
    pub room_name: String,
}

#[derive(Deserialize)]
pub struct AskingTurn {
    pub agent: AgentKind,
    pub question: QuestionId,
    /// The email address of the person who asked for the turn.
    pub person: Option<String>,
    pub is_own: bool,
    pub room_id: RoomId,
    pub room_name: String,
}

#[derive(Deserialize)]
pub struct EndedTurn {
    pub agent: AgentKind,
    pub id: DispatchId,
    pub phase: DispatchPhase,
    pub room_id: RoomId,
    pub room_name: String,
}

const OVERVIEW: &str = "SELECT jsonb_build_object(
    'sessions', ARRAY(SELECT to_jsonb(r) #- '{session,changes}' FROM api_rooms r WHERE id = ANY (ARRAY(
        SELECT r.id FROM sessions s JOIN rooms r ON r.session_id = s.id WHERE state = 'open' AND NOT job
        ORDER BY s.person_id IS DISTINCT FROM (SELECT current_person()), r.id NOT IN (SELECT room_id FROM room_followers),
          active_at DESC LIMIT 30)) ORDER BY position DESC),
    'private_rooms', ARRAY(SELECT r FROM api_rooms r WHERE id = ANY (ARRAY(
        SELECT id FROM rooms WHERE id = ANY (ARRAY(SELECT current_private_rooms())) AND archived_at IS NULL
        ORDER BY active_at DESC LIMIT 200)) ORDER BY lower(name)),
    'asking', ARRAY(SELECT jsonb_build_object('question', question->'id', 'room_id', r.id, 'room_name', name,
          'agent', agent_or_usual(s.agent, '{}'), 'person', (SELECT email FROM people WHERE id = d.person_id),
          'is_own', d.person_id IS NOT DISTINCT FROM (SELECT current_person()))
        FROM dispatches d JOIN sessions s ON s.id = d.session_id JOIN rooms r ON r.session_id = s.id OR r.id = s.private_room
        WHERE question IS NOT NULL ORDER BY d.person_id IS DISTINCT FROM (SELECT current_person()), d.position LIMIT 30),
    'mentions', ARRAY(SELECT jsonb_build_object('id', m.id, 'number', m.number, 'room_id', r.id, 'room_name', r.name,
          'author', (SELECT coalesce(full_name, email) FROM people WHERE id = m.author_id))
        FROM mentions own JOIN messages m ON m.id = own.message_id JOIN rooms r ON r.id = own.room_id
          LEFT JOIN read_marks mark ON mark.room_id = r.id
        WHERE own.person_id = (SELECT current_person()) AND own.number > coalesce(mark.number, 0) AND archived_at IS NULL
        ORDER BY m.position DESC LIMIT 30),
    'ended', ARRAY(SELECT jsonb_build_object('id', d.id, 'phase', phase, 'room_id', r.id, 'room_name', name,
          'agent', agent_or_usual(s.agent, (SELECT agents FROM repositories WHERE repositories.name = s.repository)))
        FROM dispatches d JOIN sessions s ON s.id = d.session_id JOIN rooms r ON r.session_id = s.id OR r.id = s.private_room
        WHERE d.person_id = (SELECT current_person()) AND finished_at > now() - interval '10 minutes'))";

const WAITING_PLANS: &str = "
    SELECT jsonb_build_object('room_id', r.id, 'room_name', r.name)
    FROM sessions s JOIN rooms r ON r.session_id = s.id,
      LATERAL (SELECT * FROM dispatches WHERE session_id = s.id ORDER BY position DESC LIMIT 1) last
    WHERE s.state = 'open' AND last.phase = 'Succeeded' AND last.options @> '{\"plan\": true}'
      AND last.person_id = (SELECT current_person())
    ORDER BY last.position DESC LIMIT 30";

impl Person {
    pub async fn overview(&self) -> Result<Overview> {
        Ok(self.call(query_scalar::<_, Json<_>>(OVERVIEW)).await?.0)
    }

    /// Lists the sessions whose last turn made a plan that this person asked for.
    pub async fn waiting_plans(&self) -> Result<Vec<WaitingPlan>> {
        self.read(query_scalar(WAITING_PLANS)).await
    }
}
