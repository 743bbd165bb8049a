//! Tests a follow-up that goes to the model while the companion is still bringing the checkout up to date.

use std::time::Duration;

use hangar_tests::scene::{AWAIT_GO, Scene, caller, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, unique};
use serde_json::{Value, json};

use crate::agent::Talk;

/// Opens a session to whose branch a colleague has pushed the file `theirs`. The first try to check it out waits in
/// [`AWAIT_GO`]. `also` has more steps for the session's first turn.
async fn behind_its_branch(scene: &Scene, also: &str) -> String {
    // The stack's own Repository allows hooks, which rule out a head start.
    let session = scene.session(&scene.app_with(json!({})).await).await;
    let slow = format!(
        "echo 'theirs filter=slow' >.git/info/attributes; git config filter.slow.smudge 'mkdir /tmp/tried && {{ {AWAIT_GO}; sleep 1; }}; cat'"
    );
    let first = scene.turn(&session, &format!("{slow}; echo 1 >ours\n{also}")).await;
    scene.in_gitea("app", text(&first["branch"]), "commit theirs; git push -q").await;
    session
}

#[tokio::test]
async fn steering_that_arrives_before_a_turn_starts_over_reaches_the_agent_once() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = behind_its_branch(&scene, "").await;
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
    let session = behind_its_branch(&scene, "").await;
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

/// Asserts that a request reaches the model only once the checkout is up to date.
async fn assert_waits(scene: &Scene, talk: &Talk, marker: &str, request: Value) {
    let turn = talk.queue(request).await;
    scene.started(&talk.session).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(model_requests(marker).await.len(), 0, "{turn}");
    scene.unblock_turn(&talk.session).await;
    assert_eq!(talk.member.ended(&turn).await["phase"], "Succeeded");
    assert!(!model_requests(marker).await.is_empty(), "{turn}");
}

#[tokio::test]
async fn a_command_an_attachment_or_work_in_the_background_makes_the_prompt_wait_for_the_checkout() {
    let scene = Scene::new().await;
    let talk_after =
        async |first_turn: &str| Talk::in_session(&scene, behind_its_branch(&scene, first_turn).await).await;
    let with_command = async {
        let define = "run: mkdir -p .claude/commands; echo 'Greet $ARGUMENTS' >.claude/commands/greet.md";
        let (talk, marker) = (talk_after(define).await, unique("command"));
        assert_waits(&scene, &talk, &marker, json!({"prompt": format!("/greet {marker}")})).await;
    };
    let with_attachment = async {
        let (talk, marker) = (talk_after("").await, unique("attachment"));
        let (_, file) = talk.member.upload("notes.txt", "notes").await;
        assert_waits(&scene, &talk, &marker, json!({"prompt": marker, "attachments": [file["id"]]})).await;
    };
    let with_background_work = async {
        let start = r#"tool: Bash {"command": "sleep 777", "run_in_background": true}"#;
        let (talk, marker) = (talk_after(start).await, unique("background"));
        assert_waits(&scene, &talk, &marker, json!({"prompt": marker})).await;
    };
    tokio::join!(with_command, with_attachment, with_background_work);
}
