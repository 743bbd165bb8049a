//! Tests the way from a pasted URL to a checked pull request, in Chromium.

use hangar_tests::browser::Browser;
use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, assert_contains, eventually_equal, gitea, mirror, setting, unique};
use serde_json::json;

/// Creates a repository in Gitea that Hangar does not know, and returns its name.
async fn project(scene: &Scene, seed: &str) -> String {
    let name = unique("project");
    let url = gitea::create_repository(&name, "sha1").await;
    scene
        .shell
        .run(&format!("git clone -q {url} {name}; cd {name}; {seed}; commit first; git push -q origin main"))
        .await;
    name
}

/// Fills in the form for a new repository, and submits it.
async fn add(page: &Browser, url: &str, check: &str) {
    page.go("/admin/repositories").await;
    page.click("[href='/new/repository']").await;
    page.write("[name=url]", url).await;
    page.write("[name=check]", check).await;
    page.screenshot("repository-new").await;
    page.click("form .primary").await;
}

/// Starts a job from the repository's page, and asserts that it restored the cache and opened a checked pull request.
async fn deliver(scene: &Scene, page: &Browser, name: &str, command: &str) {
    let built = format!(
        "SELECT phase FROM dispatches JOIN sessions s USING (id) WHERE s.repository = '{name}' AND agentless = 'builder'"
    );
    eventually_equal("Succeeded", async || scene.sql(&built).await).await;
    page.click("#repository-status .primary").await;
    page.write("[name=prompt]", &format!("run: {command}")).await;
    page.click("main form .primary").await;
    page.sees("main", "Pull request #1").await;
    page.sees("#entries", "what setup wrote from the cache").await;
    let pulls = gitea::list(&format!("repos/acme/{name}/pulls")).await;
    assert_contains(&pulls[0]["body"], "check passed");
    let files = gitea::list(&format!("repos/acme/{name}/pulls/1/files")).await;
    assert_eq!(Vec::from_iter(files.iter().map(|file| text(&file["filename"]))), ["result"]);
}

#[tokio::test]
async fn a_node_and_a_python_project_go_from_a_pasted_url_to_a_checked_pull_request() {
    let (scene, mirror) = (Scene::new().await, mirror::start(setting("MIRRORED_PACKAGES").into()).await);
    // The platform team does this once, for all repositories.
    let env = json!([{"name": "PIP_INDEX_URL", "value": format!("http://{mirror}")}, {"name": "PIP_TRUSTED_HOST", "value": mirror}]);
    let class = json!({"selfService": true, "image": "localhost/hangar-toolbox:stack", "allowHosts": [mirror], "env": env});
    let class = scene.apply("SandboxClass", class).await;
    let offered = async || scene.sql("SELECT offer->'classes'->>0 FROM self_service_offer").await;
    eventually_equal(&class, offered).await;

    let manifest =
        json!({"dependencies": {"ms": "2.1.3"}, "scripts": {"test": "node -p \"require('ms')('1m')\""}});
    let locked = json!({"version": "2.1.3", "resolved": format!("http://{mirror}/ms-2.1.3.tgz")});
    let lock = json!({"lockfileVersion": 3, "packages": {"": manifest, "node_modules/ms": locked}});
    scene.shell.write("package.json", manifest.to_string());
    scene.shell.write("package-lock.json", lock.to_string());
    let node = project(&scene, "cp ../package*.json .; echo node_modules >.gitignore").await;
    let python = project(&scene, "echo six==1.17.0 >requirements.txt").await;

    let page = browser(ADMIN, "/").await;
    add(&page, &gitea::url("app"), "").await;
    page.sees(".error", "already has this URL").await;
    add(&page, &gitea::url(&node), "npm test").await;
    page.sees("#repository-status", "the check passes").await;
    page.screenshot("repository-passed").await;
    deliver(&scene, &page, &node, "node -p \"require('ms')(60000)\" >result").await;

    add(&page, &gitea::url(&python), "python -c 'import seven'").await;
    page.sees("#repository-status", "No module named 'seven'").await;
    page.resize(390, 780).await;
    page.screenshot("repository-failed-phone").await;
    page.resize(1360, 820).await;
    page.evaluate("document.querySelector('[name=check]').value = ''").await;
    page.write("[name=check]", "python -c 'import six'").await;
    page.click("fieldset .primary").await;
    page.sees("#repository-status", "the check passes").await;
    deliver(&scene, &page, &python, "python -c 'import six; print(six.PY3)' >result").await;

    page.go(&format!("/admin/repositories/{python}")).await;
    page.click("#repository-status a.small").await;
    page.sees("#entries", "import six").await;
    page.screenshot("repository-trial").await;
    page.go("/admin/repositories/app").await;
    page.sees("main", "applied with kubectl").await;
    assert_eq!(page.count("fieldset:disabled").await, 1);
    page.go("/admin/repositories").await;
    page.screenshot("repositories").await;

    let admin = caller(ADMIN).await;
    scene.patch(&format!("repository {python}"), json!({"access": {"people": [ADMIN]}})).await;
    eventually_equal(&json!([false, [ADMIN]]).to_string(), async || {
        let shown = admin.get(&format!("/api/repositories/{python}")).await;
        json!([shown["is_editable"], shown["settings"]["people"]]).to_string()
    })
    .await;
    scene.shell.run(&format!("kubectl delete repository {python}")).await;
    page.go(&format!("/admin/repositories/{node}")).await;
    page.click("main .danger").await;
    scene.gone(&format!("repository {node}")).await;
    page.close().await;
}
