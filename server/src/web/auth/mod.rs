//! Authentication: finds out who sent a request, and signs people in and out.

mod attempt;
mod claims;
mod flow;
mod id_token;
mod provider;

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use axum_extra::headers::authorization::Bearer;
use axum_extra::headers::{Authorization, HeaderMapExt};
pub use flow::{callback, local_path, start};
use hangar_domain::email::Email;
use hangar_domain::reason::Reason;
use hangar_domain::token::{PersonalToken, SignInToken};
use hangar_store::app::{Person, Proof};
pub use provider::Provider;

use super::Web;
use crate::problem::Problem;

pub const COOKIE: &str = "hangar_sign_in";
const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);

/// Extracts the authenticated caller. This is the only way for a handler to reach a person's data.
pub struct SignedIn(pub Person);

impl FromRequestParts<Web> for SignedIn {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let proof = web.proof(&parts.headers).ok_or_else(not_signed_in)?;
        let person = web.store.authenticate(proof).await?.ok_or_else(not_signed_in)?;
        web.reads.wait_for_turn(person.identity().id, parts).await;
        Ok(Self(person))
    }
}

/// Extracts the caller, and refuses anyone but an admin. Without it, row-level security would give a member an empty
/// result, which is safe but misleading.
pub struct Admin(pub Person);

impl FromRequestParts<Web> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let SignedIn(person) = SignedIn::from_request_parts(parts, web).await?;
        if !person.identity().is_admin() {
            return Err(Problem::new(Reason::NotAnAdmin, "this is for admins only"));
        }
        Ok(Self(person))
    }
}

fn not_signed_in() -> Problem {
    Problem::new(
        Reason::NotSignedIn,
        "sign in, or send a personal token that has not expired or been revoked",
    )
}

impl Web {
    /// Finds the request's personal token, or else its sign-in cookie. Any other bearer token is ignored, because a
    /// reverse proxy may add one of its own.
    fn proof(&self, headers: &HeaderMap) -> Option<Proof> {
        let bearer = headers.typed_get::<Authorization<Bearer>>();
        match bearer.and_then(|bearer| PersonalToken::recognise(bearer.token())) {
            Some(token) => Some(Proof { token: token.hash(), personal: true }),
            None => self.sign_in_token(&CookieJar::from_headers(headers)).map(sign_in_proof),
        }
    }

    fn sign_in_token(&self, cookies: &CookieJar) -> Option<SignInToken> {
        cookies.get(&self.cookie_name(COOKIE)).map(|cookie| cookie.value().into())
    }

    /// Adds the `__Host-` prefix, which stops a sibling subdomain from setting the cookie. Browsers accept that
    /// prefix only over TLS.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}{name}", if self.behind_tls { "__Host-" } else { "" })
    }

    /// Builds a cookie. A `lifetime` of zero removes the cookie from the browser.
    fn cookie(&self, name: &str, value: &str, lifetime: Duration) -> Cookie<'static> {
        Cookie::build((self.cookie_name(name), value.to_owned()))
            .path("/")
            .http_only(true)
            .secure(self.behind_tls)
            .same_site(SameSite::Lax)
            .max_age(lifetime.try_into().unwrap_or_default())
            .build()
    }

    pub async fn sign_in(&self, email: &Email, cookies: CookieJar) -> Result<(CookieJar, Person), Problem> {
        self.count_sign_in(email).await?;
        let token = SignInToken::generate();
        self.store.sign_in(email, &token.hash(), LIFETIME).await??;
        let cookies = cookies.add(self.cookie(COOKIE, token.expose(), LIFETIME));
        Ok((cookies, self.store.authenticate(sign_in_proof(token)).await?.ok_or_else(not_signed_in)?))
    }

    pub async fn sign_out(&self, cookies: CookieJar) -> Result<CookieJar, Problem> {
        if let Some(token) = self.sign_in_token(&cookies) {
            self.store.sign_out(&token.hash()).await?;
        }
        Ok(cookies.add(self.cookie(COOKIE, "", Duration::ZERO)))
    }
}

fn sign_in_proof(token: SignInToken) -> Proof {
    Proof { token: token.hash(), personal: false }
}
