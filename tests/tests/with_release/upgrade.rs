//! Upgrades the installed release to the checkout while it has work running, and then rolls it back.

use std::cell::Cell;
use std::time::Duration;

use hangar_tests::scene::{AWAIT_GO, Scene, assert_remembered, caller, in_checkout};
use hangar_tests::web::{Caller, text};
use hangar_tests::{MEMBER1, assert_contains, gitea, setting, unique};
use reqwest::Method;
use serde_json::{Value, json};

/// The image tag of the first container of each pod that `selector` names, without repeats.
async fn image_tags(scene: &Scene, selector: &str) -> String {
    let images =
        format!("kubectl get pods {selector} -o custom-columns=:spec.containers[0].image --no-headers");
    scene.shell.run(&format!("{images} | sed 's/.*://' | sort -u")).await
}

/// Runs a Helm command, and waits until the pods that it replaces are gone. Meanwhile `member` keeps posting messages,
/// and none may be refused.
async fn change_release(scene: &Scene, member: &Caller, command: &str) {
    let (room, is_done) = (member.room(&unique("room"), &[]).await, Cell::new(false));
    let change = async {
        scene.shell.run(&format!("helm {command} -n hangar --wait=legacy --wait-for-jobs")).await;
        scene.shell.run("while kubectl -n hangar get pods | grep Terminating; do sleep 1; done").await;
        is_done.set(true);
    };
    let chat = async {
        while !is_done.get() {
            let request = member.request(Method::POST, &format!("{room}/messages"));
            let response = request.header("connection", "close").json(&json!({"body": "hi"})).send().await;
            assert_eq!(response.unwrap().status(), 201);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(change, chat);
}

async fn web_turn(scene: &Scene, member: &Caller, session: &str, command: &str) -> Value {
    let path = format!("/api/sessions/{}/dispatches", scene.id("session", session).await);
    let turn = member.ended(&member.create(&path, json!({"prompt": format!("run: {command}")})).await).await;
    assert_eq!(turn["phase"], "Succeeded", "{turn}");
    turn["reply"].clone()
}

#[tokio::test]
async fn work_that_the_release_started_finishes_on_this_build_and_a_rollback_works() {
    let (scene, member, new_tag) = (Scene::new().await, caller(MEMBER1).await, setting("CHECKOUT_TAG"));
    let services = "-n hangar -l 'app.kubernetes.io/component in (operator, server, gateway)' \
        --field-selector status.phase=Running";
    let old_tag = image_tags(&scene, services).await;
    assert_ne!(old_tag, new_tag);

    let (earlier, later) = (unique("earlier"), unique("later"));
    let repository = scene.repository("true", json!({})).await;
    let suspended = scene.session(&repository).await;
    gitea::archive(&repository, true).await;
    let unpushed = scene.dispatch(&suspended, &format!("echo precious >unpushed # {earlier}")).await;
    scene.failure(&unpushed, "PushFailed").await;
    scene.suspend(&suspended).await;
    gitea::archive(&repository, false).await;

    let busy = scene.session("app").await;
    let running = scene.dispatch(&busy, &format!("{AWAIT_GO}; echo through >upgrade; echo $HOSTNAME")).await;
    let (queued, old_pod) = (scene.dispatch(&busy, "echo $HOSTNAME").await, scene.pod(&busy).await);
    scene.started(&busy).await;

    let chart = in_checkout("charts/hangar");
    let upgrade =
        format!("upgrade hangar {chart} --reset-then-reuse-values --set-string image.tag={new_tag}");
    change_release(&scene, &member, &upgrade).await;
    let schema = hangar_store::schema::version().to_string();
    assert_eq!(scene.sql("SELECT schema_version()").await, schema);
    assert_eq!(image_tags(&scene, services).await, new_tag);

    // The release's companion finishes its turns, and takes a new one, through the new services.
    scene.phase("dispatch", &running, "Running").await;
    scene.unblock_turn(&busy).await;
    let status = scene.succeeded(&running).await;
    assert_eq!(status["reply"], old_pod);
    assert_eq!(scene.in_gitea("app", text(&status["branch"]), "cat upgrade").await, "through");
    assert_eq!(scene.succeeded(&queued).await["reply"], old_pod);
    assert_eq!(web_turn(&scene, &member, &busy, "echo $HOSTNAME").await, old_pod);
    assert_eq!(image_tags(&scene, &old_pod).await, old_tag);

    // The new companion opens the release's checkpoint.
    scene.patch(&format!("session {suspended}"), json!({"suspend": false})).await;
    assert_eq!(scene.reply(&suspended, &format!("cat unpushed # {later}")).await, "precious");
    assert_remembered(&earlier, &later).await;
    let new_pod = scene.pod(&suspended).await;
    assert_eq!(image_tags(&scene, &new_pod).await, new_tag);

    // After a rollback, the release's services run on the new schema, with companions of both builds.
    change_release(&scene, &member, "rollback hangar").await;
    assert_eq!(image_tags(&scene, services).await, old_tag);
    assert_eq!(scene.sql("SELECT schema_version()").await, schema);
    assert_eq!(web_turn(&scene, &member, &suspended, "touch back; echo $HOSTNAME").await, new_pod);
    assert_eq!(web_turn(&scene, &member, &busy, "touch back; echo $HOSTNAME").await, old_pod);
    assert_contains(scene.reply(&scene.session("app").await, "touch new; ls").await, "new");
}
