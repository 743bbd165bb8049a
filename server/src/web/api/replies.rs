//! Routes to reply to a dispatch: steer it, answer its question, approve its plan, undo it, or try it again.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::agent::Mention;
use hangar_domain::api::{Dispatch, Message};
use hangar_domain::brief::{Brief, MAX_PROMPT_BYTES};
use hangar_domain::ids::{AttachmentId, DispatchId, MessageId};
use hangar_domain::markdown::mention_in_message;
use hangar_domain::reason::Reason;
use hangar_domain::text::keep_ends;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{dispatches, messages};
use crate::compute;
use crate::problem::{Body, Path, Problem, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;

const APPROVAL: &str = "I approve the plan. Carry it out.";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Steering {
    /// What to tell the agent, up to 128 KiB.
    prompt: String,
    /// The ids of up to 10 uploaded files.
    #[serde(default)]
    attachments: Vec<AttachmentId>,
    /// A random UUID that makes the request safe to retry.
    id: Option<MessageId>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Answers {
    /// An answer for each of the dispatch's questions, under the question's text.
    answers: BTreeMap<String, String>,
}

/// Tell a running turn or job something. The agent reads it at its next step.
///
/// The response is the message that the room shows. Its `delivery` says whether the agent has read it. If the turn ends
/// first, the message becomes the session's next turn.
#[utoipa::path(post, path = "/api/dispatches/{id}/steer", operation_id = "steer_dispatch", params(("id" = DispatchId, Path)),
    request_body = Steering, responses((status = 201, body = Message)))]
pub async fn steer(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
    Body(steering): Body<Steering>,
) -> Result<(StatusCode, Json<Message>), Problem> {
    let dispatch = dispatches::find(&person, id).await?;
    web.count_dispatch(&person).await?;
    let compose = || Brief::compose(Some(&person.identity().email), &steering.prompt);
    let brief = compute::run_on(steering.prompt.len(), compose).await?;
    check_named_agent(&brief.request, &dispatch).await?;
    let message = steering.id.unwrap_or_else(MessageId::random);
    person.steer(id, message, &brief, &steering.attachments).await??;
    messages::posted(&person, message, dispatch.room_id, &brief.request).await
}

/// Refuses text for a dispatch if it mentions an agent other than the dispatch's own.
pub async fn check_named_agent(text: &str, dispatch: &Dispatch) -> Result<(), Problem> {
    let mention = compute::run_on(text.len(), || mention_in_message(text)).await;
    match mention.and_then(Mention::agent).filter(|named| *named != dispatch.agent) {
        None => Ok(()),
        Some(other) => {
            let (own, other) = (dispatch.agent.product(), other.product());
            Err(Problem::new(
                Reason::OtherAgent,
                format!("{own} is at work here, so {other} would not read this"),
            ))
        }
    }
}

/// Answer the question that a dispatch is waiting on. The first answer wins.
#[utoipa::path(post, path = "/api/dispatches/{id}/answer", operation_id = "answer_dispatch", params(("id" = DispatchId, Path)),
    request_body = Answers, responses((status = 200, body = Dispatch)))]
pub async fn answer(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
    Body(Answers { answers }): Body<Answers>,
) -> Reply<Dispatch> {
    let Json(dispatch) = dispatches::find(&person, id).await?;
    let Some(question) = dispatch.question else {
        return Err(Problem::new(Reason::NoQuestion, "the agent is not waiting for an answer"));
    };
    web.count_dispatch(&person).await?;
    let email = &person.identity().email;
    let compose = || {
        let answers = question.ordered_answers(&answers)?;
        question.quote_answers(email, &answers).map(|quoted| (answers, quoted))
    };
    let (answers, (brief, answer)) = compute::run(compose).await?;
    // A job may be in a private room, some of whose members may not see what its agent writes.
    let said = if dispatch.session_id.is_some() { brief.request.clone() } else { answers.join("\n\n") };
    person.answer(id, &said, &brief, &answer).await??;
    dispatches::find(&person, id).await
}

/// Approve the plan that a session's last turn ended in. The response is the turn that carries it out.
#[utoipa::path(post, path = "/api/dispatches/{id}/approve", operation_id = "approve_plan", params(("id" = DispatchId, Path)),
    responses((status = 201, body = Dispatch)))]
pub async fn approve(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    let plan = dispatches::find(&person, id).await?.0.reply.unwrap_or_default();
    web.count_dispatch(&person).await?;
    // The request repeats the plan, so that the agent carries out the text that the person saw.
    let request = format!("{APPROVAL}\n\n{}", keep_ends(&plan, MAX_PROMPT_BYTES / 2));
    let brief =
        compute::run_on(request.len(), || Brief::compose(Some(&person.identity().email), &request)).await?;
    let turn = person.approve(id, APPROVAL, &brief).await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, turn).await?))
}

/// Undo what a turn pushed, with a revert commit. The response is the turn that makes that commit.
#[utoipa::path(post, path = "/api/dispatches/{id}/undo", operation_id = "undo_dispatch", params(("id" = DispatchId, Path)),
    responses((status = 201, body = Dispatch)))]
pub async fn undo(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    web.count_dispatch(&person).await?;
    let turn = person.undo(id).await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, turn).await?))
}

/// Try a failed turn again, with the same brief, files and options. The response is the new turn.
#[utoipa::path(post, path = "/api/dispatches/{id}/retry", operation_id = "retry_dispatch", params(("id" = DispatchId, Path)),
    responses((status = 201, body = Dispatch)))]
pub async fn retry(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    web.count_dispatch(&person).await?;
    let turn = person.retry(id).await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, turn).await?))
}
