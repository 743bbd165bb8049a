//! Tests cancelling a turn. The console's cancel button is tested in `rooms`.

use hangar_tests::scene::{Scene, assert_remembered, caller};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, unique};
use serde_json::json;

/// A command that leaves a detached process behind, signals that it has started, and then blocks.
pub const HANG: &str = "setsid env -i sleep 777 & touch /tmp/started; sleep 100";
/// A command that names the sandbox's `sleep` processes and lasting zombies, and then prints `end`. Each short command
/// that the CLI runs is a zombie for a moment, so only a zombie that is still there after ten seconds is named.
pub const SLEEPERS_AND_ZOMBIES: &str = "for file in $(grep -lsE '^(Name:.sleep|State:.Z)' /proc/*/status); \
    do timeout 10 sh -c \"while grep -qs '^State:.[ZX]' $file; do sleep 0.2; done\"; \
    grep -sE '^(Name|State|PPid):' $file; done; echo end";

/// Cancels a dispatch, and waits until it is cancelled. `via` is `api`, `spec` (set `spec.cancel`) or `delete` (delete
/// the resource).
async fn cancel(scene: &Scene, via: &str, dispatch: &str) {
    let (member, path) =
        (caller(MEMBER1).await, format!("/api/dispatches/{}", scene.id("dispatch", dispatch).await));
    match via {
        "api" => assert!(member.post(&format!("{path}/cancel"), json!({})).await.0 < 300),
        "spec" => scene.patch(&format!("dispatch {dispatch}"), json!({"cancel": true})).await,
        _ => drop(scene.shell.run(&format!("kubectl delete dispatch {dispatch}")).await),
    }
    hangar_tests::eventually_equal("Cancelled", async || text(&member.get(&path).await["phase"]).into())
        .await;
}

#[tokio::test]
async fn every_way_to_cancel_skips_a_queued_turn_and_saves_a_running_ones_work_and_kills_its_processes() {
    let scene = Scene::new().await;
    let repository = scene.app_with(json!({"setup": "setsid tail -f /dev/null >/dev/null 2>&1 &"})).await;
    let (session, marker) = (scene.session(&repository).await, unique("remembered"));
    let branch = scene.turn(&session, &format!("echo {marker}")).await["branch"].take();
    for via in ["api", "spec", "delete"] {
        let running = scene.dispatch(&session, &format!("echo {via} >half; {HANG}")).await;
        let queued = scene.dispatch(&session, "touch never").await;
        scene.started(&session).await;
        cancel(&scene, via, &queued).await;
        cancel(&scene, via, &running).await;
        assert_eq!(scene.in_gitea("app", text(&branch), "cat half").await, via);

        let next = unique("next");
        let look = format!(
            "ls | grep -c never; {SLEEPERS_AND_ZOMBIES}; cat /proc/*/comm 2>/dev/null | grep -x tail # {next}"
        );
        assert_eq!(scene.reply(&session, &look).await, "0\nend\ntail", "only setup's process is left");
        assert_remembered(&marker, &next).await;
    }
}

#[tokio::test]
async fn a_first_turn_cancelled_while_the_cli_starts_does_not_spoil_the_next() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = scene.session("app").await;
    scene.phase("session", &session, "Ready").await;
    let turns = format!("/api/sessions/{}/dispatches", scene.id("session", &session).await);
    for pause in [50, 200, 400, 800] {
        let turn = member.create(&turns, json!({"prompt": "run: sleep 100"})).await;
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        member.post(&format!("/api/dispatches/{}/cancel", text(&turn["id"])), json!({})).await;
    }
    assert_eq!(scene.reply(&session, "echo fine").await, "fine");
}
