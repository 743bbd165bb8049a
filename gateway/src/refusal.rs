//! Why a request goes no further.

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{AppendHeaders, IntoResponse, Response};
use hangar_domain::outcome::Cause;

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

    /// The URL stays out of it, since a signed link is a credential.
    pub fn unreachable(whom: &str, error: reqwest::Error) -> Self {
        Self::bad_gateway(format!("no answer from {whom}: {:#}", anyhow::Error::new(error.without_url())))
    }
}

/// Git shows a refusal only if it is plain text, and sends credentials only after a challenge.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Basic realm=\"hangar\""));
        (self.status, AppendHeaders(challenge), format!("hangar: {}\n", self.message)).into_response()
    }
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        let status = match &*cause.reason {
            "Revoked" => StatusCode::UNAUTHORIZED,
            "BudgetSpent" => StatusCode::PAYMENT_REQUIRED,
            _ => StatusCode::FORBIDDEN,
        };
        Self::new(status, cause.message)
    }
}

impl From<hangar_store::Error> for Refusal {
    fn from(error: hangar_store::Error) -> Self {
        tracing::error!("{error}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the gateway cannot reach its database; try again shortly")
    }
}
