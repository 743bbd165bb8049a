//! Tests that a turn's status tells the truth about its work, and that the work survives.

use hangar_tests::scene::{Scene, assert_remembered, browser, caller, condition, model_requests};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, assert_contains, eventually_equal, gitea, unique};
use reqwest::Method;
use serde_json::{Value, json};

const STARTED: &str = "touch /tmp/started; sleep 600";
const WRITE_KEY: &str = "echo AKIA$(printf 'Q%.0s' $(seq 16))";

/// Creates a repository, and a session of member 1 on its branch `topic`. Returns both names.
async fn on_topic(scene: &Scene, seed: &str, mut spec: Value) -> (String, String) {
    (spec["customBranches"], spec["forge"]) = (json!("Members"), json!("Gitea"));
    let repository = scene.repository(seed, spec).await;
    (continue_topic(scene, &repository, MEMBER1).await, repository)
}

async fn continue_topic(scene: &Scene, repository: &str, person: &str) -> String {
    let spec =
        json!({"repository": repository, "person": person, "branch": "topic", "takeBranch": person == ADMIN});
    scene.apply("Session", spec).await
}

#[tokio::test]
async fn a_conflict_is_not_on_the_branch_until_the_agent_resolves_it_in_a_later_sandbox() {
    let scene = Scene::new().await;
    let (session, repository) = on_topic(&scene, "true", json!({})).await;
    scene.turn(&session, "echo 1 >shared").await;
    let overtaken = async |ours: &str, theirs: &str| {
        let turn = scene
            .dispatch(
                &session,
                &format!("touch /tmp/started; until rm /tmp/go; do sleep 0.2; done 2>/dev/null; {ours}"),
            )
            .await;
        scene.started(&session).await;
        scene.in_gitea(&repository, "topic", &format!("commit {theirs}; git push -q")).await;
        scene.shell.run(&format!("kubectl exec {} -- touch /tmp/go", scene.pod(&session).await)).await;
        turn
    };
    scene.succeeded(&overtaken("touch ours", "theirs").await).await;
    let conflicting =
        overtaken(&format!("echo 2 >shared; touch late; {WRITE_KEY} >test.key"), "shared").await;
    assert_contains(scene.failure(&conflicting, "NotOnBranch").await, "on the branch hangar/saved/");
    scene.room_is_told(&session, "ask the agent to merge origin/topic").await;
    let room = caller(MEMBER1).await.room_of(scene.id("session", &session).await).await;
    let page = browser(MEMBER1, &room.replace("/api", "")).await;
    page.sees("#changes", "3 files changed").await;
    page.sees("#unpushed", "2 files, 1 left out").await;
    assert_eq!(page.count("#open-pull-request[data-confirm]").await, 1);
    page.click("#unpushed summary").await;
    page.screenshot("unpushed").await;
    page.resize(390, 800).await;
    page.screenshot("unpushed-phone").await;
    page.close().await;

    scene.suspend(&session).await;
    let marker = unique("resolve");
    let resolve =
        format!("cat shared; ls test.key; git merge -q -X ours --no-edit origin/topic >/dev/null # {marker}");
    assert_eq!(scene.reply(&session, &resolve).await, "2\ntest.key");
    assert_contains(&model_requests(&marker).await[0], "Note from Hangar: the last turn failed");
    scene.room_is_told(&session, "NOT saved to the branch: test.key").await;
    assert_eq!(
        scene.in_gitea(&repository, "topic", "ls | xargs; cat shared").await,
        "first late ours shared theirs\n2"
    );
}

#[tokio::test]
async fn work_lands_when_the_forge_stops_protecting_the_branch_and_a_job_mends_a_secret() {
    let scene = Scene::new().await;
    let (session, repository) = on_topic(&scene, "true", json!({})).await;
    scene.turn(&session, "touch early").await;
    let protections = format!("repos/acme/{repository}/branch_protections");
    gitea::api(Method::POST, &protections, json!({"rule_name": "topic"})).await;
    assert_contains(
        scene.failure(&scene.dispatch(&session, "touch late").await, "NotOnBranch").await,
        "protected",
    );
    gitea::api(Method::DELETE, &format!("{protections}/topic"), Value::Null).await;

    let marker = unique("job");
    let job = scene.apply("Dispatch", json!({"repository": repository, "person": MEMBER1, "prompt": format!("run: {WRITE_KEY} >key # {marker}")})).await;
    assert_contains(scene.failure(&job, "PushFailed").await, "key holds an AWS access key");
    assert_contains(model_requests(&marker).await.pop().unwrap(), "cannot be pushed, because key holds");

    scene.room_is_told(&session, "is now on topic").await;
    assert_eq!(scene.in_gitea(&repository, "topic", "ls | xargs").await, "early first late");
}

