//! The gateway's error response: an HTTP status, and a message that says why the request was refused or failed.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_gateway(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, message)
    }

    /// Reports a failed upstream request. The message omits the URL, because a signed URL is a credential.
    pub fn unreachable(whom: &str, error: reqwest::Error) -> Self {
        Self::bad_gateway(format!("no answer from {whom}: {:#}", anyhow::Error::new(error.without_url())))
    }
}

/// The body is plain text, because git prints no other kind of error body. A 401 includes a Basic challenge, because
/// git sends credentials only after one.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Basic realm=\"hangar\""));
        (self.status, AppendHeaders(challenge), format!("hangar: {}\n", self.message)).into_response()
    }
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        let status = match cause.reason() {
            Reason::Revoked => StatusCode::UNAUTHORIZED,
            Reason::BudgetSpent => StatusCode::PAYMENT_REQUIRED,
            _ => StatusCode::FORBIDDEN,
        };
        Self::new(status, cause.message)
    }
}

impl From<hangar_store::Error> for Refusal {
    fn from(error: hangar_store::Error) -> Self {
        tracing::error!("{error}");
        if error.is_transient() {
            Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the gateway cannot reach its database; try again shortly",
            )
        } else {
            Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the gateway failed because of a bug; its log has the details",
            )
        }
    }
}
