//! Routes to open, read, rename, close and continue sessions.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{ForgeBranches, Page, Paging, Repository, Session, WorkFilter};
use hangar_domain::command::Command;
use hangar_domain::diff::BranchDiff;
use hangar_domain::ids::SessionId;
use hangar_domain::options::ModelChoice;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::optional;
use hangar_store::app::{Person, SessionRequest};
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use utoipa::{IntoParams, ToSchema};

use super::jobs::Continuation;
use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::limits::{name, normalise_name, optional_name};

const FORGE_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_WAIT: Duration = Duration::from_secs(30);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSession {
    /// The name of the Repository to work on.
    repository: String,
    /// The branch to work on. The default is a new branch under `hangar/session/`.
    branch: Option<String>,
    /// The branch to start from. The default is the Repository's default branch.
    base_branch: Option<String>,
    /// Use the branch even if it belongs to someone else. Admins only.
    take_branch: Option<bool>,
    /// The session's title, up to 200 characters.
    title: Option<String>,
    /// The name of a companion that will run the session on someone's own machine. By default it runs in a sandbox
    /// pod.
    companion: Option<String>,
    /// `ClaudeCode` or `Codex`, among the repository's `agents`. The default is the first of those.
    agent: Option<String>,
    /// The model, as a name or an alias such as `opus`. The SandboxClass's `allowModels` must allow it.
    model: Option<String>,
    /// How hard the model thinks: `low`, `medium`, `high`, `xhigh` or `max`.
    effort: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTitle {
    /// The session's title, up to 200 characters.
    title: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BranchQuery {
    /// A branch's name, or a part of one.
    #[serde(default)]
    q: String,
}

impl NewSession {
    fn checked(self) -> Result<SessionRequest, Cause> {
        Ok(SessionRequest {
            repository: normalise_name(&self.repository),
            branch: optional(&self.branch, Reason::InvalidBranch)?,
            base_branch: optional(&self.base_branch, Reason::InvalidBranch)?,
            take_branch: self.take_branch.unwrap_or_default(),
            title: optional_name(&self.title.unwrap_or_default(), Reason::InvalidTitle)?,
            companion: self.companion.as_deref().map(normalise_name).filter(|name| !name.is_empty()),
            choice: ModelChoice::parse(self.model.as_deref(), self.effort.as_deref())?
                .with_agent(self.agent.as_deref())?,
        })
    }
}

/// List the Repositories that the caller may use.
#[utoipa::path(get, path = "/api/repositories", params(Paging), responses((status = 200, body = Page<Repository>)))]
pub async fn repositories(
    SignedIn(person): SignedIn,
    Query(paging): Query<Paging>,
) -> Reply<Page<Repository>> {
    Ok(Json(person.repositories(&paging).await??))
}

/// List up to 50 of the branches that a repository has on its forge.
#[utoipa::path(get, path = "/api/repositories/{repository}/branches", params(("repository" = String, Path), BranchQuery),
    responses((status = 200, body = ForgeBranches)))]
pub async fn forge_branches(
    SignedIn(person): SignedIn,
    Path(repository): Path<String>,
    Query(query): Query<BranchQuery>,
) -> Reply<ForgeBranches> {
    let branches = person.forge_branches(&normalise_name(&repository), &query.q).await?;
    branches.map(Json).ok_or_else(|| Problem::no_such("repository"))
}

/// List open and closed sessions, newest first.
#[utoipa::path(get, path = "/api/sessions", operation_id = "list_sessions", params(WorkFilter, Paging),
    responses((status = 200, body = Page<Session>)))]
pub async fn list(
    SignedIn(person): SignedIn,
    Query(filter): Query<WorkFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Session>> {
    Ok(Json(person.sessions_matching(&filter, &paging).await??))
}

/// Open a session.
///
/// If the branch is refused, the status is 409, or 403 if the request needs an admin.
#[utoipa::path(post, path = "/api/sessions", operation_id = "open_session", request_body = NewSession,
    responses((status = 201, body = Session)))]
pub async fn open(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(new): Body<NewSession>,
) -> Result<(StatusCode, Json<Session>), Problem> {
    web.count_message(&person).await?;
    let id = person.open_session(&new.checked()?).await??;
    // Wait for any push in flight from the branch's previous holder, so that none lands after this response. If the
    // wait times out, the sandbox still waits for that push.
    let started = Instant::now();
    while person.awaits_push(id).await? && started.elapsed() < FORGE_TIMEOUT {
        sleep(Duration::from_millis(100)).await;
    }
    Ok((StatusCode::CREATED, find(&person, id).await?))
}

