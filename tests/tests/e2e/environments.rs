//! Tests how a repository gets its tools, its dependencies, its secrets and its services.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use hangar_tests::scene::{Scene, browser, caller, condition};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, gitea, mirror, setting, unique};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

/// The stack's values give this Repository a credential for the registry's address.
const WITH_CREDENTIAL: &str = "private-packages";
const WHEEL: &str = "shouter-1.0-py3-none-any.whl";
const PACKAGES: &str = r#"mkdir -p served/npm served/simple/shouter package wheel/shouter-1.0.dist-info
    echo '{"name": "greeter", "version": "1.0.0"}' >package/package.json
    echo 'module.exports = "Hello"' >package/index.js; tar -czf served/npm/greeter.tgz package
    cd wheel; echo 'word = "HELLO"' >shouter.py; touch shouter-1.0.dist-info/RECORD
    printf 'Metadata-Version: 2.1\nName: shouter\nVersion: 1.0\n' >shouter-1.0.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >shouter-1.0.dist-info/WHEEL
    git init -q; git add .; git archive -o ../served/simple/shouter/$WHEEL --format zip $(git write-tree)"#;

async fn require_token(request: Request, next: Next) -> Response {
    let token = std::fs::read_to_string(format!("{}/registry-token", setting("STACK_STATE"))).unwrap();
    let sent = request.headers().get("authorization");
    if sent.is_some_and(|sent| *sent == format!("Bearer {}", token.trim())) {
        next.run(request).await
    } else {
        StatusCode::UNAUTHORIZED.into_response()
    }
}

/// Serves `routes` over TLS, to requests that have the stack's token for them. Returns the URL.
async fn private_host(port: u16, routes: Router) -> (String, Child) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (plain, ip, state) =
        (format!("TCP:{}", listener.local_addr().unwrap()), setting("OUTSIDE_IP"), setting("STACK_STATE"));
    tokio::spawn(axum::serve(listener, routes.layer(from_fn(require_token))).into_future());
    let tls = format!(
        "OPENSSL-LISTEN:{port},bind={ip},reuseaddr,fork,verify=0,cert={state}/registry.crt,key={state}/registry.key"
    );
    (
        format!("https://packages.hangar.svc:{port}"),
        Command::new("socat").args([tls, plain]).kill_on_drop(true).spawn().unwrap(),
    )
}

/// An MCP server with one tool.
async fn answer_mcp(Json(call): Json<Value>) -> Response {
    let result =
        match text(&call["method"]) {
            "initialize" => {
                json!({"protocolVersion": call["params"]["protocolVersion"], "capabilities": {"tools": {}},
            "serverInfo": {"name": "tickets", "version": "1"}})
            }
            "tools/list" => json!({"tools": [{"name": "count", "inputSchema": {"type": "object"}}]}),
            "tools/call" => json!({"content": [{"type": "text", "text": "7 tickets"}]}),
            _ if call["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
            _ => return Json(
                json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32601, "message": "unknown"}}),
            )
            .into_response(),
        };
    Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": result})).into_response()
}

#[tokio::test]
async fn the_agent_uses_a_remote_mcp_server_whose_token_it_never_has() {
    let scene = Scene::new().await;
    let (url, _tls) = private_host(8444, Router::new().route("/mcp", post(answer_mcp))).await;
    let class =
        scene.apply("SandboxClass", json!({"mcpServers": {"tickets": {"url": format!("{url}/mcp")}}})).await;
    let spec = json!({"url": gitea::url("app"), "credential": "acme", "sandboxClass": class});
    scene.try_apply("", &[scene.object("Repository", "remote-tools", spec)]).await.unwrap();
    let steps = "tool: ToolSearch {\"query\": \"select:mcp__tickets__count\"}\ntool: mcp__tickets__count {}";
    let reply = async |repository: &str| {
        let turn = json!({"session": scene.session(repository).await, "person": MEMBER1, "prompt": steps});
        scene.succeeded(&scene.apply("Dispatch", turn).await).await["reply"].take()
    };
    let other = scene.app_with(json!({"sandboxClass": class})).await;
    let (with_credential, without) = tokio::join!(reply("remote-tools"), reply(&other));
    assert_eq!(with_credential, "7 tickets");
    assert_contains(without, "No such tool");
}

