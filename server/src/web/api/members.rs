//! Routes to manage a private room's members.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{Member, Page, Paging, RoomRole};
use hangar_domain::email::Email;
use hangar_domain::ids::RoomId;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::visible::InRoom;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    #[schema(value_type = String)]
    email: Email,
    /// Without one, a newcomer becomes a member, and someone who is already in the room keeps their role.
    role: Option<RoomRole>,
}

/// List a private room's members, sorted by email address.
#[utoipa::path(get, path = "/api/rooms/{id}/members", operation_id = "list_members",
    params(("id" = RoomId, Path), Paging), responses((status = 200, body = Page<Member>)))]
pub async fn list(InRoom(person, room): InRoom, Query(paging): Query<Paging>) -> Reply<Page<Member>> {
    Ok(Json(person.members(room.id, &paging).await??))
}

/// Add someone on the roster to a private room, or change their role in it. Room owners only.
#[utoipa::path(post, path = "/api/rooms/{id}/members", operation_id = "set_member", params(("id" = RoomId, Path)),
    request_body = Invitation, responses((status = 204)))]
pub async fn set(
    State(web): State<Web>,
    InRoom(person, room): InRoom,
    Body(invitation): Body<Invitation>,
) -> Result<StatusCode, Problem> {
    web.count_message(&person).await?;
    let present_role = person.member(room.id, &invitation.email).await?.map(|member| member.role);
    let role = invitation.role.or(present_role).unwrap_or_default();
    person.set_member(room.id, &invitation.email, Some(role)).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a member from a private room.
///
/// Any member may remove themselves. Only the room's owners may remove someone else.
#[utoipa::path(delete, path = "/api/rooms/{id}/members/{email}", operation_id = "remove_member",
    params(("id" = RoomId, Path), ("email" = String, Path)), responses((status = 204)))]
pub async fn remove(
    SignedIn(person): SignedIn,
    Path((room, email)): Path<(RoomId, Email)>,
) -> Result<StatusCode, Problem> {
    person.set_member(room, &email, None).await??;
    Ok(StatusCode::NO_CONTENT)
}
