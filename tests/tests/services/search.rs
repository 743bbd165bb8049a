//! Tests searching messages, among the newest ones and through the index.

use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2};

use crate::harness::World;

#[tokio::test]
async fn search_finds_only_what_the_reader_may_see() {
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

#[tokio::test]
async fn any_part_of_a_word_is_found_in_any_script_with_the_index_and_without() {
    let world = World::new().await;
    let (writer, outsider) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let room = writer.room("notes", &[]).await;
    let bodies =
        ["明日の会議は", "getUserAccountById", "Café Straße", "ПРИВЕТ мир", "100% a_b zq", "abcd bcde"];
    for body in bodies {
        writer.say(&room, body).await;
    }
    let check = async || {
        for (query, found) in [
            ("会議", Some(0)),
            ("議", Some(0)),
            ("会社", None),
            ("AccountById", Some(1)),
            ("ａｃｃｏｕｎｔ user?", Some(1)),
            ("cafe STRASSE", Some(2)),
            ("\"cafe\u{301} str\"", Some(2)),
            ("\"strasse cafe\"", None),
            ("привет", Some(3)),
            ("0%", Some(4)),
            ("zq", Some(4)),
            ("_", Some(4)),
            ("a_c", None),
            ("abcde", None),
        ] {
            let path = format!(
                "/api/search?q={}",
                url::form_urlencoded::byte_serialize(query.as_bytes()).collect::<String>()
            );
            let items = writer.items(&path).await;
            let expected = Vec::from_iter(found.map(|index: usize| bodies[index]));
            assert_eq!(Vec::from_iter(items.iter().map(|item| text(&item["body"]))), expected, "{query}");
            assert!(outsider.items(&path).await.is_empty(), "{query}");
        }
    };
    check().await;
    let filler =
        "SET session_replication_role = replica; INSERT INTO messages (room_id, number, author_kind, body)
        SELECT id, 100 + n, 'agent', 'filler ' || n FROM rooms, generate_series(1, 2100) n; ANALYZE";
    world.database.sql("postgres", filler).await.unwrap();
    check().await;
    let (mut path, mut count) = (Some("/api/search?q=filler&limit=500".to_owned()), 0);
    while let Some(next) = path {
        let page = writer.get(&next).await;
        count += page["items"].as_array().unwrap().len();
        path = page["next"].as_str().map(|cursor| format!("/api/search?q=filler&limit=500&cursor={cursor}"));
    }
    assert_eq!(count, 2100);

    // This is what a build that was interrupted leaves behind.
    let index = "pg_index SET indisvalid = false WHERE indexrelid = 'message_search'::regclass";
    world.database.sql("postgres", &format!("UPDATE {index}")).await.unwrap();
    check().await;
    world.database.migrate("hangar_owner", &[MEMBER1, MEMBER2]).await.unwrap();
    assert_eq!(
        world
            .database
            .read("SELECT indisvalid FROM pg_index WHERE indexrelid = 'message_search'::regclass")
            .await,
        "t"
    );
}
