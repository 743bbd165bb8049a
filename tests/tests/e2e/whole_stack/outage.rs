//! Tests that running work outlasts a failover of the database.

use std::time::Duration;

use hangar_tests::scene::{AWAIT_GO, Scene, browser, caller};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, eventually};
use serde_json::json;

/// Stops Postgres, and starts it again when this value is dropped.
struct Outage;

impl Outage {
    fn scale(replicas: &str) {
        let scale = ["-n", "hangar", "scale", "statefulset", "hangar-postgres", "--replicas", replicas];
        assert!(std::process::Command::new("kubectl").args(scale).output().unwrap().status.success());
    }

    async fn begin(scene: &Scene) -> Self {
        Self::scale("0");
        let outage = Self;
        scene.gone("pod hangar-postgres-0 -n hangar").await;
        outage
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        Self::scale("1");
    }
}

#[tokio::test]
async fn a_turn_that_needs_the_model_and_jobs_that_push_or_check_wait_for_the_database() {
    let (scene, member) = (Scene::alone().await, caller(MEMBER1).await);
    let session = scene.session("app").await;
    let turn = scene.dispatch(&session, &format!("touch work; {AWAIT_GO}; echo survived")).await;
    let repository = scene.app_with(json!({"check": AWAIT_GO})).await;
    let job = scene.apply("Dispatch", json!({"repository": repository, "prompt": "run: touch work"})).await;
    // This check needs the gateway, as one that installs packages does.
    let check = json!({"check": format!("{AWAIT_GO}; git ls-remote origin"), "checkTries": 1});
    let spec = json!({"repository": scene.app_with(check).await, "prompt": "run: touch work"});
    let checking = scene.apply("Dispatch", spec).await;
    let pods = [format!("session={session}"), format!("job={job}"), format!("job={checking}")];
    let in_each = async |command: &str| {
        for label in &pods {
            let exec = format!("kubectl exec $(kubectl get pod -o name -l hangar.dev/{label}) -- {command}");
            eventually(async || scene.shell.attempt(&exec).await).await;
        }
    };
    in_each("rm /tmp/started").await;
    let room = member.room_of(scene.id("session", &session).await).await;
    let page = browser(MEMBER1, room.trim_start_matches("/api")).await;

    let outage = Outage::begin(&scene).await;
    in_each("touch /tmp/go").await;
    tokio::join!(
        tokio::time::sleep(Duration::from_secs(35)),
        page.sees("#connection", "Running turns wait for it")
    );
    page.resize(390, 800).await;
    page.screenshot("outage-phone").await;
    assert_contains(
        scene.shell.fail("kubectl -n hangar exec deployment/hangar-operator -- /hangar doctor").await,
        "FAIL  database",
    );
    drop(outage);

    let (turn, job) = (scene.succeeded(&turn).await, scene.succeeded(&job).await);
    for status in [&turn, &job, &scene.succeeded(&checking).await] {
        assert_eq!(scene.in_gitea("app", text(&status["branch"]), "ls work").await, "work");
    }
    assert_eq!(turn["reply"], "survived");
    page.resize(1360, 820).await;
    page.sees("#console", "database is unavailable (503)").await;
    page.screenshot("outage").await;
}
