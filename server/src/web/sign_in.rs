//! Who a request is from.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use hangar_domain::api::Identity;
use hangar_domain::email::Email;
use hangar_domain::token::{SignInToken, TokenHash};
use hangar_store::app::Person;
use serde::Deserialize;
use utoipa::ToSchema;

use super::Web;
use crate::problem::{Body, Problem};

const COOKIE: &str = "hangar_sign_in";
const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);

/// A handler's only way to a person's data.
pub struct SignedIn(pub Person);

impl FromRequestParts<Web> for SignedIn {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let token = token(&CookieJar::from_headers(&parts.headers)).ok_or_else(not_signed_in)?;
        web.store.authenticate(&token).await?.map(Self).ok_or_else(not_signed_in)
    }
}

fn token(cookies: &CookieJar) -> Option<TokenHash> {
    cookies.get(COOKIE).map(|cookie| SignInToken::from(cookie.value()).hash())
}

fn not_signed_in() -> Problem {
    Problem::new("NotSignedIn", "sign in first")
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    #[schema(value_type = String)]
    email: Email,
}

/// Sign in with no password. Only under HANGAR_TRUSTED_LOGIN.
#[utoipa::path(post, path = "/api/login", request_body = Login,
    responses((status = 200, body = Identity), (status = "default", body = Problem, content_type = "application/problem+json")))]
pub async fn login(
    State(web): State<Web>,
    cookies: CookieJar,
    Body(login): Body<Login>,
) -> Result<(CookieJar, Json<Identity>), Problem> {
    if !web.trusted_login {
        return Err(Problem::new("NotFound", "trusted login is off"));
    }
    let token = SignInToken::generate();
    web.store.sign_in(&login.email, &token.hash(), LIFETIME).await??;
    let person = web.store.authenticate(&token.hash()).await?.ok_or_else(not_signed_in)?;
    let cookie =
        Cookie::build((COOKIE, token.expose().to_owned())).path("/").http_only(true).same_site(SameSite::Lax);
    Ok((cookies.add(cookie), Json(person.identity().clone())))
}

/// End this sign-in.
#[utoipa::path(post, path = "/api/logout", responses((status = 204)))]
pub async fn logout(State(web): State<Web>, cookies: CookieJar) -> Result<(StatusCode, CookieJar), Problem> {
    if let Some(token) = token(&cookies) {
        web.store.sign_out(&token).await?;
    }
    Ok((StatusCode::NO_CONTENT, cookies.remove(Cookie::build(COOKIE).path("/"))))
}

/// Who is signed in.
#[utoipa::path(get, path = "/api/me",
    responses((status = 200, body = Identity), (status = "default", body = Problem, content_type = "application/problem+json")))]
pub async fn me(SignedIn(person): SignedIn) -> Json<Identity> {
    Json(person.identity().clone())
}
