//! Submitting and listing jobs, and going on from one. A job is read and cancelled as any dispatch is.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{Dispatch, Page, Paging, Session};
use hangar_domain::brief::Brief;
use hangar_domain::ids::DispatchId;
use hangar_domain::text::optional;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{dispatches, sessions};
use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::limits::typed_name;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJob {
    /// A Repository's name.
    repository: String,
    /// Up to 128 KiB.
    prompt: String,
    /// If absent, a new branch under hangar/job/.
    branch: Option<String>,
    /// For admins: use the branch although it is someone else's.
    take_branch: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Continuation {
    /// For admins: continue a job that was someone else's, or nobody's.
    take_branch: Option<bool>,
}

/// Submit a job. A refusal about a branch is 409, or 403 where it takes an admin.
#[utoipa::path(post, path = "/api/jobs", operation_id = "submit_job", request_body = NewJob, responses((status = 201, body = Dispatch)))]
pub async fn submit(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(new): Body<NewJob>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    let (brief, branch) = (
        Brief::compose(Some(&person.identity().email), &new.prompt)?,
        optional(&new.branch, "InvalidBranch")?,
    );
    web.count_dispatch(&person).await?;
    let id = person
        .submit_job(
            &typed_name(&new.repository),
            branch.as_ref(),
            new.take_branch.unwrap_or_default(),
            &brief,
        )
        .await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, id).await?))
}

/// Jobs, newest first.
#[utoipa::path(get, path = "/api/jobs", operation_id = "list_jobs", params(Paging), responses((status = 200, body = Page<Dispatch>)))]
pub async fn list(SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Reply<Page<Dispatch>> {
    Ok(Json(person.jobs(&paging).await??))
}

/// Continue an ended job as a session, on its branch and pull request. Asking again gives the same session.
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
