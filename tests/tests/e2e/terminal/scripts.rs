//! Tests the command as a script uses it.

use hangar_tests::scene::Scene;
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, gitea};
use serde_json::{Value, json};

use super::Laptop;

#[tokio::test]
async fn a_job_runs_from_a_clone_and_the_exit_status_says_how_it_went() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"forge": "Gitea"})).await;
    let laptop = Laptop::new(&scene, MEMBER1, &repository).await;
    let prompt =
        r#"run: cat "$(find ~ /tmp /workspace -name "*notes.txt" 2>/dev/null | head -1)" | tee copied"#;
    let script = format!(
        "echo from-the-file >../notes.txt; echo '{prompt}' | hangar run --file ../notes.txt - 2>../console"
    );
    let pull_request = laptop.run(&script).await;
    assert_eq!(pull_request, format!("{}/pulls/1", gitea::url(&repository).trim_end_matches(".git")));
    let console = laptop.run("cat ../console").await;
    assert!(
        console.contains("● Bash cat") && console.contains("  from-the-file") && !console.contains('\x1b'),
        "{console}"
    );

    let listed = laptop.run(&format!("hangar list --all -R {repository}")).await;
    let [id, "job", "Succeeded", _, branch, _] = Vec::from_iter(listed.split('\t'))[..] else {
        panic!("{listed}")
    };
    assert_eq!(laptop.run(&format!("hangar pr {branch}")).await, pull_request);
    assert_contains(laptop.run(&format!("hangar view {id}")).await, &pull_request);
    assert_eq!(laptop.run(&format!("hangar diff {id} | git apply; cat copied")).await, "from-the-file");

    let failed: Value =
        laptop.run("hangar run --json 'error: the model is away' || [ $? = 1 ]").await.parse().unwrap();
    assert_contains(text(&failed["cause"]["message"]), "the model is away");
    assert_contains(laptop.exits(2, "cd ..; hangar run go").await, "name one with --repository");
    assert_contains(laptop.exits(3, "hangar run --branch main go").await, "only admins may name a branch");
    assert_contains(laptop.exits(4, "HANGAR_TOKEN=wrong hangar list").await, "run hangar login");
    assert_contains(laptop.exits(2, "hangar run --file absent go").await, "cannot read absent");
    assert_contains(
        laptop.exits(5, "HANGAR_URL=http://127.0.0.1:1 hangar list").await,
        "cannot reach Hangar",
    );
    assert_contains(laptop.run("hangar completion bash").await, "--detach");
}

#[tokio::test]
async fn a_session_is_opened_asked_cancelled_and_closed() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"forge": "Gitea"})).await;
    let laptop = Laptop::new(&scene, MEMBER1, &repository).await;
    let id = laptop.run("hangar new 'From a script'").await;
    assert_eq!(laptop.run(&format!("hangar ask {id:.8} 'run: echo work | tee done'")).await, "work");
    assert_contains(laptop.run(&format!("hangar diff {id}")).await, "+++ b/done\n@@ -0,0 +1 @@\n+work");
    assert_contains(laptop.run(&format!("hangar pr {id} --title Mine")).await, "/pulls/1");

    let turn = laptop.run(&format!("hangar ask {id} --detach 'run: sleep 600'")).await;
    laptop.run(&format!("hangar cancel {id}")).await;
    assert_contains(laptop.exits(1, &format!("hangar attach {turn}")).await, "cancelled");
    assert_contains(
        laptop.exits(1, &format!("echo 'not a request' | hangar attach {id}")).await,
        "cancelled",
    );
    assert_contains(laptop.exits(2, &format!("hangar ask {id}")).await, "say what to ask for");
    assert_contains(laptop.exits(3, &format!("hangar cancel {id}")).await, "nothing is running");

    let colleague = Laptop::new(&scene, MEMBER2, &repository).await;
    assert_eq!(colleague.run(&format!("hangar list -R {repository}")).await, "");
    assert_contains(colleague.run(&format!("hangar list --everyone -R {repository}")).await, "From a script");
    assert_contains(colleague.exits(3, &format!("hangar close {id}")).await, "only an admin");
    laptop.run(&format!("hangar close {id}")).await;
    assert_contains(laptop.exits(3, &format!("hangar ask {id} more")).await, "clos");
}

#[tokio::test]
async fn a_schedule_is_managed_and_run_from_the_terminal() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"forge": "Gitea"})).await;
    let laptop = Laptop::new(&scene, MEMBER1, &repository).await;
    assert_contains(laptop.exits(3, "hangar schedule create --cron daily go").await, "not a cron expression");
    let id =
        laptop.run("hangar schedule create --cron '0 6 29 2 *' --time-zone asia/tokyo 'run: true'").await;
    laptop
        .run(&format!("hangar schedule edit {id:.8} --prompt 'run: touch new'; hangar schedule suspend {id}"))
        .await;
    assert_contains(
        laptop.run("hangar schedule list").await,
        "0 6 29 2 * Asia/Tokyo\tSuspended\trun: touch new",
    );
    assert_contains(laptop.run(&format!("hangar schedule run {id}")).await, "/pulls/1");
    assert_contains(laptop.exits(2, &format!("hangar schedule delete {id}")).await, "pass --yes");
    let shown = laptop.run(&format!("hangar schedule resume {id}; hangar schedule view {id}")).await;
    assert!(shown.contains("Next run") && shown.contains("Succeeded"), "{shown}");
    assert_contains(
        laptop.exits(3, &format!("hangar schedule delete --yes {id}; hangar schedule view {id}")).await,
        "no schedule",
    );
}
