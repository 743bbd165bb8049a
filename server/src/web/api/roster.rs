//! Routes to manage the roster, which is the list of people who may use this installation.

use axum::Json;
use axum::http::StatusCode;
use hangar_domain::api::{Page, Paging, Role, RosterEntry, RosterFilter};
use hangar_domain::email::Email;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::auth::SignedIn;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Admission {
    #[schema(value_type = String)]
    email: Email,
    #[serde(default)]
    role: Role,
}

/// List the people on the roster, sorted by email address.
#[utoipa::path(get, path = "/api/roster", operation_id = "list_roster", params(RosterFilter, Paging),
    responses((status = 200, body = Page<RosterEntry>)))]
pub async fn list(
    SignedIn(person): SignedIn,
    Query(filter): Query<RosterFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<RosterEntry>> {
    Ok(Json(person.roster(&filter.q, &paging).await??))
}

/// Add someone to the roster, or change their role. Admins only.
#[utoipa::path(post, path = "/api/roster", operation_id = "set_role", request_body = Admission, responses((status = 204)))]
pub async fn set(
    SignedIn(person): SignedIn,
    Body(admission): Body<Admission>,
) -> Result<StatusCode, Problem> {
    person.set_role(&admission.email, Some(admission.role)).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove someone from the roster. Admins only.
///
/// This ends their sign-ins, tokens, event streams and sessions.
#[utoipa::path(delete, path = "/api/roster/{email}", operation_id = "remove_person", params(("email" = String, Path)),
    responses((status = 204)))]
pub async fn remove(SignedIn(person): SignedIn, Path(email): Path<Email>) -> Result<StatusCode, Problem> {
    person.set_role(&email, None).await??;
    Ok(StatusCode::NO_CONTENT)
}
