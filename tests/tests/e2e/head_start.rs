//! Tests a follow-up that goes to the model while the companion is still bringing the checkout up to date.

use hangar_tests::scene::{AWAIT_GO, Scene, caller, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, unique};
use serde_json::json;

/// Opens a session to whose branch a colleague has pushed the file `theirs`. The first try to check it out waits in
/// [`AWAIT_GO`].
async fn behind_its_branch(scene: &Scene) -> String {
    // The stack's own Repository allows hooks, which rule out a head start.
    let session = scene.session(&scene.app_with(json!({})).await).await;
    let slow = format!(
        "echo 'theirs filter=slow' >.git/info/attributes; git config filter.slow.smudge 'mkdir /tmp/tried && {{ {AWAIT_GO}; sleep 1; }}; cat'"
    );
    let first = scene.turn(&session, &format!("{slow}; echo 1 >ours")).await;
    scene.in_gitea("app", text(&first["branch"]), "commit theirs; git push -q").await;
    session
}

#[tokio::test]
async fn steering_that_arrives_before_a_turn_starts_over_reaches_the_agent_once() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = behind_its_branch(&scene).await;
    let (turn, marker) = (scene.dispatch(&session, "sleep 1").await, unique("steering"));
    scene.started(&session).await;
    let steer = format!("/api/dispatches/{}/steer", scene.id("dispatch", &turn).await);
    member.create(&steer, json!({"prompt": marker})).await;
    scene.unblock_turn(&session).await;

    let status = scene.succeeded(&turn).await;
    let steered = &model_requests(&marker).await[0];
    assert_contains(steered, text(&status["outsideChange"]["message"]));
    assert_eq!(steered.matches(&marker).count(), 1);
    let id = scene.id("session", &session).await;
    assert_eq!(scene.sql(&format!("SELECT count(*) FROM dispatches WHERE session_id = '{id}'")).await, "2");
}

#[tokio::test]
async fn a_turn_that_is_cancelled_while_its_answer_is_held_runs_nothing_and_does_not_hold_up_the_next() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = behind_its_branch(&scene).await;
    let turn = scene.dispatch(&session, "touch /tmp/ran").await;
    scene.started(&session).await;
    member.post(&format!("/api/dispatches/{}/cancel", scene.id("dispatch", &turn).await), json!({})).await;
    assert_eq!(scene.ended(&turn).await["phase"], "Cancelled");
    assert_eq!(scene.reply(&session, "test ! -e /tmp/ran && cat theirs").await, "theirs");
}

#[tokio::test]
async fn where_a_repositorys_hooks_may_run_the_prompt_waits_for_the_checkout() {
    let scene = Scene::new().await;
    let session = scene.session(&scene.app_with(json!({"projectSettings": "All"})).await).await;
    let first = scene.turn(&session, "echo 1 >ours").await;
    scene.in_gitea("app", text(&first["branch"]), "commit theirs; git push -q").await;

    let marker = unique("marker");
    let second = scene.turn(&session, &format!("true # {marker}")).await;
    assert_contains(&model_requests(&marker).await[0], text(&second["outsideChange"]["message"]));
}
