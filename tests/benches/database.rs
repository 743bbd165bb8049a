//! Benchmarks the server with many event streams, and with many rows in the database.

use std::time::{Duration, Instant};

use futures::future::join_all;
use hangar_tests::events::Events;
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2};
use serde_json::json;

use crate::harness::World;
use crate::report::{Report, Samples, in_turn, timed};

const STREAMS: usize = 1000;

/// Times how long a message takes to reach 1,000 streams, compared with one. Each stream belongs to a different person.
pub async fn streams(report: &mut Report) {
    let world = World::new().await;
    let people = Vec::from_iter((0..STREAMS).map(|number| format!("reader{number}@example.com")));
    world
        .database
        .migrate("hangar_owner", &Vec::from_iter(people.iter().map(String::as_str).chain([MEMBER1])))
        .await
        .unwrap();
    let (admin, mut both) = (world.caller(ADMIN).await, [Samples::default(), Samples::default()]);
    for (samples, count) in both.iter_mut().zip([STREAMS, 1]).rev() {
        let room = admin.room_of(world.open(MEMBER1, "").await.unwrap().id).await;
        let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        let mut readers = Vec::new();
        for person in &people[..count] {
            let (mut events, arrived) =
                (Events::open(&world.caller(person).await, &room, None).await, arrived.clone());
            events.patience = Duration::from_secs(600);
            readers.push(tokio::spawn(async move {
                loop {
                    events.until("message").await;
                    arrived.send(Instant::now()).unwrap();
                }
            }));
        }
        for round in 0..=20 {
            tokio::time::sleep(Duration::from_millis(if round == 0 { 5000 } else { 300 })).await;
            let sent = Instant::now();
            admin.say(&room, "hello").await;
            for _ in 0..count {
                let took = arrivals.recv().await.unwrap() - sent;
                samples.0.extend((round > 0).then_some(took));
            }
        }
        readers.iter().for_each(|reader| reader.abort());
    }
    report.compare_at(95, "A message reaching 1,000 streams, against one, at p95", both, 20.0);
    report.peak("Server, with 1,000 streams", world.server.peak_memory_mib(), 128);
}

/// Starts an install with `rows` messages in one room, and as many pushes and creator records on one repository. Also
/// returns the room's path.
async fn world_with_rows(rows: usize) -> (World, String) {
    let world = World::new().await;
    let session = world.joined(MEMBER2, "").await.session;
    let fill = format!(
        "SET session_replication_role = replica; SET synchronous_commit = off;
        INSERT INTO messages (room_id, number, author_kind, author_id, body)
        SELECT r.id, n, 'user', s.person_id, 'hello' FROM rooms r, sessions s, generate_series(10, {rows} + 9) n;
        INSERT INTO ref_updates (push_id, repository_identity, branch, kind, old_commit, new_commit, person_id, by_admin,
            session_id, sandbox_id, outcome, forwarded, leased_until)
        SELECT gen_random_uuid(), repository_identity, 'old/' || n, 'create', '0', '1', person_id, false, s.id, box.id, 'accepted', true, now()
        FROM sessions s, sandboxes box, generate_series(1, {rows}) n;
        INSERT INTO creator_records SELECT repository_identity, branch, person_id, session_id, sandbox_id, NULL, '1', now(), id FROM ref_updates;
        ANALYZE; CHECKPOINT"
    );
    world.database.sql("postgres", &fill).await.unwrap();
    let member = world.caller(MEMBER2).await;
    let room = member.room_of(session).await;
    member.delete(&format!("/api/sessions/{session}")).await;
    (world, room)
}

/// Times reading a room's newest page, and deciding on a branch, at 1,000,000 rows compared with 10,000.
pub async fn rows(report: &mut Report) {
    let worlds = [world_with_rows(10_000).await, world_with_rows(1_000_000).await];
    let callers = join_all(worlds.iter().map(|(world, _)| world.caller(MEMBER1))).await;
    let pages = in_turn(100, async |large| {
        let side = usize::from(large);
        timed(callers[side].get(&format!("{}/messages", worlds[side].1))).await
    });
    report.compare("A room's newest page at 1,000,000 rows, against 10,000", pages.await, 1.5);
    let decisions = in_turn(100, async |large| {
        let (caller, started) = (&callers[usize::from(large)], Instant::now());
        let session = caller
            .create("/api/sessions", json!({"repository": "app", "branch": hangar_tests::unique("new")}))
            .await;
        let took = started.elapsed();
        caller.delete(&format!("/api/sessions/{}", text(&session["id"]))).await;
        took
    });
    report.compare("A branch decision at 1,000,000 rows, against 10,000", decisions.await, 1.5);
}

