//! Routes to post, list and search messages, and to react to them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::agent::Mention;
use hangar_domain::api::{Message, Page, Paging, Room, Search};
use hangar_domain::brief::{Brief, MAX_PROMPT_BYTES, clean};
use hangar_domain::ids::{AttachmentId, MessageId, RoomId};
use hangar_domain::markdown::mention_in_message;
use hangar_domain::mentions::mentioned_handles;
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::reason::Reason;
use hangar_domain::text::is_emoji;
use hangar_store::app::Person;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::compute;
use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::visible::InRoom;

const REQUEST_TRIES: u8 = 3;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    /// The message's text, in Markdown, up to 128 KiB.
    body: String,
    /// A random UUID that makes the request safe to retry. A message with this id is posted, and acted on, only once.
    id: Option<MessageId>,
    /// The ids of up to 10 uploaded files.
    #[serde(default)]
    attachments: Vec<AttachmentId>,
    /// For a request: lets the agent ask questions. The default is true.
    interactive: Option<bool>,
    /// For a request: has the turn end in a plan, and change nothing. The default is true only if the session's last
    /// turn ended in a plan, so that a reply revises it.
    plan: Option<bool>,
    /// The model, as a name or an alias such as `opus`. The SandboxClass's `allowModels` must allow it.
    model: Option<String>,
    /// How hard the model thinks: `low`, `medium`, `high`, `xhigh` or `max`.
    effort: Option<String>,
}

/// List a room's messages, newest first.
#[utoipa::path(get, path = "/api/rooms/{id}/messages", operation_id = "list_messages",
    params(("id" = RoomId, Path), Paging), responses((status = 200, body = Page<Message>)))]
pub async fn list(InRoom(person, room): InRoom, Query(paging): Query<Paging>) -> Reply<Page<Message>> {
    Ok(Json(person.messages(room.id, &paging).await??))
}

/// Post a message.
///
/// A mention of `@claude`, `@codex` or `@agent` queues a turn in a session's room, or starts a job in a private room that
/// has a repository. The response has the id of that turn or job in `dispatch_id`.
#[utoipa::path(post, path = "/api/rooms/{id}/messages", operation_id = "post_message", params(("id" = RoomId, Path)),
    request_body = NewMessage, responses((status = 201, body = Message)))]
pub async fn post(
    State(web): State<Web>,
    InRoom(person, room): InRoom,
    Body(new): Body<NewMessage>,
) -> Result<(StatusCode, Json<Message>), Problem> {
    check_length(&new.body)?;
    web.count_message(&person).await?;
    let id = new.id.unwrap_or_else(MessageId::random);
    let read = || {
        let cleaned = clean(&new.body);
        (mention_in_message(&cleaned), cleaned)
    };
    let (mention, cleaned) = compute::run_on(new.body.len(), read).await;
    if cleaned.is_empty() && new.attachments.is_empty() {
        return Err(no_visible_text());
    }
    let (room_id, is_archived) = (room.id, room.archived_at.is_some());
    let body = if let Some(mention) = mention {
        let choice = ModelChoice {
            agent: mention.agent(),
            ..ModelChoice::parse(new.model.as_deref(), new.effort.as_deref())?
        };
        let options = DispatchOptions {
            interactive: new.interactive.unwrap_or(true),
            plan: new.plan,
            attachments: new.attachments,
            ..DispatchOptions::for_request(&cleaned, choice)
        };
        web.count_dispatch(&person).await?;
        request(&person, id, room, &cleaned, &options).await?;
        cleaned
    } else if is_archived && person.message(id).await?.is_none() {
        return Err(Problem::new(
            Reason::RoomArchived,
            "the room is archived; one of its owners can restore it",
        ));
    } else {
        let body = as_stored(&new.body);
        person.post_with(id, room_id, &body, &new.attachments).await??;
        body
    };
    posted(&person, id, room_id, &body).await
}

/// Posts a request with the room's recent messages as its background. If one of those is edited or removed meanwhile,
/// they are read again.
async fn request(
    person: &Person,
    id: MessageId,
    mut room: Room,
    text: &str,
    options: &DispatchOptions,
) -> Result<(), Problem> {
    let mut tries_left = REQUEST_TRIES;
    loop {
        let remarks = person.remarks(room.id).await?;
        let bytes = text.len() + remarks.iter().map(|remark| remark.body.len()).sum::<usize>();
        let compose =
            || Brief::compose(Some(&person.identity().email), text).map(|brief| brief.after(&remarks));
        let brief = compute::run_on(bytes, compose).await?;
        tries_left -= 1;
        match person.mention_as_of(id, (room.id, room.last_event), &brief, options).await? {
            Err(cause) if cause.reason() == Reason::MessageChanged && tries_left > 0 => {
                room = person.room(room.id).await?.ok_or_else(|| Problem::no_such("room"))?;
            }
            decision => return Ok(decision?),
        }
    }
}

