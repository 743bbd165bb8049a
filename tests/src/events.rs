//! A reader of a room's server-sent events.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;

use crate::web::Caller;

/// How long to wait for an event. This is shorter than the server's polling interval, so a test fails if an event
/// arrives only through the fallback poll instead of a notification.
const EVENT_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    /// The id of the last event that had one. Setting it to `None` skips the check that the next id follows it.
    pub last: Option<i64>,
    /// How long to wait for more data before failing the test.
    pub patience: Duration,
}

impl Events {
    /// Opens a room's stream, resuming after the event id `last`. With no id, it also reads up to the initial `room`
    /// event.
    pub async fn open(caller: &Caller, room: &str, last: Option<i64>) -> Self {
        let request = caller.request(Method::GET, &format!("{room}/events"));
        let request = last.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        let response = request.send().await.unwrap().error_for_status().unwrap();
        let mut events = Self { response, unread: Vec::new(), last, patience: EVENT_TIMEOUT };
        if last.is_none() {
            events.until("room").await;
        }
        events
    }

    /// Returns the next event's kind and data, or `None` once the stream has closed. Asserts that ids are consecutive.
    pub async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                let chunk =
                    tokio::time::timeout(self.patience, self.response.chunk()).await.expect("no event came");
                self.unread.extend(chunk.ok()??);
                continue;
            };
            let frame = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
            if let Some(id) = field("id: ").map(|id| id.parse().unwrap()) {
                assert!(self.last.replace(id).is_none_or(|last| id == last + 1), "{frame} is out of turn");
            }
            if let Some(kind) = field("event: ") {
                return Some((kind.into(), field("data: ").unwrap().parse().unwrap()));
            }
        }
    }

    /// Skips to the next event of this kind, and returns its data.
    pub async fn until(&mut self, kind: &str) -> Value {
        self.until_one(kind, |_| true).await
    }

    /// Skips to the next event of this kind that `wanted` accepts, and returns its data.
    pub async fn until_one(&mut self, kind: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let (found, data) =
                self.next().await.unwrap_or_else(|| panic!("the stream closed before any {kind}"));
            if found == kind && wanted(&data) {
                return data;
            }
        }
    }

    /// Asserts that the server ends the stream with an `ended` event, and sends no `message` event before it.
    pub async fn ends(mut self) {
        let mut kinds = Vec::new();
        while let Some((kind, _)) = self.next().await {
            kinds.push(kind);
        }
        assert!(kinds.ends_with(&["ended".into()]) && !kinds.contains(&"message".into()), "{kinds:?}");
    }
}
