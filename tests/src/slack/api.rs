//! The double's Web API, written from Slack's reference. It allows only what the scopes in Hangar's manifest allow.

use std::collections::HashMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{BOT, Mishap, Records, Slack, TEAM, TOKEN};

const MANIFEST: &str = include_str!("../../../docs/examples/slack-manifest.yaml");
/// The pages are small, so that every reader has to follow the cursor.
const PAGE_SIZE: usize = 3;

type Arguments = HashMap<String, String>;

pub async fn call(
    State(slack): State<Slack>,
    Path(method): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut arguments: Arguments =
        url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
    match serde_json::from_slice::<HashMap<String, Value>>(&body) {
        Ok(fields) => arguments.extend(
            fields
                .into_iter()
                .map(|(name, value)| (name, value.as_str().map_or(value.to_string(), Into::into))),
        ),
        Err(_) => arguments.extend(url::form_urlencoded::parse(&body).into_owned()),
    }
    let mut records = slack.records();
    records.calls.push((method.clone(), std::time::Instant::now()));
    let mishap = records.mishaps.remove(&*method);
    if let Some(Mishap::RateLimit(seconds)) = mishap {
        let body = Json(json!({"ok": false, "error": "ratelimited"}));
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())], body).into_response();
    }
    if let Some(Mishap::Refusal(error)) = mishap {
        return Json(json!({"ok": false, "error": error})).into_response();
    }
    let is_authorised = headers.get("authorization").is_some_and(|value| *value == format!("Bearer {TOKEN}"));
    match if is_authorised { answer(&mut records, &method, &arguments) } else { Err("invalid_auth") } {
        _ if mishap.is_some() => StatusCode::BAD_GATEWAY.into_response(),
        Err(error) => Json(json!({"ok": false, "error": error})).into_response(),
        Ok(mut fields) => {
            fields["ok"] = json!(true);
            Json(fields).into_response()
        }
    }
}

fn require(scope: &str) -> Result<(), &'static str> {
    let manifest: Value = serde_saphyr::from_str(MANIFEST).unwrap();
    manifest["oauth_config"]["scopes"]["bot"]
        .as_array()
        .unwrap()
        .contains(&json!(scope))
        .then_some(())
        .ok_or("missing_scope")
}

fn answer(records: &mut Records, method: &str, arguments: &Arguments) -> Result<Value, &'static str> {
    let needed = |name: &str| arguments.get(name).map(String::as_str).ok_or("invalid_arguments");
    let user = |found: Option<&Value>, absent| {
        require("users:read").and(require("users:read.email"))?;
        Ok(json!({"user": found.ok_or(absent)?}))
    };
    match method {
        "auth.test" => Ok(json!({"team_id": TEAM, "user_id": BOT, "bot_id": "B1"})),
        "users.info" => user(records.users.get(needed("user")?), "user_not_found"),
        "users.lookupByEmail" => {
            let email = needed("email")?;
            let has_email =
                |user: &&Value| user["profile"]["email"].as_str().unwrap().eq_ignore_ascii_case(email);
            user(records.users.values().find(has_email), "users_not_found")
        }
        "conversations.replies" => {
            require("channels:history")?;
            let (channel, thread, oldest) =
                (needed("channel")?, needed("ts")?, arguments.get("oldest").map(String::as_str));
            let is_listed = |message: &&Value| {
                let is_reply = message["thread_ts"] == thread && message["ts"].as_str() > oldest;
                message["channel"] == channel
                    && message["visible_to"].is_null()
                    && (message["ts"] == thread || is_reply)
            };
            let start = arguments.get("cursor").map_or(0, |cursor| cursor.parse().unwrap());
            let rest = Vec::from_iter(records.messages.iter().filter(is_listed).skip(start));
            let cursor = if rest.len() > PAGE_SIZE { (start + PAGE_SIZE).to_string() } else { String::new() };
            Ok(
                json!({"messages": rest[..rest.len().min(PAGE_SIZE)], "has_more": !cursor.is_empty(), "response_metadata": {"next_cursor": cursor}}),
            )
        }
        "chat.postMessage" | "chat.postEphemeral" => {
            let mut message = content(arguments)?;
            (message["channel"], message["thread_ts"]) =
                (json!(needed("channel")?), json!(arguments.get("thread_ts")));
            (message["user"], message["bot_id"]) = (json!(BOT), json!("B1"));
            message["unfurls"] =
                json!(["unfurl_links", "unfurl_media"].iter().any(|name| needed(name) != Ok("false")));
            if method == "chat.postMessage" {
                return Ok(json!({"ts": records.add(message)["ts"], "channel": needed("channel")?}));
            }
            message["visible_to"] = json!(needed("user")?);
            Ok(json!({"message_ts": records.add(message)["ts"]}))
        }
        "chat.update" => {
            let (channel, ts, changed) = (needed("channel")?, needed("ts")?, content(arguments)?);
            let message = records
                .messages
                .iter_mut()
                .find(|message| message["channel"] == channel && message["ts"] == ts);
            let message = message.ok_or("message_not_found")?;
            (message["text"], message["blocks"]) = (changed["text"].clone(), changed["blocks"].clone());
            Ok(json!({"ts": ts, "channel": channel}))
        }
        _ => Err("unknown_method"),
    }
}

fn content(arguments: &Arguments) -> Result<Value, &'static str> {
    require("chat:write")?;
    let blocks = arguments
        .get("blocks")
        .map_or(Ok(Value::Null), |text| text.parse())
        .map_err(|_| "invalid_blocks_format")?;
    if blocks.to_string().contains(r#""text":"""#) {
        return Err("invalid_blocks");
    }
    Ok(json!({"type": "message", "text": arguments.get("text").ok_or("no_text")?, "blocks": blocks}))
}
