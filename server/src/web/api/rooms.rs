//! Routes to create, read and change rooms, and to stream their events.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::response::sse::{Event, KeepAlive};
use hangar_domain::api::{Page, Paging, Reader, Room, RoomEvent, RoomFilter, RosterFilter};
use hangar_domain::ids::RoomId;
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::problem::{Body, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::limits::{name, normalise_name};
use crate::web::stream::{self, Resume, Update};
use crate::web::visible::InRoom;

const TYPING_TTL: Duration = Duration::from_secs(5);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRoom {
    /// The room's name, up to 200 characters.
    name: String,
    /// The name of a Repository. If it is set, a mention of an agent in the room starts a job on that repository.
    repository: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RoomChange {
    /// The room's new name, up to 200 characters. For a session's room, this is the session's title.
    name: Option<String>,
    /// True archives a private room, and false restores it.
    archived: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadMark {
    /// The `number` of the last message that the caller has read.
    number: i64,
}

/// List the caller's private rooms and the session rooms that they may read, newest first.
#[utoipa::path(get, path = "/api/rooms", operation_id = "list_rooms", params(RoomFilter, Paging),
    responses((status = 200, body = Page<Room>)))]
pub async fn list(
    SignedIn(person): SignedIn,
    Query(filter): Query<RoomFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Room>> {
    Ok(Json(person.rooms_matching(&filter, &paging).await??))
}

/// Create a private room, with the caller as its owner.
#[utoipa::path(post, path = "/api/rooms", operation_id = "create_room", request_body = NewRoom,
    responses((status = 201, body = Room)))]
pub async fn create(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(new): Body<NewRoom>,
) -> Result<(StatusCode, Json<Room>), Problem> {
    let repository = new.repository.as_deref().map(normalise_name).filter(|name| !name.is_empty());
    let name = name(&new.name)?;
    web.count_message(&person).await?;
    let id = person.create_room(&name, repository.as_deref()).await??;
    Ok((StatusCode::CREATED, Json(person.room(id).await?.ok_or_else(|| Problem::no_such("room"))?)))
}

/// Read a room.
#[utoipa::path(get, path = "/api/rooms/{id}", operation_id = "read_room", params(("id" = RoomId, Path)),
    responses((status = 200, body = Room)))]
pub async fn read(InRoom(_reader, room): InRoom) -> Json<Room> {
    Json(room)
}

/// Rename a room, or archive or restore a private one.
///
/// This is for a private room's owners. A session's room can be renamed by the session's owner, and by admins.
#[utoipa::path(patch, path = "/api/rooms/{id}", operation_id = "change_room", params(("id" = RoomId, Path)),
    request_body = RoomChange, responses((status = 200, body = Room)))]
pub async fn change(
    State(web): State<Web>,
    InRoom(person, room): InRoom,
    Body(change): Body<RoomChange>,
) -> Reply<Room> {
    let name = change.name.as_deref().map(name).transpose()?;
    web.count_message(&person).await?;
    person.change_room(room.id, name.as_deref(), change.archived).await??;
    person.room(room.id).await?.map(Json).ok_or_else(|| Problem::no_such("room"))
}

/// List up to 20 of the people who may read a room, and so can be mentioned in it.
#[utoipa::path(get, path = "/api/rooms/{id}/people", operation_id = "list_readers", params(("id" = RoomId, Path), RosterFilter),
    responses((status = 200, body = Page<Reader>)))]
pub async fn people(InRoom(person, room): InRoom, Query(filter): Query<RosterFilter>) -> Reply<Page<Reader>> {
    Ok(Json(Page { items: person.readers(room.id, &filter.q).await?, next: None }))
}

/// Stream a room's events as server-sent events. Send `Last-Event-ID` to resume.
///
/// The `message`, `changed` and `reactions` events carry a Message, `dispatch` a Dispatch, `console` a ConsoleEntry,
/// `setup` a Setup, `room` the Room and `presence` a Presence. The `ended` event means that the caller may no longer
/// read the room.
#[utoipa::path(get, path = "/api/rooms/{id}/events", params(("id" = RoomId, Path), Resume),
    responses((status = 200, body = String, content_type = "text/event-stream")))]
pub async fn events(
    State(web): State<Web>,
    InRoom(person, room): InRoom,
    headers: HeaderMap,
    Query(resume): Query<Resume>,
) -> Result<Response, Problem> {
    stream::open(web, person, room, (&headers, resume), KeepAlive::new(), |update| {
        let (kind, data) = match update {
            Update::Presence(presence) => ("presence", json!(presence)),
            Update::Event(event) => match event {
                RoomEvent::Message(message) => ("message", json!(message)),
                RoomEvent::Reactions(message) => ("reactions", json!(message)),
                RoomEvent::Changed(message) => ("changed", json!(message)),
                RoomEvent::Dispatch(dispatch) => ("dispatch", json!(dispatch)),
                RoomEvent::Console(entry) => ("console", json!(entry)),
                RoomEvent::Setup(setup) => ("setup", json!(setup)),
                RoomEvent::Room(room) => ("room", json!(room)),
            },
        };
        Ok(Event::default().event(kind).data(data.to_string()))
    })
}

/// Mark the room as read up to a message.
#[utoipa::path(post, path = "/api/rooms/{id}/read", params(("id" = RoomId, Path)), request_body = ReadMark,
    responses((status = 204)))]
pub async fn mark_read(
    InRoom(person, room): InRoom,
    Body(mark): Body<ReadMark>,
) -> Result<StatusCode, Problem> {
    person.mark_read(room.id, mark.number.max(0)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Show the caller as typing for five seconds.
#[utoipa::path(post, path = "/api/rooms/{id}/typing", params(("id" = RoomId, Path)), responses((status = 204)))]
pub async fn typing(InRoom(person, room): InRoom) -> Result<StatusCode, Problem> {
    person.be_typing(room.id, TYPING_TTL).await?;
    Ok(StatusCode::NO_CONTENT)
}
