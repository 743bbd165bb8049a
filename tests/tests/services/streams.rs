//! Tests a room's event stream, across server replicas and reconnections.

use hangar_tests::events::Events;
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::World;

#[tokio::test]
async fn a_reader_that_hops_between_replicas_misses_and_repeats_nothing() {
    const EACH: usize = 100;
    let world = World::new().await;
    let other = world.another_server(&[]).await;
    let replicas = [world.server.url(8080), other.url(8080)];
    let reader = world.caller(MEMBER1).await;
    let room = reader.room("busy", &[MEMBER2, ADMIN]).await;
    let mut events = Events::open(&reader, &room, None).await;

    let talk = async |email, replica: &str| {
        let talker = world.caller(email).await.at(replica);
        for line in 0..EACH {
            talker.say(&room, &line.to_string()).await;
        }
    };
    let listen = async {
        let mut heard = Vec::new();
        while heard.len() < 3 * EACH {
            heard.push(events.until("message").await["id"].take());
            if heard.len() % 7 == 0 {
                events = Events::open(&reader.at(&replicas[heard.len() % 2]), &room, events.last).await;
            }
        }
        heard
    };
    let (heard, ..) = tokio::join!(
        listen,
        talk(MEMBER1, &replicas[0]),
        talk(MEMBER2, &replicas[1]),
        talk(ADMIN, &replicas[1])
    );
    let stored = reader.items(&format!("{room}/messages?limit={}", 3 * EACH)).await;
    assert!(heard.iter().eq(stored.iter().rev().map(|message| &message["id"])));

    let mut from_the_start = Events::open(&reader, &room, Some(0)).await;
    from_the_start.until_one("message", |message| Some(&message["id"]) == heard.last()).await;
}

#[tokio::test]
async fn a_turns_progress_is_streamed_to_the_room() {
    let world = World::new().await;
    let (sandbox, caller) = (world.joined(MEMBER1, "topic").await, world.caller(MEMBER2).await);
    let room = caller.room_of(sandbox.session).await;
    let mut events = Events::open(&caller, &room, None).await;
    let request = caller.say(&room, "@claude go").await;
    assert_eq!(events.until("message").await["id"], request["id"]);
    assert_eq!(events.until("dispatch").await["phase"], "Queued");
    sandbox.answer(json!([{"kind": "text_delta", "text": "Hm "}]), "done").await;
    assert_eq!(events.until("console").await["event"]["text"], "Hm ");
    assert_eq!(events.until("message").await["author_kind"], "agent");
    assert_eq!(events.until("dispatch").await["phase"], "Succeeded");
    assert_eq!(events.until("room").await["session"]["phase"], "Ready");
    caller
        .call(Method::PUT, &format!("/api/messages/{}/reactions/👍", text(&request["id"])), Value::Null)
        .await;
    assert_eq!(events.until("reactions").await["reactions"][0]["emoji"], "👍");
}

#[tokio::test]
async fn presence_and_typing_show_on_other_replicas_and_expire() {
    let world = World::new().await;
    let other = world.another_server(&[]).await;
    let (watcher, visitor) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await.at(&other.url(8080)));
    let room = watcher.room("chat", &[MEMBER2]).await;
    let mut events = Events::open(&watcher, &room, None).await;
    let state = |present: &[&str], typing: &[&str]| json!({"present": present, "typing": typing});
    assert_eq!(events.until("presence").await, state(&[MEMBER1], &[]));
    let visit = Events::open(&visitor, &room, None).await;
    assert_eq!(events.until("presence").await, state(&[MEMBER1, MEMBER2], &[]));
    for posts in [true, false] {
        visitor.post(&format!("{room}/typing"), Value::Null).await;
        assert_eq!(events.until("presence").await["typing"], json!([MEMBER2]));
        if posts {
            visitor.say(&room, "hello").await;
        }
        assert_eq!(events.until("presence").await["typing"], json!([]));
    }
    drop(visit);
    assert_eq!(events.until("presence").await, state(&[MEMBER1], &[]));
}

