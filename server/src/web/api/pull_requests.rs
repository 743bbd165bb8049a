//! Routes to open a session's pull request, and to act on the pull request of a session or a job.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use hangar_domain::api::{Dispatch, Session};
use hangar_domain::brief::{Brief, clean_heading};
use hangar_domain::ids::{PullRequestId, SessionId, TaskId};
use hangar_domain::pull_request::{MAX_BODY_BYTES, MAX_TITLE_CHARS, PullRequestChoice, PullRequestStatus};
use hangar_domain::reason::Reason;
use hangar_store::app::{Person, TaskState};
use tokio::time::{Instant, sleep};

use super::{dispatches, sessions};
use crate::problem::{Path, Problem, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;

const FORGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Checks what a person typed. A blank value counts as absent, and so does the whole body.
fn parse_choice(body: &[u8]) -> Result<PullRequestChoice, Problem> {
    let body = if body.trim_ascii().is_empty() { b"null" } else { body };
    let PullRequestChoice { title, body, draft } = Json::<Option<_>>::from_bytes(body)?.0.unwrap_or_default();
    let title = title.as_deref().map(clean_heading).filter(|title| !title.is_empty());
    if title.as_ref().is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS) {
        return Err(Problem::new(
            Reason::InvalidTitle,
            "a pull request's title is limited to 240 characters",
        ));
    } else if body.as_ref().is_some_and(|body| body.len() > MAX_BODY_BYTES) {
        return Err(Problem::new(Reason::InvalidRequest, "a pull request's body is limited to 20,000 bytes"));
    }
    Ok(PullRequestChoice { title, body: body.filter(|body| !body.trim().is_empty()), draft })
}

/// Waits for the gateway to finish a task. The status is 202 if it has not done so in time.
async fn await_task(person: &Person, task: TaskId) -> Result<StatusCode, Problem> {
    let started = Instant::now();
    loop {
        match person.forge_task(task).await?.ok_or_else(|| Problem::no_such("session"))? {
            TaskState { ended: true, trouble: Some(why) } => {
                return Err(Problem::new(Reason::PullRequestFailed, why));
            }
            TaskState { ended: true, .. } => return Ok(StatusCode::OK),
            _ if started.elapsed() > FORGE_TIMEOUT => return Ok(StatusCode::ACCEPTED),
            _ => sleep(Duration::from_millis(200)).await,
        }
    }
}

/// Open a pull request for a session's branch.
///
/// If the branch already has one, it gets the title and the body that are given. If the forge has not answered within
/// 30 seconds, the status is 202, and the result is posted in the session's room later.
#[utoipa::path(post, path = "/api/sessions/{id}/pull-request", operation_id = "open_pull_request", params(("id" = SessionId, Path)),
    request_body = Option<PullRequestChoice>, responses((status = 200, body = Session), (status = 202, body = Session)))]
pub async fn open(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<SessionId>,
    body: Result<Bytes, BytesRejection>,
) -> Result<(StatusCode, Json<Session>), Problem> {
    let chosen = parse_choice(&body?)?;
    web.count_dispatch(&person).await?;
    let status = await_task(&person, person.ask_for_pull_request_with(id, &chosen).await??).await?;
    Ok((status, sessions::find(&person, id).await?))
}

/// Read how a pull request stands.
#[utoipa::path(get, path = "/api/pull-requests/{id}", operation_id = "read_pull_request", params(("id" = PullRequestId, Path)),
    responses((status = 200, body = PullRequestStatus)))]
pub async fn read(SignedIn(person): SignedIn, Path(id): Path<PullRequestId>) -> Reply<PullRequestStatus> {
    find(&person, id).await
}

/// Mark a draft as ready for review.
///
/// The status is 202 if the forge has not answered within 30 seconds.
#[utoipa::path(post, path = "/api/pull-requests/{id}/ready", operation_id = "mark_ready", params(("id" = PullRequestId, Path)),
    responses((status = 200, body = PullRequestStatus), (status = 202, body = PullRequestStatus)))]
pub async fn mark_ready(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<PullRequestId>,
) -> Result<(StatusCode, Json<PullRequestStatus>), Problem> {
    web.count_dispatch(&person).await?;
    let status = await_task(&person, person.mark_ready(id).await??).await?;
    Ok((status, find(&person, id).await?))
}

/// Have the agent merge the base into a pull request's branch, and resolve the conflicts.
///
/// This queues a turn in the pull request's session, or a job on its branch.
#[utoipa::path(post, path = "/api/pull-requests/{id}/update-branch", operation_id = "update_branch", params(("id" = PullRequestId, Path)),
    responses((status = 201, body = Dispatch)))]
pub async fn update_branch(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<PullRequestId>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    let Json(pull) = find(&person, id).await?;
    let title = format!("Update the branch of #{}", pull.number);
    let base = pull.standing.base.map_or("the pull request's base".into(), |base| format!("`origin/{base}`"));
    let request = format!(
        "{title}.\n\nFetch, and merge {base} into this branch. Do not rebase. Resolve any conflict so that both sides' \
         changes still work, and check that they do."
    );
    let brief = Brief::compose(Some(&person.identity().email), &request)?;
    web.count_dispatch(&person).await?;
    let dispatch = person.update_branch(id, &title, &brief).await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, dispatch).await?))
}

/// Switch a pull request's follow-ups on.
///
/// Its person or an admin may. On someone's own machine only its owner may, and for a job from a private room only that
/// job's person.
#[utoipa::path(put, path = "/api/pull-requests/{id}/follow-ups", operation_id = "switch_follow_ups_on", params(("id" = PullRequestId, Path)),
    responses((status = 200, body = PullRequestStatus)))]
pub async fn switch_on(
    SignedIn(person): SignedIn,
    Path(id): Path<PullRequestId>,
) -> Reply<PullRequestStatus> {
    person.switch_follow_ups(id, true).await??;
    find(&person, id).await
}

/// Switch a pull request's follow-ups off.
///
/// This also cancels those that are waiting, and a job that is running.
#[utoipa::path(delete, path = "/api/pull-requests/{id}/follow-ups", operation_id = "switch_follow_ups_off", params(("id" = PullRequestId, Path)),
    responses((status = 200, body = PullRequestStatus)))]
pub async fn switch_off(
    SignedIn(person): SignedIn,
    Path(id): Path<PullRequestId>,
) -> Reply<PullRequestStatus> {
    person.switch_follow_ups(id, false).await??;
    find(&person, id).await
}

async fn find(person: &Person, id: PullRequestId) -> Reply<PullRequestStatus> {
    person.pull_request(id).await?.map(Json).ok_or_else(|| Problem::no_such("pull request"))
}
