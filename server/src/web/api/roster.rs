//! Routes to manage the roster, which is the list of people who may use this installation.

use axum::Json;
use axum::http::StatusCode;
use hangar_domain::api::{Page, Paging, Role, RosterEntry, RosterFilter};
use hangar_domain::email::Email;
use hangar_domain::reason::Reason;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::auth::SignedIn;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Admission {
    #[schema(value_type = String)]
    email: Email,
    /// Without one, a newcomer becomes a member, and an admin stays one.
    role: Option<Role>,
    /// False refuses with `WouldDemote` if the person is an admin and `role` is `member`. The default is true.
    allow_demotion: Option<bool>,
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
    let Admission { email, role, allow_demotion } = admission;
    // Anyone but an admin goes on to the database, which refuses them.
    let concerns_admin = person.identity().is_admin()
        && person.roster_entry(&email).await?.is_some_and(|entry| entry.role == Role::Admin);
    match role {
        None if concerns_admin => {}
        Some(Role::Member) if concerns_admin && allow_demotion == Some(false) => {
            return Err(Problem::new(
                Reason::WouldDemote,
                format!("{email} is already an admin, and would become a member"),
            ));
        }
        _ => person.set_role(&email, Some(role.unwrap_or_default())).await??,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Remove someone from the roster. Admins only.
///
/// This ends their sign-ins, tokens, event streams and sessions.
#[utoipa::path(delete, path = "/api/roster/{email}", operation_id = "remove_person", params(("email" = String, Path)),
    responses((status = 204)))]
pub async fn remove(SignedIn(person): SignedIn, Path(email): Path<String>) -> Result<StatusCode, Problem> {
    person.remove_person(&email).await??;
    Ok(StatusCode::NO_CONTENT)
}