#[tokio::test]
async fn a_stream_ends_as_soon_as_its_reader_may_not_read() {
    let world = World::new().await;
    let other = world.another_server(&[]).await;
    let (owner, admin) = (world.caller(MEMBER1).await, world.caller(ADMIN).await);
    for way in ["sign-out", "token", "room", "roster"] {
        let room = owner.room(way, &[MEMBER2]).await;
        let guest = world.caller(MEMBER2).await.at(&other.url(8080));
        let token = guest.create("/api/tokens", json!({"name": "ci"})).await;
        let reader = if way == "token" { guest.bearing(text(&token["token"])) } else { guest.clone() };
        let (mut cut, mut kept) =
            (Events::open(&reader, &room, None).await, Events::open(&owner, &room, None).await);
        cut.until("presence").await;
        let (status, _) = match way {
            "sign-out" => guest.post("/api/logout", Value::Null).await,
            "token" => guest.delete(&format!("/api/tokens/{}", text(&token["id"]))).await,
            "room" => owner.delete(&format!("{room}/members/{MEMBER2}")).await,
            _ => admin.delete(&format!("/api/roster/{MEMBER2}")).await,
        };
        assert_eq!(status, 204);
        cut.ends().await;
        owner.say(&room, "after").await;
        kept.until_one("message", |message| message["body"] == "after").await;
    }
}

#[tokio::test]
async fn streams_that_share_a_database_read_each_get_only_their_own_persons_view() {
    let world = World::new().await;
    let owner = world.caller(MEMBER1).await;
    let room = owner.create("/api/rooms", json!({"name": "plans", "repository": "app"})).await;
    let room = format!("/api/rooms/{}", text(&room["id"]));
    for email in [MEMBER2, ADMIN] {
        owner.post(&format!("{room}/members"), json!({"email": email})).await;
    }
    world.restrict("app", &[MEMBER1, ADMIN], &[]).await;
    let mut streams = Vec::new();
    for email in [MEMBER1, MEMBER2, ADMIN].repeat(6) {
        streams.push((email, Events::open(&world.caller(email).await, &room, None).await));
    }
    // Bring every stream to the same event number, so that they can share reads. Then remove the admin from the room
    // with plain SQL, since the API would add an event that moves the streams apart.
    owner.say(&room, "level").await;
    for (_, events) in &mut streams {
        events.until("message").await;
    }
    let leave = format!("DELETE FROM room_members WHERE person_id = on_roster('{ADMIN}')");
    world.database.sql("postgres", &leave).await.unwrap();
    let id = text(&owner.say(&room, "@claude go").await["dispatch_id"]).to_owned();
    let job = world.start_job(&id).await;
    job.answer(json!([{"kind": "text", "text": "the secret step"}]), "the secret reply").await;
    owner.say(&room, "over").await;

    for (email, mut events) in streams {
        if email == ADMIN {
            events.ends().await;
            continue;
        }
        let mut seen = String::new();
        while !seen.contains("\"over\"") {
            // Events hidden from this reader leave gaps in the numbers, so turn off the check for consecutive ids.
            events.last = None;
            let (kind, data) = events.next().await.unwrap();
            assert!(kind != "room" || (data["role"] == "owner") == (email == MEMBER1), "{email} got {data}");
            seen += &data.to_string();
        }
        assert_eq!(seen.contains("secret"), email == MEMBER1, "{email} got {seen}");
    }

    let owners_peers = "SELECT count(DISTINCT person_id) FROM sign_ins, (SELECT array_agg(token_hash) AS tokens,
        array_agg(false) AS personal FROM sign_ins) proofs, rooms, unnest(app_same_view(rooms.id, tokens, personal)) place
        WHERE name = 'plans' AND token_hash = tokens[place + 1]";
    let as_owner =
        format!("SELECT FROM set_config('app.user_id', on_roster('{MEMBER1}')::text, false); {owners_peers}");
    assert_eq!(world.database.sql("postgres", &as_owner).await.unwrap().trim(), "1");
}
