//! Routes to manage personal API tokens.

use axum::Json;
use axum::http::StatusCode;
use hangar_domain::api::{Page, Paging, Token};
use hangar_domain::ids::TokenId;
use hangar_domain::reason::Reason;
use hangar_domain::token::PersonalToken;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::auth::SignedIn;
use crate::web::limits::name;

const DEFAULT_DAYS: u16 = 30;
/// Tokens must expire, because a person's groups are read only at sign-in. A token keeps working after its owner has
/// left a group.
pub const MAX_DAYS: u16 = 90;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    name: String,
    /// The token's lifetime in days, from 1 to 90. The default is 30.
    expires_in_days: Option<u16>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedToken {
    /// The token to send as `Authorization: Bearer`. It is returned only this once.
    token: String,
    #[serde(flatten)]
    record: Token,
}

/// List the caller's personal tokens, newest first.
#[utoipa::path(get, path = "/api/tokens", operation_id = "list_tokens", params(Paging),
    responses((status = 200, body = Page<Token>)))]
pub async fn list(SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Reply<Page<Token>> {
    Ok(Json(person.tokens(&paging).await??))
}

/// Create a personal token.
///
/// This requires a sign-in cookie, because a token that could create tokens could renew itself forever.
#[utoipa::path(post, path = "/api/tokens", operation_id = "create_token", request_body = NewToken,
    responses((status = 201, body = IssuedToken)))]
pub async fn create(
    SignedIn(person): SignedIn,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>), Problem> {
    if person.by_personal_token() {
        return Err(Problem::new(Reason::NeedsSignIn, "a token cannot make another; sign in to make one"));
    }
    let days = new.expires_in_days.unwrap_or(DEFAULT_DAYS);
    if !(1..=MAX_DAYS).contains(&days) {
        return Err(Problem::new(Reason::InvalidRequest, "a token lasts from 1 to 90 days"));
    }
    let token = PersonalToken::generate();
    let record = person.create_token(&token.hash(), &name(&new.name)?, days).await??;
    Ok((StatusCode::CREATED, Json(IssuedToken { token: token.expose().to_owned(), record })))
}

/// Revoke one of the caller's tokens.
#[utoipa::path(delete, path = "/api/tokens/{id}", operation_id = "revoke_token", params(("id" = TokenId, Path)),
    responses((status = 204)))]
pub async fn revoke(SignedIn(person): SignedIn, Path(id): Path<TokenId>) -> Result<StatusCode, Problem> {
    person.revoke_token(id).await??;
    Ok(StatusCode::NO_CONTENT)
}