#[tokio::test]
async fn a_node_and_python_project_installs_from_a_private_registry_and_its_job_cannot_weaken_the_check() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    scene.shell.run(&format!("WHEEL={WHEEL}; {PACKAGES}")).await;
    let (registry, _tls) = private_host(8443, mirror::routes(scene.shell.folder().join("served"))).await;
    let manifest = json!({"dependencies": {"greeter": "1.0.0"}});
    let locked = json!({"version": "1.0.0", "resolved": format!("{registry}/npm/greeter.tgz")});
    let lock = json!({"lockfileVersion": 3, "packages": {"": manifest, "node_modules/greeter": locked}});
    let file = format!(
        "setup: auto\ncheck: |\n  node -p 'require(\"greeter\")'\n  python -c 'import shouter'\n  test -e ready\n\
         env:\n  NPM_CONFIG_FETCH_RETRIES: 0\n  PIP_INDEX_URL: {registry}/simple\n  UV_DEFAULT_INDEX: {registry}/simple\n"
    );
    scene.shell.write("hangar.yaml", file);
    let seed = format!(
        "cp ../hangar.yaml .hangar.yaml; echo '{manifest}' >package.json; echo '{lock}' >package-lock.json; \
         echo shouter==1.0 >requirements.txt; echo node_modules >.gitignore; commit project"
    );
    let class = scene.apply("SandboxClass", json!({"image": "localhost/hangar-toolbox:stack"})).await;
    let mut spec = json!({"sandboxClass": class, "forge": "Gitea", "checkTries": 1});
    let without = scene.repository(&seed, spec.clone()).await;
    let refused = scene.dispatch(&scene.session(&without).await, "true").await;
    assert_contains(scene.failure(&refused, "SetupFailed").await, "403");

    (spec["url"], spec["credential"]) = (json!(gitea::url(&without)), json!("acme"));
    scene.shell.run(&format!("kubectl delete --ignore-not-found repository {WITH_CREDENTIAL}")).await;
    scene.try_apply("", &[scene.object("Repository", WITH_CREDENTIAL, spec)]).await.unwrap();
    scene.until("repository", WITH_CREDENTIAL, |status| condition(status, "Ready")["status"] == "True").await;
    let job = async |command: &str| {
        let request = json!({"repository": WITH_CREDENTIAL, "prompt": format!("run: {command}")});
        member.ended(&member.create("/api/jobs", request).await).await
    };
    let weakened = job("echo 'check: \"true\"' >.hangar.yaml").await;
    assert_eq!(weakened["cause"]["reason"], "CheckFailed", "{weakened}");

    let with_uv = "(cd /tmp; uv -q init app; cd app; uv -q add shouter; uv -q run python -c 'import shouter; print(shouter.word)')";
    let compile = "echo 'int main() { return 0; }' | cc -x c -o /tmp/program - && /tmp/program";
    let done =
        job(&format!("{with_uv}; {compile} && corepack --version >/dev/null && jq -n 1; touch ready")).await;
    assert_eq!(json!([done["phase"], done["reply"]]), json!(["Succeeded", "HELLO\n1"]), "{done}");
    let files = gitea::list(&format!("repos/acme/{without}/pulls/1/files")).await;
    assert_eq!(Vec::from_iter(files.iter().map(|file| text(&file["filename"]))), ["ready"]);
}

#[tokio::test]
async fn a_restart_picks_up_a_mended_file_whose_exports_hold_for_the_agent() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let repository =
        scene.repository(r"printf '# Hangar\nsteup: make\n' >.hangar.yaml; commit typo", json!({})).await;
    let session = scene.session(&repository).await;
    let message = scene.reason(&session, "InvalidProjectFile").await;
    assert!(message.contains("line 2") && message.contains("steup"), "{message}");
    let id = scene.id("session", &session).await;
    let page = browser(MEMBER1, member.room_of(&id).await.trim_start_matches("/api")).await;
    page.sees("#summary", "has a mistake").await;
    page.screenshot("project-file-mistake").await;

    let restart_with = async |word: &str| {
        let file = format!(
            "setup: |\r\n  mkdir ~/bin; echo 'echo $WORD' >~/bin/say; chmod +x ~/bin/say\r\n  export PATH=~/bin:$PATH\r\n\
             start: say >/tmp/started\r\nenv: {{WORD: {word}}}\r\n"
        );
        scene.shell.write("hangar.yaml", file);
        let source = scene.shell.folder().join("hangar.yaml");
        scene
            .in_gitea(
                &repository,
                "main",
                &format!("cp {} .hangar.yaml; commit {word}; git push -q", source.display()),
            )
            .await;
        page.click("#restart-sandbox").await;
        page.until("!document.querySelector('#restart-sandbox')").await;
        page.sees("#phase", "Ready").await;
    };
    restart_with("one").await;
    assert_eq!(scene.reply(&session, "say; cat /tmp/started; touch kept").await, "one\none");
    restart_with("two").await;
    assert_eq!(scene.reply(&session, "say; ls kept").await, "two\nkept");
    page.screenshot("restarted").await;
    page.resize(390, 780).await;
    page.screenshot("restarted-phone").await;
    page.close().await;
}

