//! Routes to manage companions that run on people's own machines.

use axum::Json;
use axum::http::StatusCode;
use hangar_domain::api::{Companion, Page, Paging};
use hangar_domain::email::Email;
use hangar_domain::ids::CompanionId;
use hangar_domain::reason::Reason;
use hangar_domain::token::CompanionToken;
use hangar_store::app::Person;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::auth::SignedIn;

const MAX_NAME_BYTES: usize = 63;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCompanion {
    /// Up to 63 letters, digits, dots, hyphens and underscores. Letter case is ignored.
    name: String,
    /// The email addresses of other people who may send work to this companion. They can run any command on its
    /// machine.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    allowed: Vec<Email>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    #[schema(value_type = Vec<String>)]
    allowed: Vec<Email>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedCompanion {
    /// The token to put in `HANGAR_COMPANION_TOKEN`. It is returned only this once.
    token: String,
    #[serde(flatten)]
    record: Companion,
}

/// List the companions that the caller owns or is allowed to use, newest first.
#[utoipa::path(get, path = "/api/companions", operation_id = "list_companions", params(Paging),
    responses((status = 200, body = Page<Companion>)))]
pub async fn list(SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Reply<Page<Companion>> {
    Ok(Json(person.companions(&paging).await??))
}

/// Create a companion and its token.
///
/// This requires a sign-in cookie, not a personal token, because a companion's token never expires.
#[utoipa::path(post, path = "/api/companions", operation_id = "create_companion", request_body = NewCompanion,
    responses((status = 201, body = IssuedCompanion)))]
pub async fn create(
    SignedIn(person): SignedIn,
    Body(new): Body<NewCompanion>,
) -> Result<(StatusCode, Json<IssuedCompanion>), Problem> {
    require_sign_in(&person)?;
    let name = new.name.trim().to_ascii_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(Problem::new(
            Reason::InvalidName,
            "a companion's name is 1 to 63 letters, digits, dots, hyphens and underscores",
        ));
    }
    let token = CompanionToken::generate();
    let Json(record) =
        find(&person, person.create_companion(&token.hash(), &name, &new.allowed).await??).await?;
    Ok((StatusCode::CREATED, Json(IssuedCompanion { token: token.expose().to_owned(), record })))
}

/// Set who else may send work to one of the caller's companions.
///
/// The unfinished turns of anyone who is left off the list are cancelled.
#[utoipa::path(put, path = "/api/companions/{id}", operation_id = "share_companion", params(("id" = CompanionId, Path)),
    request_body = Sharing, responses((status = 200, body = Companion)))]
pub async fn share(
    SignedIn(person): SignedIn,
    Path(id): Path<CompanionId>,
    Body(sharing): Body<Sharing>,
) -> Reply<Companion> {
    require_sign_in(&person)?;
    person.share_companion(id, &sharing.allowed).await??;
    find(&person, id).await
}

/// Revoke one of the caller's companions, which closes its sessions.
#[utoipa::path(delete, path = "/api/companions/{id}", operation_id = "revoke_companion", params(("id" = CompanionId, Path)),
    responses((status = 204)))]
pub async fn revoke(SignedIn(person): SignedIn, Path(id): Path<CompanionId>) -> Result<StatusCode, Problem> {
    person.revoke_companion(id).await??;
    Ok(StatusCode::NO_CONTENT)
}

fn require_sign_in(person: &Person) -> Result<(), Problem> {
    if person.by_personal_token() {
        return Err(Problem::new(
            Reason::NeedsSignIn,
            "a token cannot make or share a companion; sign in to do that",
        ));
    }
    Ok(())
}

async fn find(person: &Person, id: CompanionId) -> Reply<Companion> {
    person.companion(id).await?.map(Json).ok_or_else(|| Problem::no_such("companion"))
}
