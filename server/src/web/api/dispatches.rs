//! Routes to queue, read and cancel dispatches.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{ConsoleEntry, Dispatch, Page, Paging};
use hangar_domain::brief::Brief;
use hangar_domain::ids::{DispatchId, SessionId};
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
    web.count_dispatch(&person).await?;
    let id = person.queue_dispatch(session, &brief).await??;
    Ok((StatusCode::CREATED, find(&person, id).await?))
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
