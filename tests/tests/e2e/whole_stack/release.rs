//! Tests the Helm release under restarts and upgrades, with several replicas, and at its capacity limits.

use hangar_tests::scene::{AWAIT_GO, Scene, caller, in_checkout};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually, eventually_equal};
use serde_json::json;

const OPERATOR: &str = "-n hangar -l app.kubernetes.io/component=operator";

/// Upgrades the stack's release with other values, and rolls it back when this value is dropped.
struct Upgrade;

impl Upgrade {
    async fn with(scene: &Scene, values: &str) -> Self {
        let (upgrade, chart) = (Self, in_checkout("charts/hangar"));
        scene.shell.run(&format!("helm upgrade hangar {chart} -n hangar --reuse-values --wait=legacy --wait-for-jobs --set {values}")).await;
        upgrade
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        let script = "helm rollback hangar -n hangar --wait=legacy --wait-for-jobs && \
            while kubectl -n hangar get pods | grep Terminating; do sleep 1; done";
        assert!(std::process::Command::new("bash").args(["-c", script]).output().unwrap().status.success());
    }
}

async fn stop(scene: &Scene, services: &str) {
    scene.shell.run(&format!("kubectl scale deployment {services} --replicas 0; kubectl wait pod {services} --for=delete --timeout=60s")).await;
}

async fn start(scene: &Scene, services: &str) {
    scene.shell.run(&format!("kubectl scale deployment {services} --replicas 1; kubectl rollout status deployment {services} --timeout=120s")).await;
}

#[tokio::test]
async fn a_follow_up_reaches_the_same_cli_process_with_no_operator_running() {
    let (scene, member) = (Scene::alone().await, caller(MEMBER1).await);
    let session = scene.session("app").await;
    let which = "cat /proc/$PPID/comm; echo $PPID";
    let cli = scene.reply(&session, which).await;
    assert_contains(&cli, "claude");
    let turns = format!("/api/sessions/{}/dispatches", scene.id("session", &session).await);

    // The operator is the only part of Hangar that can call Kubernetes, so stopping it shows that a follow-up needs no
    // Kubernetes call.
    stop(&scene, OPERATOR).await;
    let turn = member.create(&turns, json!({"prompt": format!("run: {which}")})).await;
    let path = format!("/api/dispatches/{}", text(&turn["id"]));
    eventually_equal(&cli, async || member.get(&path).await["reply"].as_str().unwrap_or_default().into())
        .await;
    start(&scene, OPERATOR).await;
    scene.phase("dispatch", text(&turn["resource"]), "Succeeded").await;
}

#[tokio::test]
async fn restarting_the_services_leaves_a_turn_running_and_misses_no_deletion() {
    let scene = Scene::alone().await;
    let (kept, deleted) = (scene.session("app").await, scene.session("app").await);
    let (id, pod) = (scene.id("session", &deleted).await, scene.pod(&deleted).await);
    let turn = scene.dispatch(&kept, &format!("{AWAIT_GO}; touch new; echo survived")).await;
    let (queued, dropped) = (scene.dispatch(&kept, "ls new").await, scene.dispatch(&kept, "sleep 100").await);
    let dropped_id = scene.id("dispatch", &dropped).await;
    scene.started(&kept).await;

    let services = "-n hangar -l 'app.kubernetes.io/component in (operator, server, gateway)'";
    stop(&scene, services).await;
    scene.shell.run(&format!("kubectl delete session/{deleted} dispatch/{dropped}")).await;
    start(&scene, services).await;
    let ends = format!(
        "SELECT state, phase FROM sessions s, dispatches d WHERE s.id = '{id}' AND d.id = '{dropped_id}'"
    );
    eventually_equal("closed|Cancelled", async || scene.sql(&ends).await).await;
    scene.gone(&format!("pod {pod}")).await;
    scene.unblock_turn(&kept).await;
    let status = scene.ended(&turn).await;
    assert!(status["reply"] == "survived" && status["commit"].is_string(), "{status}");
    assert_eq!(scene.ended(&queued).await["reply"], "new");
}