/// Fills a thousand private rooms with `rows` messages of twelve words, drawn from 50,000 with a few very common ones.
/// Member 1 is in half of the rooms. Also returns how long the index took to build.
async fn world_with_chat(rows: usize) -> (World, Duration) {
    let world = World::new().await;
    let fill = format!(
        "SET session_replication_role = replica; SET synchronous_commit = off; DROP INDEX message_search;
        INSERT INTO rooms (name) SELECT 'room' FROM generate_series(1, 1000);
        INSERT INTO room_members (room_id, person_id, role)
        SELECT id, on_roster('{MEMBER1}'), 'owner' FROM rooms WHERE position % 2 = 0;
        WITH known AS MATERIALIZED (SELECT ARRAY(SELECT id FROM rooms ORDER BY position) AS rooms)
        INSERT INTO messages (room_id, number, author_kind, body)
        SELECT rooms[1 + n % 1000], n, 'user', (
            SELECT string_agg(translate(left(md5(floor(50000 ^ random())::text), 6), '0123456789', 'ghilmnorst'), ' ')
            FROM generate_series(n, n + 11)) || CASE WHEN n % ({rows} / 10) = 1 THEN ' 明日の会議は getUserAccountById Café zq' ELSE '' END
        FROM known, generate_series(1, {rows}) n"
    );
    world.database.sql("postgres", &fill).await.unwrap();
    let building = timed(async { world.database.migrate("hangar_owner", &[MEMBER1]).await.unwrap() }).await;
    world.database.sql("postgres", "ANALYZE; CHECKPOINT").await.unwrap();
    (world, building)
}

/// Times a search at 1,000,000 messages compared with 10,000.
pub async fn search(report: &mut Report) {
    let worlds = [world_with_chat(10_000).await, world_with_chat(1_000_000).await];
    println!("The index for 1,000,000 messages took {:.0?} to build.", worlds[1].1);
    let callers = join_all(worlds.iter().map(|(world, _)| world.caller(MEMBER1))).await;
    let word = "SELECT translate(left(md5('RANK'), 6), '0123456789', 'ghilmnorst')";
    let ranked = async |rank: &str| worlds[0].0.database.read(&word.replace("RANK", rank)).await;
    for (kind, query) in [
        ("a word in half of the messages", ranked("1").await),
        ("a word in one of a hundred", ranked("100").await),
        ("a rare part of a name", "AccountById".into()),
        ("a rare Japanese word", "会議".into()),
        ("two rare letters", "zq".into()),
    ] {
        let path = format!("/api/search?q={query}");
        let samples = in_turn(20, async |large| {
            timed(async { assert!(!callers[usize::from(large)].items(&path).await.is_empty(), "{path}") })
                .await
        });
        report.compare(
            &format!("A search for {kind}, at 1,000,000 messages against 10,000"),
            samples.await,
            10.0,
        );
    }
}

/// Times a turn's console writes while retention removes a million old events of the same room, and before that.
pub async fn retention(report: &mut Report) {
    let world = World::new().await;
    let sandbox = world.joined(MEMBER1, "").await;
    let path = format!("/api/sessions/{}/dispatches", sandbox.session);
    world.caller(MEMBER1).await.create(&path, json!({"prompt": "go"})).await;
    let turn = sandbox.call("claim", json!(null)).await.1;
    let fill = "SET session_replication_role = replica; SET synchronous_commit = off;
        INSERT INTO console_events SELECT id, -n, now() - interval '9 days', jsonb_build_object('kind', 'text', 'text', repeat('word ', 40))
        FROM dispatches, generate_series(1, 1000000) n;
        INSERT INTO room_events SELECT id, e.number, 'console', dispatch_id, e.number, at FROM rooms, console_events e;
        ANALYZE; CHECKPOINT";
    world.database.sql("postgres", fill).await.unwrap();

    let (path, mut number) = (format!("dispatches/{}/events", text(&turn["id"])), 0);
    let mut write = async || {
        tokio::time::sleep(Duration::from_millis(10)).await;
        number += 1;
        let batch = json!({"first_number": number, "events": [{"kind": "text", "text": "hello"}]});
        timed(async { assert_eq!(sandbox.call(&path, batch).await.0, 200) }).await
    };
    let (mut during, mut before) = (Samples::default(), Samples::default());
    for _ in 0..300 {
        before.0.push(write().await);
    }
    let (url, started) = (world.database.url("hangar_retention"), Instant::now());
    let sweep = tokio::spawn(async move { hangar_store::retention::sweep(&url, 0, 7).await.unwrap() });
    while !sweep.is_finished() {
        during.0.push(write().await);
    }
    assert_eq!(sweep.await.unwrap()["console_events"], 1_000_000);
    report.figure(
        "Seconds in which retention removes 1,000,000 console events",
        started.elapsed().as_secs_f64(),
        60.0,
    );
    report.figure("The slowest console write meanwhile, in ms", during.milliseconds(100), 250.0);
    report.compare("A console write during retention, against one before it", [during, before], 2.0);
}
