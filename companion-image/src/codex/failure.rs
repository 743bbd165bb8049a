//! Reads the error with which one of Codex's turns failed.

use serde::Deserialize;
use serde_json::Value;

/// Codex gives a broken connection no code, only a message that starts with this.
const DISCONNECTED: &str = "stream disconnected before completion";

#[derive(Debug, PartialEq)]
pub struct Failure {
    pub message: String,
    /// The model API's status, if it answered.
    pub status: Option<u16>,
    /// True if the same request may succeed later.
    pub is_transient: bool,
}

impl Failure {
    pub fn of(error: &Value) -> Self {
        let (text, code) = (
            error["message"].as_str().unwrap_or("Codex stopped before it had answered"),
            &error["codexErrorInfo"],
        );
        let connection =
            code.as_object().and_then(|code| code.values().find_map(|part| part.get("httpStatusCode")));
        let status = match code.as_str() {
            Some("internalServerError") => Some(500),
            Some("serverOverloaded") => Some(529),
            Some("rateLimitExceeded") => Some(429),
            _ => connection.and_then(|status| u16::deserialize(status).ok()),
        };
        let is_transient = match status {
            Some(status) => matches!(status, 408 | 409 | 429 | 500..),
            None => connection.is_some() || text.starts_with(DISCONNECTED),
        };
        // Codex quotes a 400's whole body, and ends any other refusal with the gateway's address.
        let body: Value = serde_json::from_str(text).unwrap_or_default();
        let message = body["error"]["message"].as_str().unwrap_or(text);
        Self {
            message: message.rsplit_once(", url: ").map_or(message, |(start, _)| start).into(),
            status,
            is_transient,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_outage_is_worth_waiting_for_and_a_refusal_keeps_its_words() {
        let status = |status: u16| json!({"httpConnectionFailed": {"httpStatusCode": status}});
        let failure =
            |message: &str, code: Value| Failure::of(&json!({"message": message, "codexErrorInfo": code}));
        assert!(failure("", status(503)).is_transient && failure("", json!("serverOverloaded")).is_transient);
        assert!(failure("stream disconnected before completion: closed", json!("other")).is_transient);
        let spent = failure("unexpected status 402: hangar: spent, url: http://gateway/", status(402));
        assert_eq!((&*spent.message, spent.is_transient), ("unexpected status 402: hangar: spent", false));
        let screened = failure(r#"{"error": {"message": "hangar: no"}}"#, json!("other"));
        assert_eq!((&*screened.message, screened.is_transient), ("hangar: no", false));
    }
}
