//! Tests a team's own sandbox image and setup script, and the partial and sparse clones that large repositories use.

use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains};
use serde_json::json;

const NODE_PROJECT: &str = r#"mkdir greeter
    echo '{"name": "greeter", "version": "1.0.0"}' >greeter/package.json
    echo 'module.exports = name => `Hello, ${name}!`' >greeter/index.js
    echo '{"dependencies": {"greeter": "file:greeter"}}' >package.json
    echo node_modules >.gitignore; commit a"#;

#[tokio::test]
async fn an_image_with_node_runs_a_real_setup_that_streams_to_the_console() {
    let scene = Scene::new().await;
    let class = scene.apply("SandboxClass", json!({"image": "localhost/node:stack"})).await;
    let setup = "npm install --offline --no-audit --no-package-lock\nuntil [ -e /tmp/go ]; do sleep 0.2; done\necho done";
    let repository = scene.repository(NODE_PROJECT, json!({"sandboxClass": class, "setup": setup})).await;
    let session = scene.session(&repository).await;
    let turn = scene.dispatch(&session, r#"node -p 'require("greeter")(process.getuid())' | tee out; id -un; id -gn; id -un 0; cat /proc/1/comm; touch /hangar/new; true"#).await;
    let room = caller(MEMBER1).await.room_of(scene.id("session", &session).await).await;
    let watcher = browser(MEMBER1, room.trim_start_matches("/api")).await;
    watcher.sees("#setup", "added 1 package").await;
    watcher.screenshot("setup").await;
    scene
        .until("session", &session, |status| status.to_string().contains("running the Repository's setup"))
        .await;

    scene.shell.run(&format!("kubectl exec {} -- touch /tmp/go", scene.pod(&session).await)).await;
    let status = scene.ended(&turn).await;
    assert_contains(text(&status["reply"]), "Hello, 1000!\nagent\nagent\nroot\nhangar-companio");
    assert_contains(&status["reply"], "Read-only file system");
    assert_eq!(
        scene.in_gitea(&repository, text(&status["branch"]), "git diff --name-only HEAD^").await,
        "out"
    );
    watcher.sees("#console .call", "Setup").await;
    watcher.until("!document.querySelector('#setup').checkVisibility()").await;
    watcher.close().await;
}

#[tokio::test]
async fn a_partial_sparse_clone_fetches_on_use_and_its_pushes_delete_nothing() {
    let scene = Scene::new().await;
    let seed = "mkdir -p web api docs; commit web/page; commit api/route; commit docs/guide";
    let repository =
        scene.repository(seed, json!({"cloneFilter": "blob:none", "sparsePaths": ["web/"]})).await;
    let session = scene.session(&repository).await;
    let missing = "git rev-list --objects --missing=print HEAD | grep -c '^?'";
    let look = format!(
        "ls | xargs; {missing}; git show HEAD:api/route; {missing}; mkdir new; echo x | tee new/file >>web/page"
    );
    let status = scene.turn(&session, &look).await;
    assert_eq!(status["reply"], "first web\n2\napi/route\n1");
    let pushed = scene.in_gitea(&repository, text(&status["branch"]), "git diff --name-status HEAD^").await;
    assert_eq!(pushed, "A\tnew/file\nM\tweb/page");
}
