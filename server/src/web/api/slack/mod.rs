//! Receives Slack's events and clicks. The server only checks and stores them, so that it can answer within Slack's
//! three seconds. The gateway has the bot's token, and later asks Slack who the user is.

pub(super) mod payload;

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use hangar_domain::reason::Reason;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::problem::{MAX_BODY_BYTES, Problem};
use crate::web::Web;

/// How far the time in a signature may be from the server's, so that a recorded request cannot be played again later.
const MAX_AGE_SECONDS: u64 = 5 * 60;
/// Slack sends an event again if the answer is an error, or takes over three seconds.
const STORE_TIMEOUT: Duration = Duration::from_millis(2500);

/// Receive an event or a click from Slack. It must be signed with the app's signing secret.
#[utoipa::path(post, path = "/api/slack", operation_id = "receive_slack", security(()),
    params(("X-Slack-Signature" = Option<String>, Header), ("X-Slack-Request-Timestamp" = Option<String>, Header)),
    request_body = Object, responses((status = 200)))]
pub async fn receive(State(web): State<Web>, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let unsigned = || {
        Problem::new(
            Reason::BadSignature,
            "the request was not signed with Slack's signing secret in the last five minutes",
        )
    };
    let secret = signing_secret(&web).await.ok_or_else(unsigned)?;
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await;
    let body =
        body.map_err(|_| Problem::new(Reason::WebhookTooLarge, "a request from Slack is limited to 1 MiB"))?;
    if !is_signed(
        &body,
        &secret,
        header("x-slack-request-timestamp"),
        header("x-slack-signature"),
        Timestamp::now(),
    ) {
        return Err(unsigned());
    }
    // An event is JSON, and a click is a form with JSON in one field.
    let field = url::form_urlencoded::parse(&body).next().filter(|(name, _)| name == "payload");
    let sent: Value = serde_json::from_slice(field.as_ref().map_or(&*body, |(_, value)| value.as_bytes()))
        .map_err(|error| Problem::new(Reason::InvalidRequest, format!("the request is not JSON: {error}")))?;
    if sent["type"] == "url_verification" {
        return Ok(Json(json!({"challenge": sent["challenge"]})).into_response());
    }
    if let Some(incoming) = payload::read(&sent) {
        let storing = web.store.note_slack_request(&incoming, web.rates.dispatches_per_minute);
        let too_slow =
            |_| Problem::new(Reason::DatabaseUnavailable, "the database took too long; send this again");
        tokio::time::timeout(STORE_TIMEOUT, storing).await.map_err(too_slow)??;
    }
    Ok(().into_response())
}

async fn signing_secret(web: &Web) -> Option<String> {
    let secret = tokio::fs::read_to_string(web.slack_signing_secret.as_ref()?).await;
    let secret =
        secret.inspect_err(|error| tracing::warn!("cannot read Slack's signing secret: {error}")).ok()?;
    Some(secret.trim().to_owned()).filter(|secret| !secret.is_empty())
}

fn is_signed(body: &[u8], secret: &str, timestamp: &str, signature: &str, now: Timestamp) -> bool {
    let signature =
        signature.strip_prefix("v0=").and_then(|digits| hex::decode(digits).ok()).unwrap_or_default();
    let matches = |mac: Hmac<Sha256>| {
        mac.chain_update(format!("v0:{timestamp}:")).chain_update(body).verify_slice(&signature).is_ok()
    };
    timestamp.parse().is_ok_and(|at| now.as_second().abs_diff(at) <= MAX_AGE_SECONDS)
        && Hmac::new_from_slice(secret.as_bytes()).is_ok_and(matches)
}
