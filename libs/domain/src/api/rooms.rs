//! Rooms, what is said in them, and their events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ConsoleEntry, Dispatch, Session, Setup};
use crate::ids::{DispatchId, MessageId, RoomId};
use crate::outcome::DispatchPhase;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Room {
    pub id: RoomId,
    pub name: String,
    /// Null for a private room.
    pub session: Option<Session>,
    /// The Repository that a private room is tied to.
    pub repository: Option<String>,
    /// The reader's, in a private room.
    pub role: Option<RoomRole>,
    /// The number of the last message that the reader has seen.
    pub read_to: i64,
    /// Counted up to 100.
    pub unread: u32,
    /// Pass it as Last-Event-ID to get all that happens from now on.
    pub last_event: i64,
    pub active_at: Timestamp,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoomRole {
    Owner,
    #[default]
    Member,
}

impl RoomRole {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Member => "member",
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub email: String,
    pub role: RoomRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuthorKind {
    User,
    Agent,
    /// Hangar itself.
    System,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub id: MessageId,
    pub room_id: RoomId,
    pub room_name: String,
    /// It rises within a room, with gaps. It is also the id of the message's event.
    pub number: i64,
    pub author_kind: AuthorKind,
    /// Null unless a person wrote it.
    pub author: Option<String>,
    /// Markdown, but plain text if Hangar wrote it.
    pub body: String,
    /// The dispatch that it asked for, or tells of.
    pub dispatch_id: Option<DispatchId>,
    pub dispatch_phase: Option<DispatchPhase>,
    pub reactions: Vec<Reaction>,
    pub created_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reaction {
    pub emoji: String,
    pub people: Vec<String>,
}

/// Each list holds the first 100 addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Presence {
    pub present: Vec<String>,
    pub typing: Vec<String>,
}

/// What changed in a room, as it is when it is read.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RoomEvent {
    Message(Message),
    Reactions(Message),
    Dispatch(Dispatch),
    Console(ConsoleEntry),
    Setup(Setup),
    Room(Room),
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Words, or their beginnings. A message must have them all.
    #[serde(default)]
    pub q: String,
    pub room: Option<RoomId>,
}

impl Room {
    pub fn is_of_job(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.job)
    }
}
