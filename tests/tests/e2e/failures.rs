//! Tests that each kind of failure is reported on the resource and in the room, and that the session stays usable.

use hangar_tests::scene::{Scene, assert_remembered};
use hangar_tests::{MEMBER1, assert_contains, unique};
use serde_json::json;

const HANG: &str = "sleep 100";

/// Waits until both the Session's `Ready` condition and its room report a problem with these words.
async fn assert_reported(scene: &Scene, session: &str, reason: &str, words: &str) {
    assert_contains(scene.reason(session, reason).await, words);
    scene.room_is_told(session, words).await;
}

/// Runs a turn that succeeds, then a turn that runs `command` while `disrupt` is applied to its pod. Asserts that the
/// second turn fails for `reason`, with `words` in its message. A third turn must then remember the first, and find
/// `expected` in the file `ran`: "once" if the failed turn's work was saved, and nothing if it was lost.
async fn assert_recovers(
    scene: &Scene,
    session: &str,
    command: &str,
    disrupt: impl AsyncFnOnce(&str),
    [reason, words, expected]: [&str; 3],
) {
    let (before, after) = (unique("before"), unique("after"));
    scene.turn(session, &format!("echo {before} >kept; touch ran")).await;
    let pod = scene.pod(session).await;
    let lost = scene.dispatch(session, &format!("echo once >>ran; touch /tmp/started; {command}")).await;
    scene.started(session).await;
    disrupt(&pod).await;
    let message = scene.failure(&lost, reason).await;
    assert_contains(&message, words);
    assert_eq!(scene.ended(&lost).await["commit"].is_string(), expected == "once");
    // On a busy machine, the turn's first checkpoint can come before the disruption, and the message then says so.
    let expected = if message.contains("Hangar kept the") { "once" } else { expected };
    scene.room_is_told(session, words).await;
    assert_eq!(
        scene.reply(session, &format!("cat kept ran # {after}")).await,
        format!("{before}\n{expected}").trim()
    );
    assert_remembered(&format!("echo {before}"), &after).await;
}

#[tokio::test]
async fn startup_failures_are_reported_in_plain_words() {
    let scene = Scene::new().await;
    let on = async |spec| scene.session(&scene.app_with(spec).await).await;
    let short_timeout = scene.apply("SandboxClass", json!({"setupTimeout": "15s"})).await;
    for (session, reason, words) in [
        (on(json!({"setup": "echo no such package; false; true"})).await, "SetupFailed", "no such package"),
        (
            on(json!({"setup": "echo stuck; sleep 99", "sandboxClass": short_timeout})).await,
            "SetupTimeout",
            "of 15 seconds: stuck",
        ),
        (on(json!({"defaultBranch": "trunk"})).await, "CloneFailed", "has no branch trunk"),
        (on(json!({"sandboxClass": "absent"})).await, "SandboxClassNotFound", "absent"),
        (
            scene.session_in(json!({"image": "localhost/absent"})).await,
            "ImageUnavailable",
            "localhost/absent",
        ),
        (scene.session_in(json!({"image": "localhost/pause:stack"})).await, "ImageUnfit", "cannot run bash"),
        (
            scene.session_in(json!({"nodeSelector": {"gpu": "yes"}})).await,
            "Unschedulable",
            "node affinity/selector",
        ),
        (scene.session_in(json!({"runtimeClassName": "absent"})).await, "PodRefused", "RuntimeClass"),
    ] {
        assert_reported(&scene, &session, reason, words).await;
    }
    let outsider =
        scene.apply("Session", json!({"repository": "app", "person": "outsider@example.com"})).await;
    assert_contains(scene.reason(&outsider, "NotOnRoster").await, "outsider");
}

#[tokio::test]
async fn a_fixed_setup_is_retried_at_the_next_dispatch() {
    let scene = Scene::new().await;
    let repository = scene.app_with(json!({"setup": "exit 3"})).await;
    let session = scene.session(&repository).await;
    assert_contains(
        scene.failure(&scene.dispatch(&session, "true").await, "SetupFailed").await,
        "exit status: 3",
    );
    scene.patch(&format!("repository {repository}"), json!({"setup": "echo mended >/tmp/setup"})).await;
    assert_eq!(scene.reply(&session, "cat /tmp/setup").await, "mended");
}

