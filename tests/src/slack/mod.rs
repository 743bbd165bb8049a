//! A double of a Slack workspace. It serves the Web API, and sends Hangar the signed events and clicks of its users.

mod api;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::Router;
use axum::routing::any;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{MEMBER1, MEMBER2, eventually, unique};

pub const TOKEN: &str = "the-bots-token";
pub const SIGNING_SECRET: &str = "the-signing-secret";
pub const CHANNEL: &str = "C0123456789";
pub const BOT: &str = "UBOT";
const TEAM: &str = "T1";

/// What goes wrong with the next call of a method.
#[derive(Clone, Copy)]
pub enum Mishap {
    RateLimit(u64),
    /// The call takes effect, but its caller gets an error.
    LostAnswer,
    Refusal(&'static str),
}

#[derive(Default)]
pub struct Records {
    pub users: BTreeMap<String, Value>,
    /// Every message, oldest first. One that only a single user sees has `visible_to`.
    pub messages: Vec<Value>,
    pub calls: Vec<(String, Instant)>,
    pub mishaps: HashMap<&'static str, Mishap>,
}

impl Records {
    fn add(&mut self, mut message: Value) -> Value {
        message["ts"] = json!(format!("{}.{:06}", jiff::Timestamp::now().as_second(), self.messages.len()));
        self.messages.push(message.clone());
        message
    }
}

#[derive(Clone)]
pub struct Slack {
    records: Arc<Mutex<Records>>,
    pub api_url: String,
    /// The URL to which events and clicks go.
    pub request_url: String,
}

impl Slack {
    /// Starts a workspace in which `U1` and `U2` are members 1 and 2. The other users are named for what they are, and
    /// all but `UOFFROSTER` claim member 1's address.
    pub async fn start(address: &str) -> Self {
        let listener = tokio::net::TcpListener::bind(address).await.unwrap();
        let api_url = format!("http://{}/api/", listener.local_addr().unwrap());
        let slack = Self { records: Arc::default(), api_url, request_url: String::new() };
        for (id, email, field, value) in [
            ("U1", "Member1@example.com", "is_admin", json!(false)),
            ("U2", MEMBER2, "is_admin", json!(false)),
            ("UOFFROSTER", "newcomer@example.com", "is_admin", json!(false)),
            ("UGUEST", MEMBER1, "is_restricted", json!(true)),
            ("UFOREIGN", MEMBER1, "team_id", json!("T2")),
            ("UUNCONFIRMED", MEMBER1, "is_email_confirmed", json!(false)),
        ] {
            let mut user =
                json!({"id": id, "team_id": TEAM, "is_email_confirmed": true, "profile": {"email": email}});
            user[field] = value;
            slack.records().users.insert(id.into(), user);
        }
        let routes = Router::new().route("/api/{method}", any(api::call)).with_state(slack.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        slack
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap()
    }

    /// Adds a user's message to the channel, or to the thread that `parent` starts, and returns it.
    pub fn say(&self, user: &str, parent: Option<&Value>, text: &str) -> Value {
        let text = text
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace("@Hangar", &format!("<@{BOT}>"));
        let thread = parent.map(|parent| &parent["ts"]);
        self.records().add(
            json!({"type": "message", "channel": CHANNEL, "user": user, "thread_ts": thread, "text": text}),
        )
    }

    /// Like [`Self::say`], but mentions the bot, and tells Hangar.
    pub async fn mention(&self, user: &str, parent: Option<&Value>, text: &str) -> Value {
        let message = self.say(user, parent, &format!("@Hangar {text}"));
        assert_eq!(self.send(event_for(&message), 0).await.status(), 200);
        message
    }

    /// Clicks the button with this label. `ticked` has the labels of the options that the user has ticked.
    pub async fn click(&self, user: &str, message: &Value, label: &str, ticked: &[&str]) {
        let blocks = message["blocks"].as_array().unwrap();
        let elements =
            Vec::from_iter(blocks.iter().filter_map(|block| block["elements"].as_array()).flatten());
        let mut action = (*elements.iter().find(|element| element["text"]["text"] == label).unwrap()).clone();
        action["action_ts"] = json!(unique("time"));
        let state = elements.iter().enumerate().filter_map(|(number, element)| {
            let mut chosen = element["options"]
                .as_array()?
                .iter()
                .filter(|option| ticked.iter().any(|label| option["text"]["text"] == *label));
            let state = match element["type"] == "checkboxes" {
                true => json!({"selected_options": Vec::from_iter(chosen)}),
                false => json!({"selected_option": chosen.next()}),
            };
            Some((format!("block-{number}"), json!({element["action_id"].as_str()?: state})))
        });
        let payload = json!({"type": "block_actions", "user": {"id": user}, "channel": {"id": message["channel"]}, "message": message,
            "actions": [action], "state": {"values": serde_json::Map::from_iter(state)}});
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("payload", &payload.to_string())
            .finish();
        assert_eq!(self.send(form, 0).await.status(), 200);
    }

    /// Sends Hangar a body that was signed `age_seconds` ago.
    pub async fn send(&self, body: String, age_seconds: i64) -> reqwest::Response {
        let time = jiff::Timestamp::now().as_second() - age_seconds;
        let mac = Hmac::<Sha256>::new_from_slice(SIGNING_SECRET.as_bytes())
            .unwrap()
            .chain_update(format!("v0:{time}:{body}"));
        let request =
            reqwest::Client::new().post(&self.request_url).header("x-slack-request-timestamp", time);
        let request =
            request.header("x-slack-signature", format!("v0={}", hex::encode(mac.finalize().into_bytes())));
        request.body(body).send().await.unwrap()
    }

    /// The bot's messages whose JSON has this text, oldest first.
    pub fn posts(&self, part: &str) -> Vec<Value> {
        let has_part = |message: &&Value| message["user"] == BOT && message.to_string().contains(part);
        self.records().messages.iter().filter(has_part).cloned().collect()
    }

    /// Waits until the bot has a message with this text, and returns the newest.
    pub async fn post(&self, part: &str) -> Value {
        eventually(async || {
            self.posts(part).pop().ok_or_else(|| format!("{part:?} is not in {}", json!(self.posts(""))))
        })
        .await
    }
}

/// The body of the event that tells of a mention. Each delivery has an id of its own.
pub fn event_for(message: &Value) -> String {
    let mut event = message.clone();
    event["type"] = json!("app_mention");
    json!({"type": "event_callback", "team_id": TEAM, "event_id": unique("event"), "event": event})
        .to_string()
}
