//! Extracts the sandbox's token from a request. The database, not this module, decides whether the token is valid.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum_extra::headers::authorization::{Basic, Bearer};
use axum_extra::headers::{Authorization, HeaderMapExt};
use hangar_domain::token::{AgentToken, TokenHash};

use crate::refusal::Refusal;

/// The hash of the token that a request carries in `x-api-key`, as a bearer token or as a Basic password.
pub struct Agent(pub TokenHash);

impl<S: Sync> FromRequestParts<S> for Agent {
    type Rejection = Refusal;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let key = || headers.get("x-api-key")?.to_str().ok().map(AgentToken::from);
        let bearer = || headers.typed_get().map(|bearer: Authorization<Bearer>| bearer.token().into());
        let basic = || headers.typed_get().map(|basic: Authorization<Basic>| basic.password().into());
        let token = key().or_else(bearer).or_else(basic);
        token
            .map(|token| Self(token.hash()))
            .ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "send the sandbox's token"))
    }
}