pub fn check_length(body: &str) -> Result<(), Problem> {
    if body.len() > MAX_PROMPT_BYTES {
        return Err(Problem::new(Reason::InvalidMessage, "the message is longer than the limit of 128 KiB"));
    }
    Ok(())
}

pub fn no_visible_text() -> Problem {
    Problem::new(Reason::InvalidMessage, "the message has no visible text")
}

/// A message that is not a request is stored uncleaned. It is cleaned if a later brief quotes it.
pub fn as_stored(body: &str) -> String {
    body.replace("\r\n", "\n").replace('\0', "\u{fffd}")
}

/// Reads back a message that was just posted. If its id was already used for another message, this is an error.
pub async fn posted(
    person: &Person,
    id: MessageId,
    room: RoomId,
    body: &str,
) -> Result<(StatusCode, Json<Message>), Problem> {
    let email = &person.identity().email;
    let ours = |message: &Message| {
        // A client may repeat a message after its author has changed it from another one.
        let has_text = message.body == body || message.edited_at.or(message.removed_at).is_some();
        message.room_id == room && message.author.as_deref() == Some(email.as_str()) && has_text
    };
    let message = person.message(id).await?.filter(ours);
    let message = message.ok_or_else(|| Problem::new(Reason::IdTaken, "another message has this id"))?;
    Ok((StatusCode::CREATED, with_mentions_noted(person, message).await?))
}

/// Records whom the caller's message mentions, and returns the message with that list.
pub async fn with_mentions_noted(person: &Person, message: Message) -> Reply<Message> {
    let handles = compute::run_on(message.body.len(), || mentioned_handles(&message.body)).await;
    if message.mentions.is_empty() && handles.iter().all(|handle| Mention::from_handle(handle).is_some()) {
        return Ok(Json(message));
    }
    person.note_mentions(message.id, &handles).await?;
    find(person, message.id).await
}

/// Read a message.
#[utoipa::path(get, path = "/api/messages/{id}", operation_id = "read_message", params(("id" = MessageId, Path)),
    responses((status = 200, body = Message)))]
pub async fn read(SignedIn(person): SignedIn, Path(id): Path<MessageId>) -> Reply<Message> {
    find(&person, id).await
}

pub async fn find(person: &Person, id: MessageId) -> Reply<Message> {
    person.message(id).await?.map(Json).ok_or_else(|| Problem::no_such("message"))
}

/// React to a message.
#[utoipa::path(put, path = "/api/messages/{id}/reactions/{emoji}",
    params(("id" = MessageId, Path), ("emoji" = String, Path)), responses((status = 200, body = Message)))]
pub async fn react(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path((id, emoji)): Path<(MessageId, String)>,
) -> Reply<Message> {
    web.count_message(&person).await?;
    set_reaction(&person, id, &emoji, true).await
}

/// Remove the caller's reaction from a message.
#[utoipa::path(delete, path = "/api/messages/{id}/reactions/{emoji}",
    params(("id" = MessageId, Path), ("emoji" = String, Path)), responses((status = 200, body = Message)))]
pub async fn unreact(
    SignedIn(person): SignedIn,
    Path((id, emoji)): Path<(MessageId, String)>,
) -> Reply<Message> {
    set_reaction(&person, id, &emoji, false).await
}

async fn set_reaction(person: &Person, id: MessageId, emoji: &str, on: bool) -> Reply<Message> {
    if !is_emoji(emoji) {
        return Err(Problem::new(Reason::InvalidReaction, "a reaction is an emoji"));
    }
    person.react(id, emoji, on).await?;
    find(person, id).await
}

/// Search the messages that the caller may read, newest first.
#[utoipa::path(get, path = "/api/search", params(Search, Paging), responses((status = 200, body = Page<Message>)))]
pub async fn search(
    SignedIn(person): SignedIn,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Message>> {
    Ok(Json(person.search(&search, &paging).await??))
}
