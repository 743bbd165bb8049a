//! Errors as `application/problem+json`.

use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{FromRequest, FromRequestParts};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hangar_domain::outcome::Cause;
use serde_json::json;

#[derive(Debug)]
pub struct Problem(pub StatusCode, pub Cause);

impl Problem {
    pub fn new(status: StatusCode, reason: &str, message: impl ToString) -> Self {
        Self(status, Cause::new(reason, message))
    }

    pub fn conflict(cause: Cause) -> Self {
        Self(StatusCode::CONFLICT, cause)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, cause) = self;
        let body = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "reason": cause.reason,
            "detail": cause.message,
        });
        let challenge =
            AppendHeaders((status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer")));
        (status, challenge, [(CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response()
    }
}

impl From<hangar_store::Error> for Problem {
    fn from(error: hangar_store::Error) -> Self {
        tracing::error!("{error}");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "DatabaseUnavailable",
            "the database did not answer; try again",
        )
    }
}

macro_rules! from_rejection {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Problem {
            fn from(rejection: $rejection) -> Self {
                Self::new(rejection.status(), "InvalidRequest", rejection.body_text())
            }
        }
    )*};
}
from_rejection!(JsonRejection, PathRejection);

/// A JSON request body, refused as a [`Problem`].
#[derive(FromRequest)]
#[from_request(via(axum::Json), rejection(Problem))]
pub struct Body<T>(pub T);

/// A part of the path, refused as a [`Problem`].
#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Path), rejection(Problem))]
pub struct Path<T>(pub T);
