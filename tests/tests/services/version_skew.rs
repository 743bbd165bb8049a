//! Tests the services against a database or a companion that is newer than they are, or that has a bug.

use hangar_tests::events::Events;
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::World;

/// Replaces the body of an exposed function.
async fn redefine(world: &World, name: &str, body: &str) {
    let header = format!(
        "SELECT format('%s(%s) RETURNS %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
         FROM pg_proc WHERE proname = '{name}' ORDER BY pronargs DESC LIMIT 1"
    );
    let header = world.database.read(&header).await;
    world
        .database
        .read(&format!(
            "CREATE OR REPLACE FUNCTION {header} LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN {body}; END $$"
        ))
        .await;
}

#[tokio::test]
async fn a_bug_is_a_500_and_only_a_transient_failure_is_a_503() {
    let world = World::new().await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let refs = format!("{}/info/refs?service=git-upload-pack", world.gateway.git("app"));
    for (body, status, reason) in [
        ("RETURN to_jsonb(1 / 0)", 500, "InternalError"),
        ("RETURN '[\"not what Rust expects\"]'", 500, "InternalError"),
        ("RAISE too_many_connections", 503, "DatabaseUnavailable"),
        ("RAISE deadlock_detected", 503, "DatabaseUnavailable"),
    ] {
        redefine(&world, "companion_claim", body).await;
        redefine(&world, "gateway_git_access", body).await;
        let (found, problem) = sandbox.call("claim", Value::Null).await;
        assert_eq!((found, text(&problem["reason"])), (status, reason), "{body}");
        assert_eq!(
            sandbox.request(Method::GET, refs.clone()).send().await.unwrap().status(),
            status,
            "{body}"
        );
    }
    world.server.logs("division by zero").await;
}

#[tokio::test]
async fn a_reason_from_a_newer_database_is_passed_on_as_a_400() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    for (reason, status) in [("BranchHeld", 409), ("MoonIsFull", 400)] {
        redefine(&world, "app_open_session", &format!("RETURN refused(cause('{reason}', 'wait'))")).await;
        let (found, problem) = member.post("/api/sessions", json!({"repository": "app"})).await;
        assert_eq!((found, text(&problem["reason"]), text(&problem["detail"])), (status, reason, "wait"));
    }
}

#[tokio::test]
async fn console_events_of_an_unknown_kind_are_skipped_and_the_turn_goes_on() {
    let world = World::new().await;
    let (sandbox, member) = (world.joined(MEMBER1, "topic").await, world.caller(MEMBER1).await);
    let room = member.room_of(sandbox.session).await;
    member.say(&room, "@claude go").await;
    let id = sandbox.call("claim", Value::Null).await.1["id"].take();
    let (id, mut stream) = (text(&id), Events::open(&member, &room, None).await);
    let send = async |first_number: u32, events: Value| {
        sandbox
            .call(&format!("dispatches/{id}/events"), json!({"first_number": first_number, "events": events}))
            .await
    };
    let says = |text| json!({"kind": "text", "text": text});

    // A newer companion sends one, and then a newer server stores one.
    assert_eq!(
        send(0, json!([says("a"), {"kind": "hologram"}, says("b")])).await,
        (200, json!({"cancel": false}))
    );
    let stored = format!(
        r#"INSERT INTO console_events (dispatch_id, number, event) VALUES ('{id}', 3, '{{"kind": "hologram"}}')"#
    );
    world.database.read(&stored).await;
    assert_eq!(send(4, json!([says("c")])).await.0, 200);
    let (status, problem) = send(5, json!([{"kind": "text"}])).await;
    assert_eq!(status, 422);
    assert_contains(&problem["detail"], "missing field `text`");

    for expected in ["a", "b", "c"] {
        stream.last = None;
        assert_eq!(stream.until("console").await["event"], says(expected));
    }
    let console = member.items(&format!("/api/dispatches/{id}/console")).await;
    assert_eq!(json!(console.iter().map(|entry| &entry["number"]).collect::<Vec<_>>()), json!([0, 2, 4]));
    assert_eq!(member.status(&format!("/parts/turns/{id}")).await, 200);
    assert_eq!(member.get(&format!("/api/dispatches/{id}")).await["phase"], "Running");
}
