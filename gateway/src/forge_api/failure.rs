//! Why a call to a forge's API failed, and whether to try it again.

use axum::http::{HeaderMap, StatusCode};
use hangar_domain::text::truncate;
use serde_json::Value;

use crate::refusal::Refusal;

const LONGEST_PAUSE_SECONDS: u32 = 300;
/// How long to wait after a rate limit response that gives no time, as GitHub recommends.
const RATE_LIMIT_SECONDS: i64 = 60;

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub kind: Kind,
}

/// The kind of a failure, which decides whether and when the task is retried.
#[derive(Debug, PartialEq)]
pub enum Kind {
    Transient,
    /// Another job holds the branch. The database keeps the task back until that job has ended.
    Busy,
    /// Probably permanent, but retried twice, because the cause may be a token that was just rotated or an event that
    /// the forge does not list yet.
    LikelyPermanent,
    Refused(StatusCode),
    RateLimited {
        seconds: i64,
    },
}

impl Failure {
    pub fn transient(message: impl ToString) -> Self {
        Self { message: message.to_string(), kind: Kind::Transient }
    }

    pub fn likely_permanent(message: impl ToString) -> Self {
        Self { message: message.to_string(), kind: Kind::LikelyPermanent }
    }

    pub fn refused(status: StatusCode, message: impl ToString) -> Self {
        Self { message: message.to_string(), kind: Kind::Refused(status) }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, Kind::Refused(_))
    }

    pub fn is_not_found(&self) -> bool {
        self.kind == Kind::Refused(StatusCode::NOT_FOUND)
    }

    pub fn rate_limited(seconds: i64) -> Self {
        Self {
            message: format!("the forge's rate limit is spent for {seconds} s"),
            kind: Kind::RateLimited { seconds },
        }
    }

    /// Returns how long to wait before the next attempt, or `None` to give up.
    pub fn retry_seconds(&self, attempt: u16) -> Option<u32> {
        let pause = 2_u32.saturating_pow(attempt.into()).min(LONGEST_PAUSE_SECONDS);
        match self.kind {
            Kind::Transient => Some(pause),
            Kind::Busy => Some(0),
            Kind::LikelyPermanent => (attempt < 3).then_some(pause),
            Kind::Refused(_) => None,
            Kind::RateLimited { seconds } => u32::try_from(seconds).ok(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal.status {
            StatusCode::FORBIDDEN => Self::refused(refusal.status, refusal),
            _ => Self::transient(refusal),
        }
    }
}

impl From<hangar_store::Error> for Failure {
    fn from(error: hangar_store::Error) -> Self {
        Refusal::from(error).into()
    }
}

/// Reads a header such as `ratelimit-reset`. GitHub puts `x-` before its name, and GitLab does not.
pub fn header_number(headers: &HeaderMap, name: &str) -> Option<i64> {
    headers.get(name).or(headers.get(format!("x-{name}")))?.to_str().ok()?.parse().ok()
}

/// Converts an error response of the API to a `Failure`.
pub fn classify_error(status: StatusCode, headers: &HeaderMap, body: &Value, now: i64) -> Failure {
    let number = |name| header_number(headers, name);
    let details = body["errors"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|error| error["message"].as_str().or(error["field"].as_str()));
    // GitLab's message can also be a list or an object, or be under `error`.
    let message = body.get("message").or(body.get("error"));
    let message = message.map(|message| message.as_str().map_or(message.to_string(), Into::into));
    let words = message.as_deref().into_iter().chain(details).collect::<Vec<_>>().join(": ");
    let reset = number("ratelimit-reset")
        .filter(|_| number("ratelimit-remaining") == Some(0))
        .map(|at| at.saturating_sub(now));
    let wait = number("retry-after").or(reset);
    let kind = match status.as_u16() {
        403 | 429 if wait.is_some() || status == 429 || words.contains("rate limit") => {
            return Failure::rate_limited(wait.unwrap_or(RATE_LIMIT_SECONDS).clamp(1, 3600));
        }
        401 => Kind::LikelyPermanent,
        408 | 500.. => Kind::Transient,
        _ => Kind::Refused(status),
    };
    Failure {
        message: truncate(
            format!("the forge's API answered {status}: {words}").trim_end_matches([':', ' ']),
            500,
        ),
        kind,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_transient_failures_are_retried_and_no_sooner_than_asked() {
        let wait = |status, headers: &[(&str, &str)], message: &str| {
            let headers =
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            classify_error(
                StatusCode::from_u16(status).unwrap(),
                &headers,
                &json!({"message": message}),
                1000,
            )
            .retry_seconds(3)
        };
        assert_eq!(wait(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1090")], ""), Some(90));
        assert_eq!(
            wait(403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "1090")], "not accessible"),
            None
        );
        assert_eq!(wait(429, &[("retry-after", "7")], ""), Some(7));
        assert_eq!(wait(403, &[], "a secondary rate limit"), Some(60));
        assert_eq!([502, 401, 422, 301].map(|status| wait(status, &[], "")), [Some(8), None, None, None]);
    }
}
