//! Routes to edit and remove messages.

use axum::Json;
use axum::extract::State;
use hangar_domain::api::Message;
use hangar_domain::brief::clean;
use hangar_domain::ids::MessageId;
use hangar_domain::revision::Forms;
use serde::Deserialize;
use utoipa::ToSchema;

use super::messages::{as_stored, check_length, find, no_visible_text, with_mentions_noted};
use super::{dispatches, replies};
use crate::compute;
use crate::problem::{Body, Path, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The message's new text, up to 128 KiB.
    body: String,
}

async fn forms(message: &Message, body: &str) -> Forms {
    compute::run_on(body.len(), || Forms::of(message.author.as_deref().unwrap_or_default(), body)).await
}

/// Edit one of the caller's messages.
///
/// No earlier text is kept. An edit never starts a turn. A request can be edited only until it starts to run.
#[utoipa::path(patch, path = "/api/messages/{id}", operation_id = "edit_message", params(("id" = MessageId, Path)),
    request_body = Edit, responses((status = 200, body = Message)))]
pub async fn edit(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<MessageId>,
    Body(edit): Body<Edit>,
) -> Reply<Message> {
    check_length(&edit.body)?;
    let Json(message) = find(&person, id).await?;
    web.count_message(&person).await?;
    let cleaned = compute::run_on(edit.body.len(), || clean(&edit.body)).await;
    let is_request = message.dispatch_id.is_some();
    if cleaned.is_empty() && (is_request || message.attachments.is_empty()) {
        return Err(no_visible_text());
    }
    if let Some(dispatch) = message.dispatch_id {
        let Json(dispatch) = dispatches::find(&person, dispatch).await?;
        replies::check_named_agent(&cleaned, &dispatch).await?;
    }
    let body = if is_request { cleaned } else { as_stored(&edit.body) };
    let (stale, fresh) = (forms(&message, &message.body).await, forms(&message, &body).await);
    person.edit_message(id, &stale, &fresh).await??;
    with_mentions_noted(&person, find(&person, id).await?.0).await
}

/// Remove a message's text and files, and the copies of them that Hangar has stored.
///
/// This is for the message's author, a private room's owners, and admins in a session's room. A request that is still
/// queued is cancelled. In the response, `seen_by_agent` says whether the agent already had the text.
#[utoipa::path(delete, path = "/api/messages/{id}", operation_id = "remove_message", params(("id" = MessageId, Path)),
    responses((status = 200, body = Message)))]
pub async fn remove(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<MessageId>,
) -> Reply<Message> {
    let Json(message) = find(&person, id).await?;
    web.count_message(&person).await?;
    person.remove_message(id, &forms(&message, &message.body).await).await??;
    find(&person, id).await
}
