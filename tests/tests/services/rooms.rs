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
async fn adding_someone_again_demotes_no_one_and_a_mistyped_address_is_refused_in_plain_words() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    let members = format!("{}/members", admin.room("plans", &[]).await);
    for (list, high) in [(members.as_str(), "owner"), ("/api/roster", "admin")] {
        let role = async || admin.items(list).await[1]["role"].take();
        admin.post(list, json!({"email": MEMBER1, "role": high})).await;
        assert_eq!(admin.post(list, json!({"email": MEMBER1})).await.0, 204);
        assert_eq!(role().await, high);
        let refusal = admin.post(list, json!({"email": "member2@example.com,"})).await.1;
        assert_eq!(refusal["sentence"], "\"member2@example.com,\" is not an email address");
        assert_eq!(refusal["detail"], "email: \"member2@example.com,\" is not an email address");
    }
    let demotion = |allowed| json!({"email": MEMBER1, "role": "member", "allow_demotion": allowed});
    assert_eq!(admin.post("/api/roster", demotion(false)).await.1["reason"], "WouldDemote");
    assert_eq!(admin.post("/api/roster", demotion(true)).await.0, 204);
    assert_eq!(
        world.caller(MEMBER1).await.post("/api/roster", json!({"email": ADMIN})).await.1["reason"],
        "NotAnAdmin"
    );

    world.database.read("INSERT INTO people (email, given_role) VALUES ('old@example.com,', 'member')").await;
    assert_eq!(admin.delete("/api/roster/Old@example.com,").await.0, 204);
}

#[tokio::test]
async fn rooms_are_renamed_archived_and_filtered_by_those_who_may() {
    let world = World::new().await;
    let (owner, guest) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let private = owner.room("plans", &[MEMBER2]).await;
    let session = owner.create("/api/sessions", json!({"repository": "app", "branch": "fix/login"})).await;
    let (path, shared) =
        (format!("/api/sessions/{}", text(&session["id"])), owner.room_of(text(&session["id"])).await);
    assert!(!owner.page("/").await.contains("web-"));
    assert_eq!(guest.patch(&private, json!({"name": "x"})).await.1["reason"], "NotAnOwner");
    assert_eq!(guest.patch(&path, json!({"title": "x"})).await.1["reason"], "NotAnAdmin");
    assert_eq!(owner.patch(&private, json!({"name": " "})).await.1["reason"], "InvalidName");
    assert_eq!(owner.patch(&shared, json!({"archived": true})).await.1["reason"], "SessionRoom");
    assert_eq!(owner.patch(&path, json!({"title": "Café menu\r\n"})).await.1["title"], "Café menu");
    let said = guest.say(&private, "before").await;
    assert_eq!(owner.patch(&private, json!({"name": "old plans", "archived": true})).await.0, 200);

    for body in ["after", "@claude go"] {
        assert_eq!(
            guest.post(&format!("{private}/messages"), json!({"body": body})).await.1["reason"],
            "RoomArchived"
        );
    }
    assert!(!guest.page("/parts/overview").await.contains("old plans"));
    for (caller, query, names) in [
        (&owner, "", "Café menu,old plans"),
        (&owner, "show=archived", "old plans"),
        (&owner, "show=private", ""),
        (&owner, "show=mine", "Café menu"),
        (&guest, "show=mine", ""),
        (&guest, "show=closed", ""),
        (&guest, "show=open&q=CAFE", "Café menu"),
        (&guest, "q=x/log", "Café menu"),
        (&guest, "q=member1", "Café menu"),
    ] {
        let rooms = caller.items(&format!("/api/rooms?{query}")).await;
        assert_eq!(Vec::from_iter(rooms.iter().map(|room| text(&room["name"]))).join(","), names, "{query}");
    }
    assert_eq!(guest.delete(&format!("/api/messages/{}", text(&said["id"]))).await.0, 200);
    owner.patch(&private, json!({"archived": false})).await;
    guest.say(&private, "after").await;
}
