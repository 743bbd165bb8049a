//! Tests mentions of people, and which rooms count as unread for whom.

use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::json;

use crate::harness::World;

#[tokio::test]
async fn a_mention_reaches_only_someone_who_may_read_the_room_and_follows_edits() {
    let world = World::new().await;
    world.restrict("app", &[MEMBER1, MEMBER2], &[]).await;
    let (author, reader) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    world.database.read(&format!("SELECT app_note_name('{MEMBER2}', 'Mémber Two')")).await;
    let shared = author.room_of(world.open(MEMBER1, "").await.unwrap().id).await;
    for room in [shared, author.room("plans", &[MEMBER2]).await] {
        let people = async |part: &str| author.items(&format!("{room}/people?q={part}")).await;
        assert_eq!(people("").await.len(), 2);
        assert_eq!(
            people("member+t").await,
            [json!({"email": MEMBER2, "name": "Mémber Two", "handle": "member2"})]
        );

        let message = author.say(&room, "@Member2, @member1 and @admin, look").await;
        assert_eq!(message["mentions"], json!([MEMBER2]));
        author.say(&room, "`@member2`").await;
        assert_eq!(reader.get(&room).await["unread_mentions"], 1);
        assert_contains(reader.page("/").await, "member1@example.com mentioned you");
        let path = format!("/api/messages/{}", text(&message["id"]));
        author.patch(&path, json!({"body": "never mind"})).await;
        assert_eq!(reader.get(&room).await["unread_mentions"], 0);
        author.patch(&path, json!({"body": "@member2@example.com after all"})).await;
        assert_eq!(reader.get(&room).await["unread_mentions"], 1);
        reader.post(&format!("{room}/read"), json!({"number": message["number"]})).await;
        assert_eq!(reader.get(&room).await["unread_mentions"], 0);
        assert_eq!(reader.say(&room, "here").await["author_name"], "Mémber Two");
    }
}

#[tokio::test]
async fn a_handle_that_two_people_share_names_neither() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    admin.post("/api/roster", json!({"email": "member1@example.org"})).await;
    let room = admin.room("plans", &[MEMBER1]).await;
    assert_eq!(admin.items(&format!("{room}/people?q=mem")).await[0]["handle"], MEMBER1);
    assert_eq!(admin.say(&room, "@member1").await["mentions"], json!([]));
}

#[tokio::test]
async fn a_strangers_session_shows_no_unread_count_until_one_takes_part() {
    let world = World::new().await;
    let (owner, stranger, admin) =
        (world.caller(MEMBER1).await, world.caller(MEMBER2).await, world.caller(ADMIN).await);
    let room = owner.room_of(world.open(MEMBER1, "").await.unwrap().id).await;
    let counts = async || {
        let mut counts = Vec::new();
        for caller in [&owner, &stranger, &admin] {
            counts.push(caller.page("/parts/overview").await.contains("Unread messages"));
        }
        counts
    };
    owner.say(&room, "working alone").await;
    assert_eq!(counts().await, [false, false, false]);
    stranger.say(&room, "may I?").await;
    assert_eq!(counts().await, [true, true, false]);
    owner.say(&room, "ask @admin").await;
    assert_eq!(counts().await, [true, true, true]);
}
