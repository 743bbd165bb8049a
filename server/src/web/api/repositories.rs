//! Routes with which admins add, change, try and remove repositories.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{Dispatch, RepositoryDetails, RepositorySettings};
use hangar_store::app::Person;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::dispatches;
use crate::problem::{Body, Path, Problem, Reply};
use crate::web::Web;
use crate::web::auth::Admin;
use crate::web::limits::normalise_name;

/// This is longer than a gateway waits for a forge.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRepository {
    /// The URL for cloning. It must be under a credential that is marked `selfService`.
    url: String,
    /// The default is the end of the URL.
    #[serde(default)]
    name: String,
    #[serde(flatten)]
    settings: RepositorySettings,
}

pub async fn find(person: &Person, name: &str) -> Result<RepositoryDetails, Problem> {
    person.repository_details(&normalise_name(name)).await?.ok_or_else(|| Problem::no_such("repository"))
}

/// Add a repository. Admins only.
///
/// The answer comes once the forge has named the default branch. If the forge cannot be read, nothing is added and the
/// status is 502. The repository can be used once `is_pending` is false, and a trial then starts by itself.
#[utoipa::path(post, path = "/api/repositories", operation_id = "add_repository", request_body = NewRepository,
    responses((status = 201, body = RepositoryDetails)))]
pub async fn add(
    State(web): State<Web>,
    Admin(person): Admin,
    Body(new): Body<NewRepository>,
) -> Result<(StatusCode, Json<RepositoryDetails>), Problem> {
    let addition = person.self_service_offer().await?.addition(&new.url, &new.name, new.settings)?;
    web.count_dispatch(&person).await?;
    person.add_repository(&addition).await??;
    let deadline = Instant::now() + INSPECTION_TIMEOUT;
    loop {
        match find(&person, &addition.name).await? {
            RepositoryDetails { default_branch: None, trouble: Some(cause), .. } => {
                person.change_repository(&addition.name, None).await??;
                return Err(cause.into());
            }
            RepositoryDetails { default_branch: None, .. } if Instant::now() < deadline => {
                sleep(POLL_INTERVAL).await
            }
            added => return Ok((StatusCode::CREATED, Json(added))),
        }
    }
}

/// Read a repository's settings. Admins only.
#[utoipa::path(get, path = "/api/repositories/{repository}", operation_id = "read_repository",
    params(("repository" = String, Path)), responses((status = 200, body = RepositoryDetails)))]
pub async fn read(Admin(person): Admin, Path(name): Path<String>) -> Reply<RepositoryDetails> {
    Ok(Json(find(&person, &name).await?))
}

/// Replace the settings of a repository that was added on the web. Admins only.
///
/// Hangar also looks for the default branch again, and starts a trial.
#[utoipa::path(put, path = "/api/repositories/{repository}", operation_id = "change_repository",
    params(("repository" = String, Path)), request_body = RepositorySettings,
    responses((status = 200, body = RepositoryDetails)))]
pub async fn change(
    State(web): State<Web>,
    Admin(person): Admin,
    Path(name): Path<String>,
    Body(typed): Body<RepositorySettings>,
) -> Reply<RepositoryDetails> {
    let settings = person.self_service_offer().await?.validate(typed)?;
    web.count_dispatch(&person).await?;
    person.change_repository(&normalise_name(&name), Some(&settings)).await??;
    Ok(Json(find(&person, &name).await?))
}

/// Remove a repository that was added on the web. Admins only.
///
/// This is refused while the repository has open sessions or jobs. Its rooms stay, and nothing changes on the forge.
#[utoipa::path(delete, path = "/api/repositories/{repository}", operation_id = "remove_repository",
    params(("repository" = String, Path)), responses((status = 204)))]
pub async fn remove(Admin(person): Admin, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    person.change_repository(&normalise_name(&name), None).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Try a repository's `setup`, `start` and `check` on its default branch, with no agent. Admins only.
#[utoipa::path(post, path = "/api/repositories/{repository}/trial", operation_id = "try_repository",
    params(("repository" = String, Path)), responses((status = 201, body = Dispatch)))]
pub async fn start_trial(
    State(web): State<Web>,
    Admin(person): Admin,
    Path(name): Path<String>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    web.count_dispatch(&person).await?;
    let id = person.start_trial(&normalise_name(&name)).await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, id).await?))
}
