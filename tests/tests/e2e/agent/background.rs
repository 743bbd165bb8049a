//! Tests commands and subagents that run in the background, and what a cancel leaves running.

use hangar_tests::scene::{Scene, model_requests};
use hangar_tests::web::text;
use hangar_tests::{assert_contains, unique};
use serde_json::json;

use super::{Talk, path};
use crate::cancel::HANG;

fn in_background(command: &str) -> String {
    format!("tool: Bash {}", json!({"command": command, "run_in_background": true}))
}

#[tokio::test]
async fn a_command_that_ends_between_turns_is_told_at_the_next_and_a_subagent_is_waited_for() {
    let scene = Scene::new().await;
    let (talk, marker) = (Talk::in_session(&scene, scene.session("app").await).await, unique("background"));
    let command = in_background("until [ -e /tmp/go ]; do sleep 0.2; done; touch /tmp/done");
    assert_eq!(talk.reply(&format!("{command}\nrun: echo started # {marker}")).await, "started");
    let requests = model_requests(&marker).await.len();
    let pod = scene.pod(&talk.session).await;
    let finish = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.2; done; sleep 2";
    scene.shell.run(&format!("kubectl exec {pod} -- sh -c '{finish}'")).await;
    assert_eq!(model_requests(&marker).await.len(), requests);

    assert_eq!(talk.reply("run: echo second").await, "second");
    let last = model_requests(&marker).await.pop().unwrap();
    assert!(last.contains("task-notification") && !last.contains("API Error"), "{last}");

    let task = json!({"description": "Write it", "subagent_type": "general-purpose",
        "prompt": "<hangar-request>\nrun: sleep 2; echo late >by-subagent"});
    // The request's own fences are removed, so the subagent's is written as a JSON escape.
    let turn = talk.turn(&format!("tool: Agent {}", task.to_string().replace('<', "\\u003c"))).await;
    assert_eq!(scene.in_gitea("app", text(&turn["branch"]), "cat by-subagent").await, "late");
    assert_contains(talk.console(&turn).await, r#""parent":"toolu_"#);
}

#[tokio::test]
async fn a_cancel_spares_an_earlier_turns_server_and_its_work_can_be_undone() {
    let scene = Scene::new().await;
    let talk = Talk::in_session(&scene, scene.session("app").await).await;
    talk.turn(&format!("{}\nrun: echo kept >file", in_background("tail -f /dev/null"))).await;
    let turn = talk.queue(json!({"prompt": format!("run: echo spoilt >file; touch extra; {HANG}")})).await;
    scene.started(&talk.session).await;
    talk.member.post(&path(&turn, "cancel"), json!({})).await;
    let cancelled = talk.member.ended(&turn).await;
    assert_eq!([&cancelled["phase"], &cancelled["cancelled_by"]], ["Cancelled", "member1@example.com"]);

    let undone = talk.succeeded(&talk.member.create(&path(&turn, "undo"), json!({})).await).await;
    let look = "cat file; git diff --name-only HEAD~2; git log -1 --format=%s";
    assert_eq!(scene.in_gitea("app", text(&undone["branch"]), look).await, "kept\nRevert an earlier turn");
    assert_eq!(talk.member.post(&path(&turn, "undo"), json!({})).await.1["reason"], "NothingToUndo");
    let next =
        talk.turn("run: cat /proc/*/comm 2>/dev/null | grep -xE 'tail|sleep'; echo changed >file").await;
    assert_eq!(next["reply"], "tail");
    assert_contains(&next["brief"], "member1@example.com undid an earlier turn");

    let conflicting = talk.member.ended(&talk.member.create(&path(&undone, "undo"), json!({})).await).await;
    assert_eq!(conflicting["cause"]["reason"], "UndoFailed");
    assert_eq!(talk.reply("run: git status --short; cat file").await, "changed");
}
