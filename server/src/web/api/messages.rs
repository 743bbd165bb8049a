//! Routes to post, list and search messages, and to react to them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{Message, Page, Paging, Search};
use hangar_domain::brief::{Brief, MAX_PROMPT_BYTES, clean};
use hangar_domain::ids::{AttachmentId, MessageId, RoomId};
use hangar_domain::markdown::message_mentions_agent;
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
/// A mention of `@claude` queues a turn in a session's room, or starts a job in a private room that has a repository.
/// The response has the id of that turn or job in `dispatch_id`.
#[utoipa::path(post, path = "/api/rooms/{id}/messages", operation_id = "post_message", params(("id" = RoomId, Path)),
    request_body = NewMessage, responses((status = 201, body = Message)))]
pub async fn post(
    State(web): State<Web>,
    InRoom(person, room): InRoom,
    Body(new): Body<NewMessage>,
) -> Result<(StatusCode, Json<Message>), Problem> {
    if new.body.len() > MAX_PROMPT_BYTES {
        return Err(Problem::new(Reason::InvalidMessage, "the message is longer than the limit of 128 KiB"));
    }
    web.count_message(&person).await?;
    let (id, email) = (new.id.unwrap_or_else(MessageId::random), &person.identity().email);
    let read = || {
        let cleaned = clean(&new.body);
        (message_mentions_agent(&cleaned), cleaned)
    };
    let (is_request, cleaned) = compute::run_on(new.body.len(), read).await;
    if cleaned.is_empty() && new.attachments.is_empty() {
        return Err(Problem::new(Reason::InvalidMessage, "the message has no visible text"));
    }
    let body = if is_request {
        let remarks = person.remarks(room.id).await?;
        let bytes = cleaned.len() + remarks.iter().map(|remark| remark.body.len()).sum::<usize>();
        let compose = || Brief::compose(Some(email), &cleaned).map(|brief| brief.after(&remarks));
        let brief = compute::run_on(bytes, compose).await?;
        let choice = ModelChoice::parse(new.model.as_deref(), new.effort.as_deref())?;
        let options = DispatchOptions {
            interactive: new.interactive.unwrap_or(true),
            plan: new.plan,
            attachments: new.attachments,
            ..DispatchOptions::for_request(&brief.request, choice)
        };
        web.count_dispatch(&person).await?;
        person.mention_with(id, room.id, &brief, &options).await??;
        brief.request
    } else {
        // Store the text uncleaned, since it is not a request. It is cleaned if a later brief quotes it.
        let body = new.body.replace("\r\n", "\n").replace('\0', "\u{fffd}");
        person.post_with(id, room.id, &body, &new.attachments).await??;
        body
    };
    posted(&person, id, room.id, &body).await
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
        message.room_id == room && message.author.as_deref() == Some(email.as_str()) && message.body == body
    };
    let message = person.message(id).await?.filter(ours);
    Ok((
        StatusCode::CREATED,
        Json(message.ok_or_else(|| Problem::new(Reason::IdTaken, "another message has this id"))?),
    ))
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
    person.message(id).await?.map(Json).ok_or_else(|| Problem::no_such("message"))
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
