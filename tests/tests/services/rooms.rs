//! Tests a private room's membership, and the history, reactions and search of any room.

use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::World;

#[tokio::test]
async fn owners_manage_members_and_a_room_always_keeps_an_owner() {
    let world = World::new().await;
    let (owner, guest) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let room = owner.room(" Plans\r\n", &[]).await;
    let members = format!("{room}/members");
    owner.say(&room, "first").await;
    assert_eq!(guest.status(&room).await, 404);
    assert_eq!(owner.post(&members, json!({"email": " Member2@Example.com"})).await.0, 204);
    assert_eq!(guest.get(&room).await["name"], "Plans");
    assert_eq!(
        guest.transcript(&room).await,
        ["user: first", "system: member1@example.com added member2@example.com."]
    );

    assert_eq!(guest.post(&members, json!({"email": ADMIN})).await.1["reason"], "NotAnOwner");
    assert_contains(
        &owner.post(&members, json!({"email": "outsider@example.com"})).await.1["detail"],
        "not on this install's roster",
    );
    assert_eq!(owner.delete(&format!("{members}/{MEMBER1}")).await.1["reason"], "LastOwner");
    assert_eq!(
        owner.post(&members, json!({"email": MEMBER1, "role": "member"})).await.1["reason"],
        "LastOwner"
    );
    assert_eq!(owner.post(&members, json!({"email": MEMBER2, "role": "owner"})).await.0, 204);
    assert_eq!(owner.delete(&format!("{members}/{MEMBER1}")).await.0, 204);
    assert_eq!(guest.items(&members).await, [json!({"email": MEMBER2, "role": "owner"})]);
    assert!(owner.items("/api/rooms").await.is_empty() && guest.items("/api/rooms").await.len() == 1);
}

#[tokio::test]
async fn history_pages_backwards_and_unread_counts_what_others_said_since_the_mark() {
    let world = World::new().await;
    let (talker, reader) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let room = talker.room("chat", &[MEMBER2]).await;
    let mut numbers = Vec::new();
    for line in 0..7 {
        numbers.push(talker.say(&room, &line.to_string()).await["number"].take());
    }
    let first = reader.get(&format!("{room}/messages?limit=4")).await;
    talker.say(&room, "meanwhile").await;
    let second = reader.get(&format!("{room}/messages?limit=3&cursor={}", text(&first["next"]))).await;
    let bodies = [first, second].map(|page| {
        page["items"].as_array().unwrap().iter().map(|one| text(&one["body"])).collect::<String>()
    });
    assert_eq!(bodies, ["6543", "210"]);

    reader.say(&room, "mine").await;
    for (mark, unread) in [(&numbers[4], 3), (&numbers[0], 3), (&json!(i64::MAX), 0)] {
        assert_eq!(reader.post(&format!("{room}/read"), json!({"number": mark})).await.0, 204);
        assert_eq!(reader.get(&room).await["unread"], unread);
    }
    talker.say(&room, "later").await;
    assert_eq!(reader.items("/api/rooms").await[0]["unread"], 1);
}

#[tokio::test]
async fn a_message_keeps_its_text_and_gathers_reactions() {
    let world = World::new().await;
    let (one, two) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let room = one.room("chat", &[MEMBER2]).await;
    let message = one.say(&room, "👩‍💻 x² '; --\r\n<b>\0").await;
    assert_eq!(message["body"], "👩‍💻 x² '; --\n<b>\u{fffd}");
    let reaction = |emoji| format!("/api/messages/{}/reactions/{emoji}", text(&message["id"]));
    for caller in [&one, &two, &two] {
        caller.call(Method::PUT, &reaction("❤️"), Value::Null).await;
    }
    assert_eq!(two.call(Method::PUT, &reaction("<b>"), Value::Null).await.1["reason"], "InvalidReaction");
    assert_eq!(
        one.items(&format!("{room}/messages")).await[0]["reactions"],
        json!([{"emoji": "❤️", "people": [MEMBER1, MEMBER2]}])
    );
    assert_eq!(
        one.delete(&reaction("❤️")).await.1["reactions"],
        json!([{"emoji": "❤️", "people": [MEMBER2]}])
    );
}

#[tokio::test]
async fn search_finds_the_beginnings_of_words_in_what_the_reader_may_see() {
    let world = World::new().await;
    let (insider, admin) = (world.caller(MEMBER1).await, world.caller(ADMIN).await);
    let (private, shared) =
        (insider.room("plans", &[]).await, admin.room_of(world.open(MEMBER1, "").await.unwrap().id).await);
    insider.say(&shared, "Logins fail in src/session_store.rs").await;
    insider.say(&private, "the login password is in the Ärger vault").await;
    insider.say(&shared, "lunch?").await;
    for (caller, query, found) in [
        (&insider, "LOGIN", "the Logins"),
        (&admin, "login", "Logins"),
        (&admin, &format!("vault&room={}", private.replace("/api/rooms/", "")), ""),
        (&insider, "login+ärger", "the"),
        (&insider, "session_store.rs", "Logins"),
        (&insider, "%27%26|!:*%00%5C", ""),
    ] {
        let items = caller.items(&format!("/api/search?q={query}")).await;
        let firsts: Vec<_> =
            items.iter().map(|item| text(&item["body"]).split(' ').next().unwrap()).collect();
        assert_eq!(firsts.join(" "), found, "{query}");
    }
    let first = insider.get("/api/search?q=login&limit=1").await;
    let second = insider.get(&format!("/api/search?q=login&limit=1&cursor={}", text(&first["next"]))).await;
    assert!(text(&second["items"][0]["body"]).starts_with("Logins") && second["next"].is_null(), "{second}");
    assert_eq!(insider.status("/api/search?q=+").await, 422);
}