/// Read a session.
#[utoipa::path(get, path = "/api/sessions/{id}", operation_id = "read_session", params(("id" = SessionId, Path)),
    responses((status = 200, body = Session)))]
pub async fn read(SignedIn(person): SignedIn, Path(id): Path<SessionId>) -> Reply<Session> {
    find(&person, id).await
}

/// Rename a session. This is for its owner, and for admins.
#[utoipa::path(patch, path = "/api/sessions/{id}", operation_id = "rename_session", params(("id" = SessionId, Path)),
    request_body = NewTitle, responses((status = 200, body = Session)))]
pub async fn rename(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<SessionId>,
    Body(new): Body<NewTitle>,
) -> Reply<Session> {
    let (session, title) = (find(&person, id).await?, name(&new.title)?);
    web.count_message(&person).await?;
    person.change_room(session.room_id, Some(&title), None).await??;
    find(&person, id).await
}

/// Continue a closed session in a new one, on the same branch and pull request.
///
/// Unpushed work comes along, and the conversation does not. Repeating the request returns the same session.
#[utoipa::path(post, path = "/api/sessions/{id}/continue", params(("id" = SessionId, Path), Continuation),
    responses((status = 201, body = Session)))]
pub async fn continue_session(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<SessionId>,
    Query(how): Query<Continuation>,
) -> Result<(StatusCode, Json<Session>), Problem> {
    web.count_message(&person).await?;
    let session = person.continue_session(id, how.take_branch.unwrap_or_default()).await??;
    Ok((StatusCode::CREATED, find(&person, session).await?))
}

/// List the commands and skills that a request in this session can run, as in `/name arguments`.
///
/// The list is empty until the session's agent has started once.
#[utoipa::path(get, path = "/api/sessions/{id}/commands", operation_id = "list_commands", params(("id" = SessionId, Path)),
    responses((status = 200, body = Page<Command>)))]
pub async fn commands(SignedIn(person): SignedIn, Path(id): Path<SessionId>) -> Reply<Page<Command>> {
    let items = person.commands(id).await?.ok_or_else(|| Problem::no_such("session"))?;
    Ok(Json(Page { items, next: None }))
}

/// Close a session.
///
/// This cancels its dispatches, ends its sandbox and releases its branch. A running turn first saves its work. The
/// response waits up to 30 seconds for that, and the session closes within about 90 in any case.
#[utoipa::path(delete, path = "/api/sessions/{id}", operation_id = "close_session", params(("id" = SessionId, Path)),
    responses((status = 204)))]
pub async fn close(SignedIn(person): SignedIn, Path(id): Path<SessionId>) -> Result<StatusCode, Problem> {
    person.close_session(id).await??;
    let started = Instant::now();
    while person.session(id).await?.is_some_and(|session| session.closed_at.is_none())
        && started.elapsed() < CLOSE_WAIT
    {
        sleep(Duration::from_millis(200)).await;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Replace a session's sandbox, so that a changed set-up applies.
///
/// The conversation and the work are kept, as when a session is suspended. It is refused while a turn runs.
#[utoipa::path(post, path = "/api/sessions/{id}/restart", operation_id = "restart_sandbox", params(("id" = SessionId, Path)),
    responses((status = 204)))]
pub async fn restart(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<SessionId>,
) -> Result<StatusCode, Problem> {
    web.count_dispatch(&person).await?;
    person.restart_sandbox(id).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Read the diff of a session's whole branch against its base, with each file's patch.
///
/// It is as of the last turn, and needs no sandbox.
#[utoipa::path(get, path = "/api/sessions/{id}/diff", operation_id = "read_diff", params(("id" = SessionId, Path)),
    responses((status = 200, body = BranchDiff)))]
pub async fn diff(SignedIn(person): SignedIn, Path(id): Path<SessionId>) -> Reply<BranchDiff> {
    person.diff(id, i32::MAX).await?.map(Json).ok_or_else(|| Problem::no_such("session"))
}

pub async fn find(person: &Person, id: SessionId) -> Reply<Session> {
    person.session(id).await?.map(Json).ok_or_else(|| Problem::no_such("session"))
}
