//! Tests allowed hosts, budgets and secret scanning, with the real Claude Code CLI in a real sandbox.

use axum::Router;
use axum::routing::get;
use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, setting};
use serde_json::json;

/// Starts an npm registry that serves one package, `greeter`, and returns its address.
async fn registry(scene: &Scene) -> String {
    let pack = r#"mkdir package; echo '{"name": "greeter", "version": "1.0.0"}' >package/package.json
        echo 'module.exports = "Hello"' >package/index.js; tar czf greeter.tgz package"#;
    scene.shell.run(pack).await;
    let listener = tokio::net::TcpListener::bind((setting("OUTSIDE_IP"), 0)).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let version = json!({"name": "greeter", "version": "1.0.0", "dist": {"tarball": format!("http://{address}/greeter.tgz")}});
    let listing =
        json!({"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    let archive = std::fs::read(scene.shell.folder().join("greeter.tgz")).unwrap();
    let routes =
        Router::new().route("/greeter", get(axum::Json(listing))).route("/greeter.tgz", get(archive));
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

#[tokio::test]
async fn npm_installs_from_an_allowed_host_and_the_console_says_how_to_allow_another() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let (allowed, other) = (registry(&scene).await, format!("{}:81", setting("OUTSIDE_IP")));
    let forge = setting("FORGE_URL");
    let session =
        scene.session_in(json!({"image": "localhost/node:stack", "allowHosts": [allowed, forge]})).await;
    let install = |from: &str| {
        format!("npm install --silent --no-audit --no-update-notifier --registry {from} greeter")
    };
    let works =
        format!("(cd /tmp; {} && node -p 'require(\"greeter\")')", install(&format!("http://{allowed}")));
    assert_eq!(scene.reply(&session, &works).await, "Hello");

    let refused = format!(
        "(mkdir /tmp/again; cd /tmp/again; echo {{}} >package.json; {} || {} || echo refused)",
        install(&format!("http://{other}")),
        install(&forge)
    );
    let status = scene.turn(&session, &refused).await;
    let console = member.get(&format!("/api/dispatches/{}/console", text(&status["id"]))).await;
    assert_eq!(status["reply"], "refused");
    assert_contains(
        &console,
        &format!("{other} is not an allowed host; to allow it, add it to the SandboxClass's allowHosts"),
    );
    assert_contains(&console, ":3000 is a forge");
}

#[tokio::test]
async fn a_spent_budget_ends_the_turn_at_once_and_the_usage_page_shows_the_cost() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"budget": {"perDispatch": 0.0001}})).await;
    let dispatch = scene.dispatch(&scene.session(&repository).await, "true").await;
    assert_contains(
        scene.failure(&dispatch, "AgentError").await,
        "this dispatch has spent its budget of $0.0001",
    );
    let cost = scene.ended(&dispatch).await["usage"]["costUsd"].take();
    let report = caller(MEMBER1).await.get(&format!("/api/usage?repository={repository}")).await;
    assert!(report["people"][0]["requests"] == 1 && !cost.is_null(), "{report} {cost}");

    let page = browser(MEMBER1, "/usage").await;
    page.sees("#by-person", MEMBER1).await;
    page.screenshot("usage").await;
    page.go(&format!("/usage?days=7&repository={repository}")).await;
    page.sees("#by-repository", &repository).await;
    assert_eq!(page.count("#by-day rect").await, 7);
    page.close().await;
}

#[tokio::test]
async fn a_jobs_secret_stays_off_the_forge_unless_its_path_is_allowed() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"secretScan": {"allowPaths": ["./fixtures/"]}})).await;
    // The keys differ, because the gateway lets an object pass that the forge already has.
    let leak = async |folder: &str, letter: char| {
        let prompt = format!("run: mkdir {folder}; echo AKIA$(printf {letter}%.0s $(seq 16)) >{folder}/key");
        scene.apply("Dispatch", json!({"repository": repository, "person": MEMBER1, "prompt": prompt})).await
    };
    let (refused, allowed) = (leak("src", 'Q').await, leak("fixtures", 'Z').await);
    assert_contains(scene.failure(&refused, "PushFailed").await, "src/key holds an AWS access key");
    assert_eq!(scene.ended(&allowed).await["phase"], "Succeeded");

    // In a session, a new uncommitted file with a secret is left out of the commit, and the other work is pushed.
    let status = scene
        .turn(&scene.session(&repository).await, "echo AKIA$(printf Q%.0s $(seq 16)) >.env; touch work")
        .await;
    assert_contains(&status["conditions"], ".env (a new file that seems to hold a secret");
    assert_eq!(scene.in_gitea(&repository, text(&status["branch"]), "git ls-files").await, "first\nwork");
}
