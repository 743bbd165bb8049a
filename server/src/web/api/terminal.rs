//! The routes that exist for the `hangar` command: signing in with a code, signing out, and pulling a conversation.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use hangar_domain::api::{TerminalLogin, Token};
use hangar_domain::ids::SessionId;
use hangar_domain::reason::Reason;
use hangar_domain::token::{PersonalToken, random_code};
use serde::Deserialize;
use utoipa::ToSchema;

use super::tokens::MAX_DAYS;
use crate::problem::{Body, Path, Problem};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::limits::optional_name;

const CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// The code that the terminal shows. Letter case, spaces and hyphens are ignored.
    code: String,
    /// The name under which the token is listed.
    #[serde(default)]
    name: String,
}

/// Start a sign-in from a terminal. Someone then has ten minutes to approve its code.
#[utoipa::path(post, path = "/api/terminal-logins", security(()), responses((status = 201, body = TerminalLogin)))]
pub async fn start_login(State(web): State<Web>) -> Result<(StatusCode, Json<TerminalLogin>), Problem> {
    let (code, token) = (random_code(), PersonalToken::generate());
    web.store.start_terminal_login(&code, &token.hash(), CODE_LIFETIME).await?;
    let (start, end) = code.split_at(code.len() / 2);
    let (code, token) = (format!("{start}-{end}"), token.expose().to_owned());
    Ok((
        StatusCode::CREATED,
        Json(TerminalLogin { code, token, expires_in_seconds: CODE_LIFETIME.as_secs() }),
    ))
}

/// Approve a terminal's code, which gives it a personal token for 90 days. This requires a sign-in cookie.
#[utoipa::path(post, path = "/api/terminal-logins/approve", request_body = Approval, responses((status = 201, body = Token)))]
pub async fn approve_login(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(approval): Body<Approval>,
) -> Result<(StatusCode, Json<Token>), Problem> {
    if person.by_personal_token() {
        return Err(Problem::new(
            Reason::NeedsSignIn,
            "a token cannot approve a terminal; sign in to do that",
        ));
    }
    web.count_sign_in(&person.identity().email).await?;
    let code = approval.code.replace(|c: char| !c.is_alphanumeric(), "").to_uppercase();
    let name =
        optional_name(&approval.name, Reason::InvalidName)?.unwrap_or_else(|| "The hangar command".into());
    Ok((StatusCode::CREATED, Json(person.approve_terminal_login(&code, &name, MAX_DAYS).await??)))
}

/// Revoke the personal token that this request carries.
#[utoipa::path(delete, path = "/api/me/token", responses((status = 204)))]
pub async fn revoke_presented_token(SignedIn(person): SignedIn) -> Result<StatusCode, Problem> {
    person.revoke_presented_token().await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Get a session's conversation, as the agent's gzipped transcript.
///
/// This is only for the session's own person, and it is audited, because the transcript is not scrubbed of secrets.
#[utoipa::path(post, path = "/api/sessions/{id}/conversation", params(("id" = SessionId, Path)),
    responses((status = 200, body = String, content_type = "application/gzip")))]
pub async fn pull_conversation(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<SessionId>,
) -> Result<impl IntoResponse, Problem> {
    web.count_dispatch(&person).await?;
    Ok(([(CONTENT_TYPE, "application/gzip")], person.pull_conversation(id).await??))
}
