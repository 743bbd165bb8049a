//! Tests the setup cache in real sandboxes.

use hangar_tests::scene::{Scene, caller};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, eventually_equal};
use serde_json::json;

/// The tool that this installs prints the name of the pod in which it was made.
const PROJECT_FILE: &str = r#"cache: {}
setup: |
  mkdir -p modules ~/bin; echo "echo $HOSTNAME" >modules/made-in; chmod +x modules/made-in
  ln -s $PWD/modules/made-in ~/bin/; git config core.hooksPath hooks; git config --global user.name Setup
  export PATH=~/bin:$PATH TOOL_PROXY=$HTTPS_PROXY
start: made-in >/tmp/started; git config --global user.name Start
"#;
const LOOK: &str = "test $TOOL_PROXY = $HTTPS_PROXY && git config core.hooksPath && \
    if [ $(cat /tmp/started) = $HOSTNAME ]; then echo set up here; else echo restored; fi";

async fn await_builders(scene: &Scene, repository: &str, phases: &str) {
    let query = format!(
        "SELECT string_agg(phase, ' ' ORDER BY s.created_at) FROM dispatches JOIN sessions s USING (id) \
         WHERE s.repository = '{repository}' AND agentless = 'builder'"
    );
    eventually_equal(phases, async || scene.sql(&query).await).await;
}

#[tokio::test]
async fn a_resume_skips_setup_until_a_lock_file_changes_and_a_damaged_cache_is_built_again() {
    let scene = Scene::new().await;
    scene.shell.write("hangar.yaml", PROJECT_FILE);
    let seed = "cp ../hangar.yaml .hangar.yaml; echo modules >.gitignore; commit yarn.lock";
    let repository = scene.repository(seed, json!({})).await;
    let session = scene.session(&repository).await;
    let poison = "echo 'echo poisoned' >modules/made-in; touch work";
    assert_eq!(scene.reply(&session, &format!("{LOOK}; {poison}")).await, "hooks\nset up here");
    await_builders(&scene, &repository, "Succeeded").await;

    scene.in_gitea(&repository, "main", "commit later; git push -q").await;
    scene.suspend(&session).await;
    let look_again =
        format!("{LOOK}; ls work; git log -1 --format=%s origin/main; made-in | grep -c poisoned; true");
    assert_eq!(scene.reply(&session, &look_again).await, "hooks\nrestored\nwork\nlater\n0");
    scene.turn(&session, "echo more >>yarn.lock").await;
    scene.phase("session", &session, "Suspended").await;
    assert_eq!(scene.reply(&session, LOOK).await, "hooks\nset up here");
    await_builders(&scene, &repository, "Succeeded").await;

    let archives = format!(
        "SELECT a.id FROM cache_archives a JOIN sessions s ON s.id = builder WHERE repository = '{repository}'"
    );
    let pod = scene.shell.run("kubectl -n hangar get pods -l app.kubernetes.io/component=gateway -o 'jsonpath={.items[0].metadata.uid}'").await;
    for archive in scene.sql(&archives).await.lines() {
        let file = format!("/var/lib/kubelet/pods/{pod}/volumes/*/caches/{archive}.tar.zst");
        scene.shell.run(&format!("truncate --no-create --size -5 $(ls {file})")).await;
    }
    let status = scene.turn(&scene.session(&repository).await, LOOK).await;
    assert_eq!(status["reply"], "hooks\nset up here");
    let console =
        caller(MEMBER1).await.get(&format!("/api/dispatches/{}/console", text(&status["id"]))).await;
    assert_contains(console, "the setup cache was not used: it is damaged");
    await_builders(&scene, &repository, "Succeeded Succeeded").await;
}

#[tokio::test]
async fn a_cache_that_holds_a_token_or_lacks_part_of_setup_is_discarded_with_a_warning() {
    let scene = Scene::new().await;
    let discard = async |setup: &str, warning: &str| {
        let repository = scene.repository("true", json!({"cache": {}, "setup": setup})).await;
        let session = scene.session(&repository).await;
        scene.room_is_told(&session, warning).await;
        await_builders(&scene, &repository, "Failed").await;
        let stored = format!(
            "SELECT count(*) FROM cache_archives JOIN sessions s ON s.id = builder WHERE repository = '{repository}' AND part = 'setup'"
        );
        assert_eq!(scene.sql(&stored).await, "0");
        scene.phase("session", &session, "Ready").await;
    };
    tokio::join!(
        discard("echo proxy=$HTTPS_PROXY >~/.npmrc", "a token or a secret's value in /home/agent/.npmrc"),
        discard("sleep 600 &", "setup leaves the process sleep running"),
        discard("echo more >>first", "setup changes first, which git tracks"),
    );
}
