//! Errors as `application/problem+json`.

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{FromRequest, FromRequestParts};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hangar_domain::outcome::Cause;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    /// The HTTP status, in words.
    title: &'static str,
    status: u16,
    /// The same reason as on a resource's condition.
    reason: String,
    /// What happened, and what can be done.
    detail: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl ToString) -> Self {
        Cause::new(reason, message).into()
    }

    pub fn no_such(what: &str) -> Self {
        Self::new("NotFound", format!("there is no such {what}"))
    }

    fn with_status(status: StatusCode, Cause { reason, message }: Cause) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            reason,
            detail: message,
        }
    }
}

impl From<Cause> for Problem {
    fn from(cause: Cause) -> Self {
        let status = match &*cause.reason {
            "NotSignedIn" | "Revoked" => StatusCode::UNAUTHORIZED,
            "NotOnRoster" | "NotAnAdmin" | "BranchNamingNotAllowed" | "CrossSite" => StatusCode::FORBIDDEN,
            "NotFound" | "RepositoryNotFound" => StatusCode::NOT_FOUND,
            "MethodNotAllowed" => StatusCode::METHOD_NOT_ALLOWED,
            "DatabaseUnavailable" => StatusCode::SERVICE_UNAVAILABLE,
            reason if reason.starts_with("Invalid") => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::CONFLICT,
        };
        Self::with_status(status, cause)
    }
}

impl From<hangar_store::Error> for Problem {
    fn from(error: hangar_store::Error) -> Self {
        tracing::error!("{error}");
        Self::new("DatabaseUnavailable", "the database did not answer; try again")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge =
            AppendHeaders((status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer")));
        (status, challenge, [(CONTENT_TYPE, "application/problem+json")], axum::Json(self)).into_response()
    }
}

macro_rules! from_rejection {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Problem {
            fn from(rejection: $rejection) -> Self {
                Self::with_status(rejection.status(), Cause::new("InvalidRequest", rejection.body_text()))
            }
        }
    )*};
}
from_rejection!(JsonRejection, PathRejection, QueryRejection);

/// A JSON request body, refused as a [`Problem`].
#[derive(FromRequest)]
#[from_request(via(axum::Json), rejection(Problem))]
pub struct Body<T>(pub T);

/// A part of the path, refused as a [`Problem`].
#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Path), rejection(Problem))]
pub struct Path<T>(pub T);

/// A query string, refused as a [`Problem`].
#[derive(FromRequestParts)]
#[from_request(via(axum::extract::Query), rejection(Problem))]
pub struct Query<T>(pub T);

pub type Reply<T> = Result<axum::Json<T>, Problem>;