#[tokio::test]
async fn a_quota_makes_a_session_wait_until_there_is_room() {
    let scene = Scene::new().await;
    // The quota covers the whole namespace, but no other test requests this much disk, so it blocks only this test.
    let quota = unique("quota");
    scene.shell.run(&format!("kubectl create quota {quota} --hard=requests.ephemeral-storage=1Gi")).await;
    scene.until("resourcequota", &quota, |status| status["hard"].is_object()).await;
    let session = scene.session_in(json!({"diskSize": "1100Mi"})).await;
    let waiting = scene.dispatch(&session, "echo room").await;
    assert_reported(&scene, &session, "QuotaExceeded", &quota).await;
    scene.shell.run(&format!("kubectl delete quota {quota}")).await;
    assert_eq!(scene.ended(&waiting).await["reply"], "room");
}

#[tokio::test]
async fn a_deleted_pod_saves_its_work_first() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    assert_recovers(
        &scene,
        &session,
        HANG,
        async |pod| drop(scene.shell.run(&format!("kubectl delete pod {pod}")).await),
        ["PodDeleted", "pod was deleted", "once"],
    )
    .await;
}

#[tokio::test]
async fn a_pod_that_never_gets_its_token_is_replaced_and_its_queued_turn_runs() {
    let (scene, label) = (Scene::new().await, unique("node"));
    // The pod has no node until its Secret is gone, as if the operator had died before it created one.
    let session = scene.session_in(json!({"nodeSelector": {&label: "yes"}})).await;
    let (turn, pod) = (scene.dispatch(&session, "echo fine").await, scene.pod(&session).await);
    scene.id("dispatch", &turn).await;
    scene.shell.run(&format!("kubectl delete secret {pod}; kubectl label node node {label}=yes")).await;
    assert_eq!(scene.succeeded(&turn).await["reply"], "fine");
    scene.room_is_told(&session, "the Secret with its token is missing").await;
    scene.gone(&format!("pod {pod}")).await;
    scene.shell.run(&format!("kubectl label node node {label}-")).await;
}

#[tokio::test]
async fn a_pod_that_dies_at_once_loses_only_its_last_turn() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    assert_recovers(
        &scene,
        &session,
        HANG,
        async |pod| scene.kill(pod).await,
        ["OutOfMemory", "was killed", ""],
    )
    .await;
}

#[tokio::test]
async fn a_drained_pod_is_reported_as_evicted() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    let evict = async |pod: &str| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let path = format!("/api/v1/namespaces/hangar-sandboxes/pods/{pod}/eviction");
        scene.shell.run(&format!("echo '{eviction}' | kubectl create --raw {path} -f -")).await;
    };
    assert_recovers(&scene, &session, HANG, evict, ["PodDeleted", "evicted", "once"]).await;
}

#[tokio::test]
async fn a_sandbox_past_its_disk_size_is_evicted() {
    let scene = Scene::new().await;
    let session = scene.session_in(json!({"diskSize": "50Mi"})).await;
    scene.turn(&session, "echo small >kept").await;
    // The result is ignored, since the pod may be evicted before the command ends.
    let fill =
        format!("kubectl exec {} -- sh -c 'head -c 80M /dev/zero >/tmp/large'", scene.pod(&session).await);
    scene.shell.attempt(&fill).await.ok();
    assert_reported(&scene, &session, "Evicted", "50Mi").await;
    assert_eq!(scene.reply(&session, "cat kept").await, "small");
}

#[tokio::test]
async fn a_memory_kill_fails_the_turn() {
    let scene = Scene::new().await;
    let session = scene.session_in(json!({"resources": {"limits": {"memory": "600Mi"}}})).await;
    assert_recovers(
        &scene,
        &session,
        "while [ -e /tmp/started ]; do sleep 0.2; done; sleep 1; tail /dev/zero",
        async |_| (),
        ["OutOfMemory", "memory", "once"],
    )
    .await;
}

#[tokio::test]
async fn an_error_from_the_model_fails_only_that_turn() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    let spec = json!({"session": session, "person": MEMBER1, "prompt": "error: the model is on strike"});
    assert_contains(scene.failure(&scene.apply("Dispatch", spec).await, "AgentError").await, "on strike");
    scene.room_is_told(&session, "on strike").await;
    assert_eq!(scene.reply(&session, "echo back").await, "back");
}
