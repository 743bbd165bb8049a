//! Tests rate limits, size limits and the retention sweep.

use std::time::Duration;

use hangar_tests::events::Events;
use hangar_tests::web::Caller;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::World;
use crate::harness::database::Database;

#[tokio::test]
async fn rate_limits_are_per_person_hold_across_replicas_and_say_how_long_to_wait() {
    let world = World::new().await;
    let limits = [
        ("HANGAR_MESSAGES_PER_MINUTE", 8),
        ("HANGAR_DISPATCHES_PER_MINUTE", 3),
        ("HANGAR_SIGN_INS_PER_MINUTE", 4),
    ]
    .map(|(name, limit)| (name, limit.to_string()));
    let servers = [world.another_server(&limits).await, world.another_server(&limits).await];
    let session = world.open(MEMBER1, "").await.unwrap().id;
    let (heavy_user, other_user) =
        (world.caller(MEMBER1).await, world.caller(MEMBER2).await.at(&servers[0].url(8080)));
    let room = other_user.room_of(session).await;
    let messages = format!("{room}/messages");

    // Sends three requests more than the limit at once, spread over both replicas, and checks that exactly `limit`
    // succeed. Returns a refusal's Retry-After, in seconds.
    let burst = async |caller: &Caller, path: &str, body: Value, limit: usize| {
        let send = |turn: usize| {
            caller.at(&servers[turn % 2].url(8080)).request(Method::POST, path).json(&body).send()
        };
        let answers = futures::future::try_join_all((0..limit + 3).map(send)).await.unwrap();
        let (accepted, mut refused): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|answer| answer.status().is_success());
        assert!(
            accepted.len() == limit && refused.iter().all(|answer| answer.status() == 429),
            "{path}: {refused:?}"
        );
        let refusal = refused.remove(0);
        let wait: u64 = refusal.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert_contains(refusal.text().await.unwrap(), &format!("the limit is {limit} "));
        assert!((1..=60 / limit as u64 + 1).contains(&wait), "{wait}");
        wait
    };
    let wait = burst(&heavy_user, &messages, json!({"body": "x"}), 8).await;
    let opening =
        heavy_user.at(&servers[0].url(8080)).post("/api/sessions", json!({"repository": "app"})).await;
    assert_contains(&opening.1["detail"], "8 messages a minute");
    other_user.say(&room, "mine").await;
    tokio::time::sleep(Duration::from_secs(wait)).await;
    heavy_user.at(&servers[0].url(8080)).say(&room, "again").await;

    burst(&other_user, &format!("/api/sessions/{session}/dispatches"), json!({"prompt": "x"}), 3).await;
    assert_contains(
        &other_user.post(&messages, json!({"body": "@claude more"})).await.1["detail"],
        "3 dispatches a minute",
    );
    assert!(!other_user.transcript(&room).await.concat().contains("more"));
    burst(&other_user, "/api/login", json!({"email": ADMIN}), 4).await;
}

#[tokio::test]
async fn a_request_within_the_limit_is_allowed_although_later_ones_were_counted_first() {
    let database = Database::new().await;
    // The row stands for two of three uses, which were counted after this transaction began.
    let uses = format!(
        "INSERT INTO rate_limits (person_id, kind, paid_until)
         SELECT id, 'messages', clock_timestamp() + interval '40 s' FROM people WHERE email = '{MEMBER1}';
         SELECT spend(person_id, kind, 3) FROM rate_limits;
         SELECT spend(person_id, kind, 3) BETWEEN 1 AND 20 FROM rate_limits"
    );
    assert_eq!(database.read(&uses).await, "-\nt");
}

#[tokio::test]
async fn what_is_too_large_is_refused_with_its_limit() {
    let world = World::new().await;
    let caller = world.caller(MEMBER1).await;
    let room = caller.room("chat", &[]).await;
    let messages = format!("{room}/messages");
    let words: String = (0..).map(|word| format!("w{word:06} ")).take(16 * 1024).collect();
    for body in [&words, &"x".repeat(128 * 1024), &"[*".repeat(64 * 1024)] {
        caller.say(&room, body).await;
    }
    assert_eq!(caller.status(&room.replace("/api", "")).await, 200);
    for (path, body, status, limit) in [
        (&*messages, json!({"body": words + "x"}), 422, "128 KiB"),
        (&messages, json!({"body": "x".repeat(1 << 20)}), 413, "1 MiB"),
        (&messages, json!({"body": " \u{200b}\n"}), 422, "no visible text"),
        ("/api/rooms", json!({"name": "x".repeat(201)}), 422, "200 characters"),
        ("/api/rooms", json!({"name": ""}), 422, "no visible text"),
    ] {
        let (found, problem) = caller.post(path, body).await;
        assert_eq!(found, status, "{problem}");
        assert_contains(&problem["detail"], limit);
    }
}

#[tokio::test]
async fn the_sweep_removes_old_messages_and_prompts_but_keeps_who_asked() {
    let world = World::new().await;
    let (sandbox, admin) = (world.joined(MEMBER1, "topic").await, world.caller(ADMIN).await);
    let room = admin.room_of(sandbox.session).await;
    for (word, days_since) in [("old", 25), ("middling", 10), ("new", 0)] {
        admin.say(&room, &format!("@claude {word}")).await;
        sandbox.answer(json!([{"kind": "text", "text": word}]), word).await;
        for (table, column) in [
            ("messages", "created_at"),
            ("dispatches", "finished_at"),
            ("console_events", "at"),
            ("room_events", "at"),
        ] {
            world
                .database
                .read(&format!("UPDATE {table} SET {column} = {column} - interval '{days_since} days'"))
                .await;
        }
    }
    let url = world.database.url("hangar_retention");
    assert!(hangar_store::retention::sweep(&url, 0, 0).await.unwrap().is_empty());
    let swept = hangar_store::retention::sweep(&url, 30, 7).await.unwrap();
    assert_eq!([swept["messages"], swept["console_events"]], [2, 2]);

    assert_eq!(
        admin.transcript(&room).await,
        ["user: @claude middling", "agent: middling", "user: @claude new", "agent: new"]
    );
    let copies = "SELECT phase, email_of(person_id), concat(prompt, brief, reply) ~ 'old' FROM dispatches ORDER BY position LIMIT 1";
    assert_eq!(world.database.read(copies).await, "Succeeded admin@example.com f");
    assert_eq!(world.database.read("SELECT event->>'text' FROM console_events").await, "new");
    assert_eq!(admin.items("/api/audit?action=retention.swept").await[0]["detail"]["messages"], 2);
    let mut from_the_start = Events::open(&admin, &room, Some(0)).await;
    from_the_start.last = None;
    assert_eq!(from_the_start.until("message").await["body"], "@claude middling");
}
