//! A simulated companion with its agent, which makes the real calls to the server and the gateway.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use hangar_domain::ability::Ability;
use hangar_domain::token::CompanionToken;
use hangar_tests::web::text;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};

/// In this time, a busy sandbox makes one model request and sends five console events.
pub const CYCLE: Duration = Duration::from_secs(20);
/// A turn with this prompt ends at once.
pub const PROBE: &str = "Just answer.";
pub const MODEL: &str = "claude-sonnet-5-6";
const COMMAND_TIME: Duration = Duration::from_secs(2);

/// What the simulated companions share. They also share idle connections, since a process has only so many files.
pub struct Fleet {
    http: reqwest::Client,
    servers: Vec<String>,
    gateways: Vec<String>,
    model_request: Bytes,
    pub is_busy: watch::Sender<bool>,
    /// When the last probe was claimed. It is sent once that turn has ended.
    pub probe_claimed: watch::Sender<Instant>,
    pub running: AtomicUsize,
    pub in_cycle: AtomicUsize,
    pub events_acknowledged: AtomicUsize,
    /// The requests that reached the model, and those whose whole answer reached the sandbox.
    pub requests_served: AtomicUsize,
    pub requests_answered: AtomicUsize,
    pub failed_calls: AtomicUsize,
}

impl Fleet {
    /// Takes the addresses of the replicas.
    pub fn new(servers: Vec<String>, gateways: Vec<String>) -> Self {
        // The body is about the size of a CLI's first request.
        let messages = json!([{"role": "user", "content": "word ".repeat(12_000)}]);
        Self {
            http: reqwest::Client::builder().timeout(Duration::from_secs(40)).build().unwrap(),
            servers: servers.iter().map(|address| format!("http://{address}:8081/companion/v1")).collect(),
            gateways: gateways.iter().map(|address| format!("http://{address}:8080/model")).collect(),
            model_request: json!({"model": MODEL, "stream": true, "messages": messages}).to_string().into(),
            is_busy: watch::Sender::new(false),
            probe_claimed: watch::Sender::new(Instant::now()),
            running: 0.into(),
            in_cycle: 0.into(),
            events_acknowledged: 0.into(),
            requests_served: 0.into(),
            requests_answered: 0.into(),
            failed_calls: 0.into(),
        }
    }
}

struct Companion<'a> {
    fleet: &'a Fleet,
    number: usize,
    first_token: CompanionToken,
    token: CompanionToken,
}

pub async fn run(fleet: &Fleet, number: usize, first_token: CompanionToken) {
    let companion = Companion { fleet, number, first_token, token: CompanionToken::generate() };
    let rotation = json!({"token": companion.token.expose()}).to_string();
    companion.post(&fleet.servers, "rotate", companion.first_token.expose(), rotation.into()).await;
    companion.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
    loop {
        let (turn, claimed) = (companion.call("claim", Value::Null).await, Instant::now());
        let Some(path) = turn["id"].as_str().map(|id| format!("dispatches/{id}")) else { continue };
        if !text(&turn["brief"]).contains(PROBE) {
            fleet.running.fetch_add(1, Relaxed);
            tokio::join!(companion.wait_for_news(&path), companion.work(&path));
        }
        let report =
            json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": ""}, "reply": "Done."});
        companion.call(&format!("{path}/finish"), report).await;
        fleet.probe_claimed.send_replace(claimed);
    }
}

impl Companion<'_> {
    /// Posts until a replica answers. Each sandbox starts with its own replica, as if a Service had chosen that for it.
    async fn post(&self, replicas: &[String], path: &str, token: &str, body: Bytes) -> Bytes {
        let mut replica = self.number;
        loop {
            let request = self.fleet.http.post(format!("{}/{path}", replicas[replica % replicas.len()]));
            let request =
                request.bearer_auth(token).header("content-type", "application/json").body(body.clone());
            match async { request.send().await?.error_for_status()?.bytes().await }.await {
                Ok(answer) => return answer,
                Err(error) => {
                    assert!(!error.status().is_some_and(|status| status.is_client_error()), "{error}")
                }
            }
            self.fleet.failed_calls.fetch_add(1, Relaxed);
            replica += 1;
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let answer = self.post(&self.fleet.servers, path, self.token.expose(), body.to_string().into()).await;
        serde_json::from_slice(&answer).unwrap()
    }

    async fn wait_for_news(&self, turn: &str) {
        let mut seen = json!({"cancel": false, "items": 0, "notices": 0});
        loop {
            seen = self.call(&format!("{turn}/news"), seen).await;
        }
    }

    async fn work(&self, turn: &str) {
        let (mut is_busy, mut next_event) = (self.fleet.is_busy.subscribe(), 0);
        loop {
            is_busy.wait_for(|is_busy| *is_busy).await.unwrap();
            // A random start spreads the sandboxes over the cycle.
            let offset = uuid::Uuid::new_v4().as_u64_pair().1 % CYCLE.as_micros() as u64;
            sleep(Duration::from_micros(offset)).await;
            let mut cycles = interval(CYCLE);
            cycles.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while {
                cycles.tick().await;
                *is_busy.borrow()
            } {
                self.fleet.in_cycle.fetch_add(1, Relaxed);
                self.take_step(turn, &mut next_event).await;
                self.fleet.in_cycle.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Asks the model, shows its text and two tool calls, and a little later shows their results.
    async fn take_step(&self, turn: &str, next_event: &mut usize) {
        let Fleet { gateways, model_request, .. } = self.fleet;
        self.post(gateways, "v1/messages", self.first_token.agent_token().expose(), model_request.clone())
            .await;
        self.fleet.requests_answered.fetch_add(1, Relaxed);
        let call = |id| json!({"kind": "tool_call", "id": id, "name": "Bash", "input": r#"{"command": "cargo test"}"#});
        let result = |id| json!({"kind": "tool_result", "id": id, "output": "a test passed\n".repeat(50), "is_error": false});
        let said = json!({"kind": "text", "text": "word ".repeat(40)});
        self.show(turn, next_event, &[said, call("a"), call("b")]).await;
        sleep(COMMAND_TIME).await;
        self.show(turn, next_event, &[result("a"), result("b")]).await;
    }

    async fn show(&self, turn: &str, next_event: &mut usize, events: &[Value]) {
        self.call(&format!("{turn}/events"), json!({"first_number": next_event, "events": events})).await;
        *next_event += events.len();
        self.fleet.events_acknowledged.fetch_add(events.len(), Relaxed);
    }
}