#[tokio::test]
async fn a_close_pushes_first_and_a_take_keeps_the_work_for_its_own_person() {
    let scene = Scene::new().await;
    let (session, repository) = on_topic(&scene, "true", json!({})).await;
    scene.dispatch(&session, &format!("touch closed; {STARTED}")).await;
    scene.started(&session).await;
    scene.shell.run(&format!("kubectl delete session {session}")).await;
    let holds = format!("SELECT count(*) FROM holds WHERE repository_identity LIKE '%/{repository}'");
    eventually_equal("0", async || scene.sql(&holds).await).await;
    assert_eq!(scene.in_gitea(&repository, "topic", "ls | xargs").await, "closed first");

    let session = continue_topic(&scene, &repository, MEMBER1).await;
    scene.dispatch(&session, &format!("git commit -q --allow-empty -m mine; touch taken; {STARTED}")).await;
    scene.started(&session).await;
    let taker = continue_topic(&scene, &repository, ADMIN).await;
    assert_eq!(scene.reply(&taker, "ls | xargs").await, "closed first");
    scene.room_is_told(&session, "Hangar has kept the work").await;
    scene.shell.run(&format!("kubectl delete session {taker}")).await;
    let own = continue_topic(&scene, &repository, MEMBER1).await;
    assert_eq!(scene.reply(&own, "git log --format=%s | grep mine; ls taken").await, "mine\ntaken");
    assert_eq!(scene.in_gitea(&repository, "topic", "ls | xargs").await, "closed first taken");
}

#[tokio::test]
async fn a_force_deleted_pod_loses_neither_the_running_turns_files_nor_its_conversation() {
    let scene = Scene::new().await;
    let (session, earlier, later) = (scene.session("app").await, unique("earlier"), unique("later"));
    let turn = scene.dispatch(&session, &format!("echo precious >loose; {STARTED} # {earlier}")).await;
    scene.started(&session).await;
    let id = scene.id("session", &session).await;
    let saved = format!("SELECT count(work_only(content)) FROM checkpoints WHERE session_id = '{id}'");
    eventually_equal("1", async || scene.sql(&saved).await).await;
    scene
        .shell
        .run(&format!("kubectl delete pod {} --force --grace-period=0", scene.pod(&session).await))
        .await;
    assert_contains(
        &condition(&scene.ended(&turn).await, "Complete")["message"],
        "Hangar kept the conversation and the files",
    );
    assert_eq!(scene.reply(&session, &format!("cat loose # {later}")).await, "precious");
    assert_remembered(&earlier, &later).await;
}

#[tokio::test]
async fn the_commit_has_neither_setups_files_nor_what_would_fill_the_disk_and_lfs_files_arrive() {
    let scene = Scene::new().await;
    let class = scene.apply("SandboxClass", json!({"diskSize": "600Mi"})).await;
    let setup = "echo locked >lock; mkdir .husky; echo true >.husky/pre-push; chmod +x .husky/*; git config core.hooksPath .husky";
    let seed = "echo '*.bin filter=lfs diff=lfs merge=lfs -text' >.gitattributes; commit attributes";
    let (session, repository) = on_topic(&scene, seed, json!({"sandboxClass": class, "setup": setup})).await;
    assert_eq!(scene.turn(&session, "true").await["commit"], Value::Null);

    let push = "echo large >data.bin; git add data.bin; git commit -qm data; git push -q origin HEAD";
    let fill = "for n in 1 2 3 4 5; do fallocate -l 95M part$n; done; mkdir node_modules; touch node_modules/a small";
    let status = scene.turn(&session, &format!("{push}; {fill}")).await;
    assert_contains(
        text(&condition(&status, "Complete")["message"]),
        "part5 (too large to commit in the disk space",
    );
    scene.room_is_told(&session, "node_modules (it looks like build output").await;
    let fetch = "git lfs install >/dev/null; git lfs pull; ls | xargs; cat data.bin";
    assert_eq!(scene.in_gitea(&repository, "topic", fetch).await, "attributes data.bin first small\nlarge");
}

#[tokio::test]
async fn a_wrong_default_branch_shows_on_the_repository_and_its_session_works_once_it_is_corrected() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"defaultBranch": "master"})).await;
    let is = |reason: &'static str| move |status: &Value| condition(status, "Reachable")["reason"] == reason;
    scene.until("repository", &repository, is("DefaultBranchNotFound")).await;
    let session = scene.session(&repository).await;
    assert_contains(scene.reason(&session, "CloneFailed").await, "the forge's default branch is main");
    scene.patch(&format!("repository {repository}"), json!({"defaultBranch": "main"})).await;
    scene.until("repository", &repository, is("Reachable")).await;
    assert_eq!(scene.reply(&session, "ls").await, "first");
}

#[tokio::test]
async fn an_empty_repository_works_for_its_first_session_and_for_later_ones() {
    let scene = Scene::new().await;
    let name = unique("empty");
    let spec = json!({"url": gitea::create_repository(&name, "sha1").await, "credential": "acme"});
    let repository = scene.apply("Repository", spec).await;
    for file in ["one", "two"] {
        let status = scene.turn(&scene.session(&repository).await, &format!("touch {file}")).await;
        assert_eq!(scene.in_gitea(&name, text(&status["branch"]), "ls").await, file);
    }
}
