//! How the client takes each kind of answer, from a mock of the server.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use hangar_domain::companion::ConsoleEvent;
use serde_json::{Value, json};

use super::console::Console;
use super::*;

type Requests = Arc<Mutex<Vec<Value>>>;

/// `answer` gets a request's body, and how many requests came before it.
async fn mock(answer: fn(&Value, usize) -> (u16, Value)) -> (Api, Requests) {
    mock_with_news(answer, post(std::future::pending::<()>)).await
}

async fn mock_with_news(answer: fn(&Value, usize) -> (u16, Value), news: MethodRouter) -> (Api, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    let handler = move |Json(body): Json<Value>| async move {
        let mut seen = seen.lock().unwrap();
        let (status, answer) = answer(&body, seen.len());
        seen.push(body);
        (StatusCode::from_u16(status).unwrap(), Json(answer))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().route("/companion/v1/dispatches/{id}/news", news).fallback(handler),
        )
        .into_future(),
    );
    (Api::new(sandbox_client(), &url, &CompanionToken::generate()).unwrap(), requests)
}

fn problem(status: u16, reason: &str) -> (u16, Value) {
    (status, json!({"reason": reason, "detail": "it went wrong"}))
}

fn receipt() -> (u16, Value) {
    (200, json!({"cancel": false}))
}

/// Shows the events in a console, and returns whether the turn was cancelled.
async fn is_cancelled_after(api: &Api, events: Vec<ConsoleEvent>) -> bool {
    let (console, sending) = Console::open(api, DispatchId::random());
    let cancelled = console.cancelled.clone();
    for event in events {
        console.show(event).await;
    }
    drop(console);
    sending.await;
    cancelled.is_cancelled()
}

fn text(text: &str) -> ConsoleEvent {
    ConsoleEvent::Text { text: text.into() }
}

#[tokio::test]
async fn an_outage_is_waited_out() {
    let (api, requests) = mock(|_, earlier| match earlier {
        0..4 => problem(503, "DatabaseUnavailable"),
        4 => (500, json!("a proxy's page")),
        _ => (200, Value::Null),
    })
    .await;
    assert_eq!(api.hold_work(true).await, Ok(()));
    assert_eq!(requests.lock().unwrap().len(), 6);
}

#[tokio::test]
async fn a_bug_is_tried_a_few_times_and_a_refusal_once() {
    let (api, requests) = mock(|_, _| problem(500, "InternalError")).await;
    assert_eq!(api.hold_work(true).await.unwrap_err().reason, "InternalError");
    assert_eq!(requests.lock().unwrap().len(), 5);

    let (api, requests) = mock(|_, _| problem(400, "FromALaterRelease")).await;
    assert_eq!(api.hold_work(true).await.unwrap_err().reason, "FromALaterRelease");
    assert_eq!(requests.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn an_event_that_an_older_server_rejects_costs_neither_the_turn_nor_the_other_events() {
    let (api, requests) = mock(|batch, _| {
        let has_diff = batch["events"].as_array().unwrap().iter().any(|event| event["kind"] == "diff");
        if has_diff { problem(422, "InvalidRequest") } else { receipt() }
    })
    .await;
    let events = vec![text("before"), ConsoleEvent::Diff { text: "+".into() }, text("after")];
    assert!(!is_cancelled_after(&api, events).await);
    let requests = requests.lock().unwrap();
    assert!(requests.contains(&json!({"first_number": 0, "events": [text("before")]})), "{requests:?}");
    assert!(requests.contains(&json!({"first_number": 2, "events": [text("after")]})), "{requests:?}");
}

#[tokio::test]
async fn a_bug_leaves_a_marked_gap_in_the_console_and_only_a_lost_claim_cancels() {
    let (api, requests) =
        mock(|batch, _| if batch["first_number"] == 0 { problem(500, "InternalError") } else { receipt() })
            .await;
    assert!(!is_cancelled_after(&api, vec![text("lost")]).await);
    let last = requests.lock().unwrap().pop().unwrap();
    assert_eq!(last["events"][0]["text"], "part of this console is missing, since it went wrong");

    let (api, _) = mock(|_, _| problem(409, "NotClaimed")).await;
    assert!(is_cancelled_after(&api, vec![text("late")]).await);
}

/// Runs a console with no events for a while, and returns whether its turn was cancelled.
async fn is_cancelled_within(api: &Api, millis: u64) -> bool {
    let (console, sending) = Console::open(api, DispatchId::random());
    tokio::time::timeout(Duration::from_millis(millis), sending).await.ok();
    console.cancelled.is_cancelled()
}

#[tokio::test]
async fn a_quiet_turn_asks_for_a_receipt_only_when_there_is_news_or_the_server_is_older() {
    let cancel = |_: &Value, _| (200, json!({"cancel": true}));
    let (api, requests) = mock(cancel).await;
    assert!(!is_cancelled_within(&api, 2500).await && requests.lock().unwrap().is_empty());

    let news = post(async |Json(seen): Json<TurnState>| {
        if seen.cancel {
            std::future::pending::<()>().await;
        }
        Json(TurnState { cancel: true, ..seen })
    });
    let (api, requests) = mock_with_news(cancel, news).await;
    assert!(is_cancelled_within(&api, 2500).await);
    assert_eq!(requests.lock().unwrap().len(), 1);

    let no_route = post(StatusCode::NOT_FOUND);
    let (api, _) = mock_with_news(|_, earlier| (200, json!({"cancel": earlier > 0})), no_route).await;
    assert!(is_cancelled_within(&api, 4000).await);
}
