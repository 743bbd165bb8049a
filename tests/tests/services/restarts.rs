//! Tests when a session's sandbox may be restarted.

use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::World;

#[tokio::test]
async fn a_restart_is_refused_while_it_would_lose_work() {
    let world = World::new().await;
    let (sandbox, colleague) = (world.joined(MEMBER1, "").await, world.caller(MEMBER2).await);
    let session = format!("/api/sessions/{}", sandbox.session);
    let restart = async || colleague.post(&format!("{session}/restart"), Value::Null).await;
    let turn = colleague.create(&format!("{session}/dispatches"), json!({"prompt": "go"})).await;
    sandbox.call("claim", Value::Null).await;
    assert_contains(&restart().await.1["detail"], "a turn is running");
    sandbox.call("hold-work", json!(true)).await;
    let report = json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": ""}});
    sandbox.call(&format!("dispatches/{}/finish", text(&turn["id"])), report).await;
    assert_contains(&restart().await.1["detail"], "which would be lost");

    sandbox.call("hold-work", json!(false)).await;
    assert_eq!(restart().await.0, 204);
    assert_eq!(sandbox.call("claim", Value::Null).await.1["reason"], "Revoked");
    let said = colleague.transcript(&colleague.room_of(sandbox.session).await).await.concat();
    assert_contains(said, &format!("{MEMBER2} restarted the sandbox."));
    world.caller(MEMBER1).await.delete(&session).await;
    assert_eq!(restart().await.1["reason"], "SessionClosed");
}
