//! Routes to submit and list jobs, and to continue one as a session. The dispatch routes read and cancel a job.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{Dispatch, Page, Paging, Session, WorkFilter};
use hangar_domain::brief::Brief;
use hangar_domain::ids::{AttachmentId, DispatchId};
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::reason::Reason;
use hangar_domain::text::optional;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{dispatches, sessions};
use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::limits::normalise_name;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJob {
    /// The name of the Repository to work on.
    repository: String,
    /// The request for the agent, up to 128 KiB.
    prompt: String,
    /// The branch to push to. The default is a new branch under `hangar/job/`.
    branch: Option<String>,
    /// Use the branch even if it belongs to someone else. Admins only.
    take_branch: Option<bool>,
    /// Lets the agent ask questions. By default it is told to decide by itself.
    interactive: Option<bool>,
    /// `ClaudeCode` or `Codex`, among the repository's `agents`. The default is the first of those.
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Continuation {
    /// Continue work that belongs to someone else, or to no one. Admins only.
    pub take_branch: Option<bool>,
}

/// Submit a job.
///
/// If the branch is refused, the status is 409, or 403 if the request needs an admin.
#[utoipa::path(post, path = "/api/jobs", operation_id = "submit_job", request_body = NewJob, responses((status = 201, body = Dispatch)))]
pub async fn submit(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(new): Body<NewJob>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    let (brief, branch) = (
        Brief::compose(Some(&person.identity().email), &new.prompt)?,
        optional(&new.branch, Reason::InvalidBranch)?,
    );
    let choice =
        ModelChoice::parse(new.model.as_deref(), new.effort.as_deref())?.with_agent(new.agent.as_deref())?;
    let options = DispatchOptions {
        interactive: new.interactive.unwrap_or_default(),
        attachments: new.attachments,
        ..DispatchOptions::for_request(&brief.request, choice)
    };
    let (id, repository) = (new.id.unwrap_or_else(DispatchId::random), normalise_name(&new.repository));
    let start = async {
        web.count_dispatch(&person).await?;
        let take_branch = new.take_branch.unwrap_or_default();
        Ok(person.submit_job_as(id, &repository, branch.as_ref(), take_branch, &brief, &options).await??)
    };
    let is_in_same_place = |job: &Dispatch| job.session_id.is_none() && job.repository == repository;
    dispatches::start_once(&person, new.id, &brief, is_in_same_place, start).await
}

/// List jobs, newest first.
#[utoipa::path(get, path = "/api/jobs", operation_id = "list_jobs", params(WorkFilter, Paging), responses((status = 200, body = Page<Dispatch>)))]
pub async fn list(
    SignedIn(person): SignedIn,
    Query(filter): Query<WorkFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Dispatch>> {
    Ok(Json(person.jobs_matching(&filter, &paging).await??))
}

/// Continue an ended job as a session, on the job's branch and pull request.
///
/// Repeating the request returns the same session.
#[utoipa::path(post, path = "/api/jobs/{id}/session", operation_id = "continue_job", params(("id" = DispatchId, Path), Continuation),
    responses((status = 201, body = Session)))]
pub async fn continue_as_session(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
    Query(how): Query<Continuation>,
) -> Result<(StatusCode, Json<Session>), Problem> {
    let job = dispatches::find(&person, id).await?;
    web.count_message(&person).await?;
    let session = person.continue_job(&job, how.take_branch.unwrap_or_default()).await??;
    Ok((StatusCode::CREATED, sessions::find(&person, session).await?))
}
