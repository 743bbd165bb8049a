//! Explains why a request's body, path or query could not be read, without the framework's own words.

use std::sync::LazyLock;

use axum::extract::rejection::{BytesRejection, JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use regex::Regex;

use super::Problem;

const TOO_LARGE: &str = "a request's body is limited to 1 MiB, and a message or a prompt to 128 KiB";

/// The framework's introduction, and the place in the JSON, which the field's name makes needless.
static WRAPPING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^Failed to [^:]*: |^Invalid URL: | at line \d+ column \d+$").expect("the pattern is valid")
});

fn problem(status: StatusCode, introduction: &str, text: &str) -> Problem {
    let message = match status {
        StatusCode::PAYLOAD_TOO_LARGE => TOO_LARGE.to_owned(),
        _ => format!("{introduction}{}", WRAPPING.replace_all(text, "")),
    };
    Problem::with_status(status, Cause::new(Reason::InvalidRequest, message))
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        problem(rejection.status(), "the request's body did not arrive: ", &rejection.body_text())
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        let is_malformed = matches!(rejection, JsonRejection::JsonSyntaxError(_));
        problem(
            rejection.status(),
            if is_malformed { "the body is not valid JSON: " } else { "" },
            &rejection.body_text(),
        )
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        let sentence = "This address is mistyped, or has been cut short.".to_owned();
        Self { sentence, ..problem(rejection.status(), "the address is not valid: ", &rejection.body_text()) }
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        problem(rejection.status(), "the address has a parameter that is not valid: ", &rejection.body_text())
    }
}
