//! Routes to queue, read and cancel dispatches.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{ConsoleEntry, Dispatch, Page, Paging};
use hangar_domain::brief::Brief;
use hangar_domain::ids::{AttachmentId, DispatchId, SessionId};
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::reason::Reason;
use hangar_store::app::Person;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDispatch {
    /// The request for the agent, up to 128 KiB.
    prompt: String,
    /// Lets the agent ask questions. By default it is told to decide by itself.
    interactive: Option<bool>,
    /// Has the turn end in a plan, and change nothing.
    plan: Option<bool>,
    /// If this is set, the turn is refused unless it is the session's agent.
    agent: Option<String>,
    /// The model, as a name or an alias such as `opus`. The SandboxClass's `allowModels` must allow it.
    model: Option<String>,
    /// How hard the model thinks: `low`, `medium`, `high`, `xhigh` or `max`.
    effort: Option<String>,
    /// The ids of up to 10 uploaded files.
    #[serde(default)]
    attachments: Vec<AttachmentId>,
    /// A random UUID that makes the request safe to retry. It becomes the dispatch's id, and a dispatch with it is
    /// started only once.
    id: Option<DispatchId>,
}

/// Queue a turn in a session.
#[utoipa::path(post, path = "/api/sessions/{id}/dispatches", operation_id = "queue_dispatch",
    params(("id" = SessionId, Path)), request_body = NewDispatch,
    responses((status = 201, body = Dispatch)))]
pub async fn queue(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(session): Path<SessionId>,
    Body(new): Body<NewDispatch>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    let brief = Brief::compose(Some(&person.identity().email), &new.prompt)?;
    let choice =
        ModelChoice::parse(new.model.as_deref(), new.effort.as_deref())?.with_agent(new.agent.as_deref())?;
    let options = DispatchOptions {
        interactive: new.interactive.unwrap_or_default(),
        plan: new.plan,
        attachments: new.attachments,
        ..DispatchOptions::for_request(&brief.request, choice)
    };
    let id = new.id.unwrap_or_else(DispatchId::random);
    let start = async {
        web.count_dispatch(&person).await?;
        Ok(person.queue_dispatch_as(id, session, &brief, &options).await??)
    };
    start_once(&person, new.id, &brief, |turn| turn.session_id == Some(session), start).await
}

/// Runs `start`, unless the id that the client chose shows that this request has been handled already.
pub async fn start_once(
    person: &Person,
    chosen: Option<DispatchId>,
    brief: &Brief,
    is_in_same_place: impl Fn(&Dispatch) -> bool,
    start: impl Future<Output = Result<DispatchId, Problem>>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    let Some(id) = chosen else { return Ok((StatusCode::CREATED, find(person, start.await?).await?)) };
    let refusal = if person.is_unused_id(id).await? { start.await.err() } else { None };
    // A refusal may only mean that a copy of this request got there first, and took its branch or its files.
    let is_this_request = |found: &Dispatch| {
        let has_prompt = found.prompt == brief.request || found.prompt.is_empty();
        found.person.as_deref() == Some(person.identity().email.as_str())
            && has_prompt
            && is_in_same_place(found)
    };
    match person.dispatch(id).await?.filter(is_this_request) {
        Some(dispatch) => Ok((StatusCode::CREATED, Json(dispatch))),
        None => Err(refusal.unwrap_or_else(|| {
            Problem::new(Reason::IdTaken, "another request has this id; use a random UUID")
        })),
    }
}

/// List a session's turns, newest first.
#[utoipa::path(get, path = "/api/sessions/{id}/dispatches", operation_id = "list_dispatches",
    params(("id" = SessionId, Path), Paging), responses((status = 200, body = Page<Dispatch>)))]
pub async fn list(
    SignedIn(person): SignedIn,
    Path(session): Path<SessionId>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Dispatch>> {
    person.session(session).await?.ok_or_else(|| Problem::no_such("session"))?;
    Ok(Json(person.dispatches(session, &paging).await??))
}

/// Read a dispatch.
#[utoipa::path(get, path = "/api/dispatches/{id}", operation_id = "read_dispatch", params(("id" = DispatchId, Path)),
    responses((status = 200, body = Dispatch)))]
pub async fn read(SignedIn(person): SignedIn, Path(id): Path<DispatchId>) -> Reply<Dispatch> {
    find(&person, id).await
}

/// Cancel a dispatch.
///
/// A running dispatch stays in the `Running` phase until its work has been saved.
#[utoipa::path(post, path = "/api/dispatches/{id}/cancel", operation_id = "cancel_dispatch", params(("id" = DispatchId, Path)),
    responses((status = 200, body = Dispatch)))]
pub async fn cancel(SignedIn(person): SignedIn, Path(id): Path<DispatchId>) -> Reply<Dispatch> {
    person.cancel_dispatch(id).await?;
    find(&person, id).await
}

/// List a dispatch's console entries so far, oldest first.
#[utoipa::path(get, path = "/api/dispatches/{id}/console", params(("id" = DispatchId, Path), Paging),
    responses((status = 200, body = Page<ConsoleEntry>)))]
pub async fn console(
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
    Query(paging): Query<Paging>,
) -> Reply<Page<ConsoleEntry>> {
    let dispatch = find(&person, id).await?;
    Ok(Json(person.console(dispatch.id, &paging).await??))
}

pub async fn find(person: &Person, id: DispatchId) -> Reply<Dispatch> {
    person.dispatch(id).await?.map(Json).ok_or_else(|| Problem::no_such("dispatch"))
}
