//! Errors as `application/problem+json`.

mod rejection;
mod status;

use axum::extract::{FromRequest, FromRequestParts};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde::Serialize;
use utoipa::ToSchema;

use crate::render::sentence;

/// Large enough for the longest message, even if JSON escapes every byte of it.
pub const MAX_BODY_BYTES: usize = 1024 * 1024;

/// The body of an error response.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    /// The HTTP status's reason phrase, such as `Not Found`.
    pub title: &'static str,
    status: u16,
    /// A machine-readable error code in CamelCase. The conditions of Hangar's Kubernetes resources use the same
    /// codes.
    pub reason: String,
    /// What happened, and what can be done.
    pub detail: String,
    /// The same as `detail`, as Hangar's pages word it.
    pub sentence: String,
    #[serde(skip)]
    retry_after_seconds: Option<i32>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Cause::new(reason, message).into()
    }

    pub fn no_such(what: &str) -> Self {
        Self::new(Reason::NotFound, format!("there is no such {what}"))
    }

    pub fn rate_limited(what: &str, per_minute: u32, wait_seconds: i32) -> Self {
        let message = format!("the limit is {per_minute} {what} a minute; try again in {wait_seconds} s");
        Self { retry_after_seconds: Some(wait_seconds), ..Self::new(Reason::RateLimited, message) }
    }

    fn with_status(status: StatusCode, Cause { reason, message }: Cause) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            reason,
            sentence: sentence::plain(&message),
            detail: message,
            retry_after_seconds: None,
        }
    }
}

impl From<Cause> for Problem {
    fn from(cause: Cause) -> Self {
        Self::with_status(status::of(cause.reason()), cause)
    }
}

impl From<hangar_store::Error> for Problem {
    fn from(error: hangar_store::Error) -> Self {
        tracing::error!("{error}");
        if error.is_transient() {
            Self::new(Reason::DatabaseUnavailable, "the database did not answer; try again")
        } else {
            Self::new(
                Reason::InternalError,
                "Hangar failed because of a bug; the server's log has the details",
            )
        }
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        tracing::error!("a page did not render: {error}");
        Self::new(Reason::PageFailed, error)
    }
}

/// The response also carries the `Problem` as an extension, so that middleware can render it as an HTML page.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge =
            AppendHeaders((status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer")));
        let retry = AppendHeaders(self.retry_after_seconds.map(|seconds| (RETRY_AFTER, seconds)));
        let kind = [(CONTENT_TYPE, "application/problem+json")];
        (status, challenge, retry, kind, axum::Extension(self.clone()), axum::Json(self)).into_response()
    }
}

/// Extracts a JSON request body, and rejects an invalid one with a [`Problem`].
#[derive(FromRequest)]
#[from_request(via(axum::Json), rejection(Problem))]
pub struct Body<T>(pub T);

/// Extracts path parameters, and rejects invalid ones with a [`Problem`].
#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Path), rejection(Problem))]
pub struct Path<T>(pub T);

/// Extracts a query string, and rejects an invalid one with a [`Problem`].
#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Query), rejection(Problem))]
pub struct Query<T>(pub T);

pub type Reply<T> = Result<axum::Json<T>, Problem>;
