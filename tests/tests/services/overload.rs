//! Tests that one person's pages and streams cannot hold up anyone else, or a running turn.

use hangar_tests::events::Events;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually_equal};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use crate::harness::World;

#[tokio::test]
async fn slow_a_page_of_costly_messages_is_shown_whole_at_little_more_than_its_own_size() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let table = format!("|{}\n|{}\n{}", "a|".repeat(220), "-|".repeat(220), "|b\n".repeat(220));
    let quotes = format!("{}a\n\n", ">".repeat(22)).repeat(5240);
    for (body, count, is_one_page) in [(table, 20, true), (quotes, 40, false)] {
        let room = member.room("costly", &[]).await;
        let id = room.rsplit('/').next().unwrap();
        let copy = format!(
            "SELECT tell('{id}', $body${body}$body$) FROM generate_series(1, {count});
            UPDATE messages SET author_kind = 'agent' WHERE room_id = '{id}'"
        );
        world.database.read(&copy).await;
        // A room with unread messages would also show the page that has the first of those.
        member.post(&format!("{room}/read"), json!({"number": member.get(&room).await["last_event"]})).await;
        let page =
            member.request(reqwest::Method::GET, &format!("/rooms/{id}?limit=500")).send().await.unwrap();
        let page = page.text().await.unwrap();
        assert!(
            page.len() < 6 * count * body.len() && page.matches("class=\"prose\"").count() >= 20,
            "{}",
            page.len()
        );
        assert_eq!(!page.contains("Show earlier messages"), is_one_page);
    }
    assert!(world.server.peak_memory_mib() < 256);
}

#[tokio::test]
async fn slow_stalled_downloads_of_a_large_page_neither_fill_the_memory_nor_block_a_small_page() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let room = member.room("quoted", &[]).await;
    let id = room.rsplit('/').next().unwrap();
    world
        .database
        .read(&format!("SELECT tell('{id}', repeat('\"', 131072)) FROM generate_series(1, 16)"))
        .await;
    let download =
        async |_| member.request(reqwest::Method::GET, &format!("/rooms/{id}")).send().await.unwrap();
    let stalled = futures::future::join_all((0..30).map(download)).await;
    let statuses =
        std::collections::BTreeSet::from_iter(stalled.iter().map(|response| response.status().as_u16()));
    assert_eq!(Vec::from_iter(statuses), [200, 429]);
    assert_eq!(member.status("/api/me").await, 200);
    assert!(world.server.peak_memory_mib() < 400, "{}", world.server.peak_memory_mib());
    drop(stalled);
    eventually_equal("200", async || download(0).await.status().as_str().into()).await;

    let mut events = Events::open(&member, &room, Some(0)).await;
    for _ in 0..16 {
        events.until("message").await;
    }
}

#[tokio::test]
async fn a_persons_open_streams_are_limited_until_one_closes() {
    let mut world = World::new().await;
    world.server = world.another_server(&[("HANGAR_OPEN_STREAMS", "2".into())]).await;
    let member = world.caller(MEMBER1).await;
    let room = member.room("busy", &[MEMBER2]).await;
    let (first, _second) =
        (Events::open(&member, &room, None).await, Events::open(&member, &room, None).await);
    let path = format!("{room}/events");
    let (status, problem) = member.call(reqwest::Method::GET, &path, Value::Null).await;
    assert_eq!(status, 429);
    assert_contains(&problem["detail"], "may have 2 event streams open");
    Events::open(&world.caller(MEMBER2).await, &room, None).await;
    drop(first);
    let status = async || member.request(reqwest::Method::GET, &path).send().await.unwrap().status();
    eventually_equal("200", async || status().await.as_str().into()).await;
}

#[tokio::test]
async fn a_companion_is_answered_while_people_hold_all_of_their_connections() {
    let mut world = World::new().await;
    world.server = world.another_server(&[("HANGAR_DATABASE_CONNECTIONS", "1".into())]).await;
    let (member, sandbox) = (world.caller(MEMBER1).await, world.joined(MEMBER1, "topic").await);
    member.create(&format!("/api/sessions/{}/dispatches", sandbox.session), json!({"prompt": "go"})).await;
    let mut blocker = PgConnection::connect(&world.database.url("hangar_owner")).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK TABLE model_usage").execute(&mut blocker).await.unwrap();
    let companion = async {
        let waiting = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database \
            WHERE NOT granted AND datname = current_database()";
        eventually_equal("1", async || world.database.read(waiting).await).await;
        let (status, turn) = sandbox.call("claim", Value::Null).await;
        assert!(status == 200 && turn["id"].is_string(), "{turn}");
        blocker.close().await.unwrap();
    };
    assert_eq!(tokio::join!(member.status("/api/usage"), companion).0, 200);
}
