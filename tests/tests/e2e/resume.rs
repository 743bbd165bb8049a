//! Tests that a session's work and conversation survive when it is suspended and resumed in a new sandbox.

use hangar_tests::scene::{Scene, assert_remembered};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, gitea, unique};
use serde_json::{Value, json};

#[tokio::test]
async fn a_suspended_session_keeps_its_hold_and_resumes_in_a_new_pod_that_remembers() {
    let scene = Scene::new().await;
    let spec = json!({"repository": "app", "person": MEMBER1, "branch": unique("topic")});
    let session = scene.apply("Session", spec.clone()).await;
    let (before, after) = (unique("before"), unique("after"));
    for _ in 0..3 {
        scene.turn(&session, "true").await;
    }
    let first = scene.turn(&session, &format!("echo {before} | tee note | tr a-z A-Z")).await;
    let pod = scene.pod(&session).await;
    scene.suspend(&session).await;
    scene.reason(&scene.apply("Session", spec).await, "BranchHeld").await;

    let second =
        scene.turn(&session, &format!("cat note; test $HOSTNAME = {pod} || echo moved # {after}")).await;
    assert_eq!(second["reply"], format!("{before}\nmoved"));
    assert_remembered(&format!(r#""text":"{}""#, before.to_uppercase()), &after).await;
    let cost = |turn: &Value| text(&turn["usage"]["costUsd"]).parse::<f64>().unwrap();
    assert!((0.5..2.0).contains(&(cost(&second) / cost(&first))), "each pays for itself: {first} {second}");

    scene.phase("session", &session, "Suspended").await;
    scene.patch(&format!("session {session}"), json!({"suspend": false})).await;
    scene.phase("session", &session, "Ready").await;
}

#[tokio::test]
async fn an_idle_session_gives_up_its_pod_and_a_long_turn_does_not() {
    let scene = Scene::new().await;
    let session = scene.session_in(json!({"idleTimeout": "3s"})).await;
    let (before, after) = (unique("before"), unique("after"));
    let pod = scene.reply(&session, &format!("sleep 5; echo $HOSTNAME # {before}")).await;
    assert_contains(scene.reason(&session, "IdleTimeout").await, "idle for 3s");
    scene.gone(&format!("pod {pod}")).await;
    assert_ne!(scene.reply(&session, &format!("echo $HOSTNAME # {after}")).await, pod);
    assert_remembered(&before, &after).await;
}

#[tokio::test]
async fn unpushed_work_is_restored_from_the_checkpoints_bundle() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({})).await;
    let session = scene.session(&repository).await;
    gitea::archive(&repository, true).await;
    scene.failure(&scene.dispatch(&session, "echo precious >unpushed").await, "PushFailed").await;
    scene.suspend(&session).await;

    gitea::archive(&repository, false).await;
    let status = scene.turn(&session, "cat unpushed").await;
    assert_eq!(status["reply"], "precious");
    assert_eq!(scene.in_gitea(&repository, text(&status["branch"]), "cat unpushed").await, "precious");
}