#[tokio::test]
async fn a_secret_reaches_the_agent_and_not_the_room_the_branch_or_the_pull_request() {
    let (scene, member, name) = (Scene::new().await, caller(MEMBER1).await, unique("keys") + "-test");
    let mut secret = scene.object("Secret", &name, Value::Null);
    secret.as_object_mut().unwrap().remove("spec");
    (secret["apiVersion"], secret["stringData"]) = (json!("v1"), json!({"key": "open-sesame\n"}));
    scene.try_apply("", &[secret]).await.unwrap();
    let variable = |name: &str| json!({"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": name, "key": "key"}}}]});
    let class = scene.apply("SandboxClass", variable(&name)).await;
    let spec = json!({"sandboxClass": class, "forge": "Gitea", "setup": "echo setup has $KEY"});
    let repository = scene.repository("true", spec).await;
    let session = scene.session(&repository).await;
    // The request spells the value with an escape, so that the room never had it.
    let prompt = "run: echo $KEY >leak; touch fine; echo \"$KEY has ${#KEY}\"\n\
        tool: mcp__hangar__describe_pull_request {\"title\": \"Keys\", \"body\": \"It is \\u006fpen-sesame.\"}";
    let turn =
        scene.apply("Dispatch", json!({"session": session, "person": MEMBER1, "prompt": prompt})).await;
    let (status, id) = (scene.ended(&turn).await, scene.id("session", &session).await);
    let console = member.get(&format!("/api/dispatches/{}/console", text(&status["id"]))).await.to_string();
    assert!(console.contains("[redacted] has 11") && console.contains("setup has [redacted]"), "{console}");
    assert!(!console.contains("open-sesame"), "{console}");
    scene.room_is_told(&session, "the value of one of the sandbox's secrets").await;
    assert_eq!(
        scene.in_gitea(&repository, text(&status["branch"]), "git diff --name-only origin/main").await,
        "fine"
    );
    member.post(&format!("/api/sessions/{id}/pull-request"), Value::Null).await;
    let pull = gitea::api(Method::GET, &format!("repos/acme/{repository}/pulls/1"), Value::Null).await;
    assert_contains(&pull["body"], "It is [redacted].");

    let job = member
        .create("/api/jobs", json!({"repository": repository, "prompt": "run: echo $KEY >leak; touch fine"}))
        .await;
    assert_contains(&member.ended(&job).await["cause"]["message"], "one of the sandbox's secrets in leak");
    let continued = member.create(&format!("/api/jobs/{}/session", text(&job["id"])), json!({})).await;
    let turn = member
        .create(
            &format!("/api/sessions/{}/dispatches", text(&continued["id"])),
            json!({"prompt": "run: cat leak"}),
        )
        .await;
    assert_eq!(member.ended(&turn).await["reply"], "[redacted]");
    assert_eq!(
        scene.in_gitea(&repository, text(&continued["branch"]), "git diff --name-only origin/main").await,
        "fine"
    );
    member.delete(&format!("/api/sessions/{}", text(&continued["id"]))).await;

    let stealing = scene.apply("SandboxClass", variable(&scene.pod(&session).await)).await;
    scene
        .until("sandboxclass", &stealing, |status| condition(status, "Ready")["reason"] == "ReservedEnv")
        .await;
    scene.shell.run(&format!("kubectl delete secret {name}")).await;
}

#[tokio::test]
async fn postgres_is_ready_before_setup_and_shares_only_the_network_and_a_failing_service_shows_its_log() {
    let scene = Scene::new().await;
    let image = "localhost/postgres:stack";
    let run = "initdb -A trust -D /tmp/data >/dev/null && exec postgres -D /tmp/data -k /tmp";
    let database = json!({"name": "database", "image": image, "port": 5432, "runAsUser": 999, "command": ["sh", "-c", run]});
    let with = async |service: Value| {
        let class = scene.apply("SandboxClass", json!({"image": image, "services": [service]})).await;
        scene
            .session(
                &scene.app_with(json!({"sandboxClass": class, "setup": ": >/dev/tcp/localhost/5432"})).await,
            )
            .await
    };
    let broken = json!({"name": "cache", "image": image, "port": 6379, "command": ["sh", "-c", "echo $WHY $(echo here); exit 3"],
        "env": [{"name": "WHY", "value": "no room"}]});
    let (session, failing) = tokio::join!(with(database), with(broken));
    assert_contains(
        scene.reason(&failing, "ServiceFailed").await,
        "the service cache exited with code 3: no room here",
    );

    let look = "psql -h localhost -U postgres -Atc 'SELECT 6 * 7'; grep -lsx postgres /proc/*/comm | wc -l; ls /tmp/data 2>&1; true";
    assert_eq!(
        scene.reply(&session, look).await,
        "42\n0\nls: cannot access '/tmp/data': No such file or directory"
    );
    let pod = scene.pod(&session).await;
    let inside =
        scene.shell.run(&format!("kubectl exec {pod} -c service-database -- sh -c 'env; ls /'")).await;
    assert!(!inside.contains("HANGAR") && !inside.contains("workspace"), "{inside}");
}
