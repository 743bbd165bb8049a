//! Rooms, their messages and their events.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::VariantNames;
use utoipa::{IntoParams, ToSchema};

use super::{ConsoleEntry, Dispatch, Session, Setup};
use crate::agent::AgentKind;
use crate::attachment::Attachment;
use crate::companion::ConsoleEvent;
use crate::ids::{DispatchId, MessageId, RoomId};
use crate::outcome::DispatchPhase;
use crate::skippable::Extensible;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Room {
    pub id: RoomId,
    pub name: String,
    /// The session that the room belongs to. Null for a private room.
    pub session: Option<Session>,
    /// The Repository that a private room is tied to.
    pub repository: Option<String>,
    /// The agents that a message here can ask. The first is the one that `@agent` asks.
    #[serde(default)]
    pub agents: Vec<AgentKind>,
    /// The caller's role in a private room.
    pub role: Option<RoomRole>,
    /// The number of the last message that the caller has read.
    pub read_to: i64,
    /// How many messages the caller has not read. The count stops at 100.
    pub unread: u32,
    /// How many of the unread messages mention the caller.
    pub unread_mentions: u32,
    /// True for a private room, the caller's own session, and a room in which they have written or been mentioned. The
    /// pages count unread messages only in such rooms.
    pub following: bool,
    /// When an owner archived this private room. It then takes no messages.
    pub archived_at: Option<Timestamp>,
    /// The number of the room's latest event. Pass it as `Last-Event-ID` to stream every later event.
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
    /// The person's name, if the identity provider gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub role: RoomRole,
}

/// Someone who may read a room, and so can be mentioned in it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reader {
    pub email: String,
    pub name: Option<String>,
    /// What to write after `@` to mention them. The whole address always works too.
    pub handle: String,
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
    /// The message's position in its room. Numbers increase, with gaps. This is also the id of the message's event in
    /// the room's event stream.
    pub number: i64,
    pub author_kind: AuthorKind,
    /// The author's email address. Null unless a person wrote the message.
    pub author: Option<String>,
    /// The author's name, if the identity provider gave one.
    pub author_name: Option<String>,
    /// For a request that came from a pull request, who or what made it there.
    pub asked_by: Option<String>,
    /// The message's text. It is Markdown, except that system messages are plain text. It is empty once removed.
    pub body: String,
    /// The dispatch that this message requested or reports on.
    pub dispatch_id: Option<DispatchId>,
    pub dispatch_phase: Option<DispatchPhase>,
    /// The agent of that dispatch, or else of the room's session. For an agent's message, this is who wrote it.
    pub agent: Option<AgentKind>,
    pub reactions: Vec<Reaction>,
    pub attachments: Vec<Attachment>,
    /// For a message to a running turn, whether the agent has read it. Null for any other message.
    pub delivery: Option<Delivery>,
    /// The email addresses of the people whom the message mentions.
    pub mentions: Vec<String>,
    pub created_at: Timestamp,
    pub edited_at: Option<Timestamp>,
    pub removed_at: Option<Timestamp>,
    /// The email address of the person who removed the message.
    pub removed_by: Option<String>,
    /// True if the agent had been given text that was then edited or removed. That text may remain in the agent's
    /// conversation, its console and its work.
    pub seen_by_agent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    /// The agent gets it at its next step.
    Sent,
    Read,
    /// The turn ended first, so the message became the turn in `dispatch_id`.
    Requeued,
    /// The job or the session ended first.
    Missed,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reaction {
    pub emoji: String,
    pub people: Vec<String>,
}

/// Who has the room open, and who is typing. Each list has at most the first 100 email addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Presence {
    pub present: Vec<String>,
    pub typing: Vec<String>,
    /// The names of those people, by their addresses, as far as the identity provider gave them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<String, String>,
}

/// A change in a room. It carries the state of the changed object when the event is read, not when it happened.
#[derive(Debug, Deserialize, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RoomEvent {
    Message(Message),
    Reactions(Message),
    /// A message was edited or removed, or its delivery, mentions or attachments have changed.
    Changed(Message),
    Dispatch(Dispatch),
    Console(ConsoleEntry),
    Setup(Setup),
    Room(Room),
}

impl Extensible for RoomEvent {
    fn is_unknown_kind(json: &serde_json::Value) -> bool {
        let kind = json.as_object().and_then(|fields| fields.keys().next());
        kind.is_some_and(|kind| !Self::VARIANTS.contains(&kind.as_str()))
            || ConsoleEvent::is_unknown_kind(&json["console"]["event"])
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// The terms to search for. A message matches if it contains each of them, whatever the letter case and accents.
    /// Double quotes make several words one term.
    #[serde(default)]
    pub q: String,
    pub room: Option<RoomId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoomKind {
    /// Every room that is not archived.
    Current,
    /// The rooms of the caller's own sessions.
    Mine,
    Open,
    Closed,
    /// The private rooms that are not archived.
    Private,
    Archived,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RoomFilter {
    /// Lists only the rooms that have this text in their name, repository, branch, or their session's owner.
    #[serde(default)]
    pub q: String,
    /// Lists only one kind of room.
    #[param(inline)]
    pub show: Option<RoomKind>,
}

impl Room {
    pub fn is_of_job(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.job)
    }
}
