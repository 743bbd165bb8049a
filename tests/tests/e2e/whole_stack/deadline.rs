//! Tests a turn's deadline.

use hangar_tests::assert_contains;
use hangar_tests::scene::Scene;
use serde_json::json;

use crate::cancel::{HANG, SLEEPERS_AND_ZOMBIES};

#[tokio::test]
async fn a_deadline_ends_a_hung_agent_and_kills_its_processes() {
    // This test runs alone: under other tests' load, just starting the CLI can use up the 20-second deadline.
    let scene = Scene::alone().await;
    let session = scene.session_in(json!({"dispatchTimeout": "20s"})).await;
    let hung = scene.dispatch(&session, &format!("setsid sleep 777 & kill -STOP $PPID; {HANG}")).await;
    assert_contains(scene.failure(&hung, "DeadlineExceeded").await, "dispatchTimeout of 20 seconds");
    scene.room_is_told(&session, "dispatchTimeout").await;
    assert_eq!(scene.reply(&session, SLEEPERS_AND_ZOMBIES).await, "0");
}
