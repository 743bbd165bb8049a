//! Routes for trusted login, signing out and reading the caller's identity.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum_extra::extract::CookieJar;
use hangar_domain::api::Identity;
use hangar_domain::email::Email;
use hangar_domain::reason::Reason;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::problem::{Body, Problem};
use crate::web::Web;
use crate::web::auth::SignedIn;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    #[schema(value_type = String)]
    email: Email,
}

/// Sign in with no password. This works only if the server runs with `HANGAR_TRUSTED_LOGIN`.
#[utoipa::path(post, path = "/api/login", request_body = Login, security(()), responses((status = 200, body = Identity)))]
pub async fn login(
    State(web): State<Web>,
    cookies: CookieJar,
    Body(login): Body<Login>,
) -> Result<(CookieJar, Json<Identity>), Problem> {
    if !web.trusted_login {
        return Err(Problem::new(Reason::NotFound, "trusted login is off"));
    }
    let (cookies, person) = web.sign_in(&login.email, cookies).await?;
    Ok((cookies, Json(person.identity().clone())))
}

/// Sign out, which ends the sign-in in the request's cookie.
#[utoipa::path(post, path = "/api/logout", security(()), responses((status = 204)))]
pub async fn logout(State(web): State<Web>, cookies: CookieJar) -> Result<(StatusCode, CookieJar), Problem> {
    Ok((StatusCode::NO_CONTENT, web.sign_out(cookies).await?))
}

/// Read the caller's identity.
#[utoipa::path(get, path = "/api/me", responses((status = 200, body = Identity)))]
pub async fn me(SignedIn(person): SignedIn) -> Json<Identity> {
    Json(person.identity().clone())
}
