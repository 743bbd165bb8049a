//! Tests that a Repository's access list hides the repository and its work from everyone else.

use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::catalog::RELATIONS;
use crate::harness::World;

#[tokio::test]
async fn a_restricted_repository_and_its_work_are_hidden_from_outsiders_even_after_it_is_deleted() {
    let world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    let (insider, outsider) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let room = outsider.room_of(sandbox.session).await;
    insider.say(&room, "@claude go").await;
    sandbox.answer(json!([{"kind": "text", "text": "hi"}]), "done").await;
    sandbox.shell.run("commit a; git push -q origin topic").await;
    let queued = outsider.say(&room, "@claude too late").await;
    world.restrict("app", &[MEMBER1], &["web"]).await;

    let about_people = ["people", "api_roster"];
    let readable = format!(
        "SELECT relname {RELATIONS} AND relkind IN ('r', 'v') AND has_any_column_privilege(oid, 'SELECT')"
    );
    for relation in world.database.acting("hangar_app", MEMBER2, &readable).await.unwrap().lines() {
        let any = world
            .database
            .acting("hangar_app", MEMBER2, &format!("SELECT count(*) > 0 FROM {relation}"))
            .await;
        assert_eq!(any.unwrap() == "t", about_people.contains(&relation), "{relation}");
    }
    assert!(
        outsider.items("/api/search?q=done").await.is_empty()
            && insider.items("/api/search?q=done").await.len() == 1
    );
    for person in [MEMBER2, ADMIN, ""] {
        assert_eq!(world.open(person, "").await.unwrap_err().reason, "NoAccess");
    }
    assert_eq!(
        outsider.post("/api/rooms", json!({"name": "x", "repository": "app"})).await.1["reason"],
        "NoAccess"
    );
    insider.say(&room, "@claude next").await;
    assert_eq!(sandbox.answer(json!([]), "done").await["asker"], MEMBER1);
    assert_eq!(
        insider.get(&format!("/api/dispatches/{}", text(&queued["dispatch_id"]))).await["cause"]["reason"],
        "NoAccess"
    );

    world.operator.drop_repository("app").await.unwrap();
    assert_eq!([insider.status(&room).await, outsider.status(&room).await], [200, 404]);
    world.operator.put_access("app", &world.app.url, &Default::default()).await.unwrap();
    assert_eq!(insider.status(&room).await, 404);
    world.operator.put_repository(&world.app).await.unwrap();
    assert_eq!(outsider.status(&room).await, 200);
}

#[tokio::test]
async fn an_also_read_fetch_needs_access_for_every_asker_and_then_hides_the_room_from_outsiders() {
    let world = World::new().await;
    world.restrict("library", &[MEMBER1], &[]).await;
    let fetch = format!("git ls-remote {}", world.gateway.git("library"));
    let (insider, outsider) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let theirs = world.joined(MEMBER2, "two").await;
    assert_contains(
        theirs.shell.fail(&fetch).await,
        "library sets access, which does not include member2@example.com",
    );

    let ours = world.joined(MEMBER1, "one").await;
    let room = outsider.room_of(ours.session).await;
    outsider.say(&room, "@claude show me the library").await;
    ours.call("claim", Value::Null).await;
    assert_contains(ours.shell.fail(&fetch).await, "does not include member2@example.com");
    ours.answer(json!([]), "refused").await;
    assert_contains(ours.shell.fail(&fetch).await, "does not include member2@example.com");
    assert_eq!(outsider.status(&room).await, 200);

    let ours = world.joined(MEMBER1, "three").await;
    let room = outsider.room_of(ours.session).await;
    ours.shell.run(&fetch).await;
    assert_eq!([insider.status(&room).await, outsider.status(&room).await], [200, 404]);
    assert_eq!(
        outsider.post(&format!("/api/sessions/{}/dispatches", ours.session), json!({"prompt": "x"})).await.0,
        404
    );
    assert_eq!(outsider.status(&format!("/api/sessions/{}", theirs.session)).await, 200);
}