#[tokio::test]
async fn an_upgrade_leaves_work_alone_and_one_operator_leads_until_another_takes_over() {
    let scene = Scene::alone().await;
    let session = scene.session("app").await;
    let turn = scene.dispatch(&session, &format!("{AWAIT_GO}; echo $HOSTNAME")).await;
    let (queued, pod) = (scene.dispatch(&session, "echo $HOSTNAME").await, scene.pod(&session).await);
    scene.started(&session).await;
    let _upgrade =
        Upgrade::with(&scene, "logLevel=INFO,operator.replicas=2,server.replicas=2,gateway.replicas=2").await;
    scene.unblock_turn(&session).await;
    for dispatch in [turn, queued] {
        assert_eq!(scene.ended(&dispatch).await["reply"], pod);
    }

    let holder = "kubectl get lease hangar-operator -o jsonpath={.spec.holderIdentity}";
    let claims =
        format!("kubectl logs {OPERATOR} --tail=-1 --prefix | grep 'this replica leads' | cut -d/ -f2");
    let sole_leader = async || {
        let (holder, claims) = (scene.shell.run(holder).await, scene.shell.attempt(&claims).await?);
        if holder == claims { Ok(holder) } else { Err(format!("{holder} holds it, and {claims} lead")) }
    };
    let first = eventually(&sole_leader).await;
    // SIGKILL gives the leader no time to release the Lease, so its successor has to wait for the Lease to expire.
    scene.kill(&format!("-n hangar {first}")).await;
    scene.shell.run(&format!("kubectl delete pod -n hangar {first}")).await;
    assert_eq!(scene.reply(&scene.session("app").await, "echo led").await, "led");
    assert_ne!(eventually(&sole_leader).await, first);
}

#[tokio::test]
async fn work_past_the_limits_waits_in_order_and_finished_mirrors_are_removed() {
    let scene = Scene::alone().await;
    let _upgrade =
        Upgrade::with(&scene, "sandbox.limits.perInstall=1,operator.keepFinishedDispatches=2s").await;

    let open = async |person| scene.apply("Session", json!({"repository": "app", "person": person})).await;
    let first = open(MEMBER1).await;
    let by_hand = scene.dispatch(&first, "true").await;
    scene.ended(&by_hand).await;
    let second = open(MEMBER2).await;
    assert_contains(scene.reason(&second, "WaitingForCapacity").await, "number 1 in line");
    let third = open(ADMIN).await;
    let waiting = scene.dispatch(&third, "echo at last").await;
    assert_contains(scene.reason(&third, "WaitingForCapacity").await, "number 2 in line");
    scene.room_is_told(&third, "the install is at its limit").await;

    let (member, id) = (caller(MEMBER1).await, scene.id("session", &first).await);
    let turn = member
        .create(
            &format!("/api/sessions/{id}/dispatches"),
            json!({"prompt": format!("run: {AWAIT_GO}; echo kept")}),
        )
        .await;
    scene.id("dispatch", text(&turn["resource"])).await;
    scene.unblock_turn(&first).await;
    scene.gone(&format!("dispatch {}", text(&turn["resource"]))).await;
    assert_eq!(member.get(&format!("/api/dispatches/{}", text(&turn["id"]))).await["reply"], "kept");
    scene.phase("dispatch", &by_hand, "Succeeded").await;

    scene.patch(&format!("session {first}"), json!({"suspend": true})).await;
    scene.phase("session", &second, "Ready").await;
    assert_contains(scene.reason(&third, "WaitingForCapacity").await, "number 1 in line");
    scene.shell.run(&format!("kubectl delete session {second}")).await;
    assert_eq!(scene.ended(&waiting).await["reply"], "at last");
}
