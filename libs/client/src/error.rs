//! Why a request failed.

use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use reqwest::{Response, StatusCode};
use serde::Deserialize;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Hangar answered with an error.
    #[error("{cause}")]
    Refused { status: StatusCode, cause: Cause },
    #[error("cannot reach Hangar")]
    Connection(#[from] reqwest::Error),
    /// Something other than Hangar answered, such as a proxy in front of it.
    #[error("the server answered {0}, and not as Hangar does")]
    NotHangar(StatusCode),
    #[error("cannot read Hangar's answer; the server may be older than this program")]
    Unreadable(#[from] serde_json::Error),
}

#[derive(Deserialize)]
struct Problem {
    reason: String,
    detail: String,
}

impl Error {
    pub(crate) async fn of(response: Response) -> Self {
        let status = response.status();
        match response.json::<Problem>().await {
            Ok(Problem { reason, detail }) => Self::Refused { status, cause: Cause::new(reason, detail) },
            Err(_) => Self::NotHangar(status),
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Refused { cause, .. } => Some(cause.reason()),
            _ => None,
        }
    }

    /// True if the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Refused { cause, .. } => {
                matches!(cause.reason(), Reason::DatabaseUnavailable | Reason::RateLimited)
            }
            Self::Connection(error) => !error.is_builder(),
            Self::NotHangar(status) => status.is_server_error(),
            Self::Unreadable(_) => false,
        }
    }

    /// True if the request got as far as Hangar or its proxy, and only the answer is missing.
    pub(crate) fn may_have_arrived(&self) -> bool {
        match self {
            Self::Connection(error) => !error.is_connect() && !error.is_builder(),
            Self::NotHangar(status) => {
                [StatusCode::BAD_GATEWAY, StatusCode::GATEWAY_TIMEOUT].contains(status)
            }
            _ => false,
        }
    }

    /// True if Hangar has certainly not acted on the request.
    pub(crate) fn had_no_effect(&self) -> bool {
        matches!(self, Self::Connection(error) if error.is_connect())
            || self.reason() == Some(Reason::RateLimited)
    }
}
