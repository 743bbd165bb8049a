//! Tests the real CLI against the model API's bad days, and against what Hangar assumes of it.

use hangar_domain::spending::Prices;
use hangar_tests::scene::{Scene, caller, condition, in_checkout, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, eventually, setting, unique};
use serde_json::{Value, json};

#[tokio::test]
async fn a_turn_waits_out_an_overload_or_a_rate_limit_until_its_outage_timeout() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = scene.session_in(json!({"outageTimeout": "10s"})).await;
    let ask = async |trouble: &str| {
        let prompt = format!("{trouble}\nrun: echo answered");
        scene.apply("Dispatch", json!({"session": session, "person": MEMBER1, "prompt": prompt})).await
    };
    for (trouble, notice) in
        [("overload: 5", "is overloaded (529)"), ("ratelimit: 3", "rate limit is reached (429)")]
    {
        let status = scene.succeeded(&ask(trouble).await).await;
        assert_eq!(status["reply"], "answered");
        assert_contains(
            member.get(&format!("/api/dispatches/{}/console", text(&status["id"]))).await,
            notice,
        );
    }
    let message = scene.failure(&ask("overload: 3600").await, "AgentError").await;
    assert!(message.contains("overloaded (529)") && message.contains("outageTimeout"), "{message}");
    assert_eq!(scene.reply(&session, "echo back").await, "back");
}

#[tokio::test]
async fn every_model_that_the_cli_offers_has_a_price() {
    let scene = Scene::new().await;
    let values = std::fs::read_to_string(in_checkout("charts/hangar/values.yaml")).unwrap();
    let prices: Prices =
        serde_json::from_value(serde_saphyr::from_str::<Value>(&values).unwrap()["model"]["prices"].take())
            .unwrap();
    let initialize =
        json!({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}});
    let ask = format!(
        "echo '{initialize}' | env -i HOME=$HOME CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 ANTHROPIC_BASE_URL={} \
         ANTHROPIC_API_KEY={} {} -p --input-format stream-json --output-format stream-json --verbose | head -1",
        setting("MODEL_URL"),
        setting("MODEL_KEY"),
        setting("CLAUDE_CODE"),
    );
    let answer: Value = scene.shell.run(&ask).await.parse().unwrap();
    let offered = answer["response"]["response"]["models"].as_array().unwrap();
    for alias in ["default", "sonnet", "haiku", "fable"] {
        assert!(offered.iter().any(|model| model.to_string().contains(alias)), "{alias} in {offered:?}");
    }
    for model in offered {
        // The CLI strips a suffix such as `[1m]` before it asks the API.
        let name = text(&model["resolvedModel"]).split('[').next().unwrap();
        assert!(!prices.lacks(name), "the chart has no price for {name}, which {} names", model["value"]);
    }
}

#[tokio::test]
async fn web_fetch_reads_an_allowed_host_and_no_other() {
    let (scene, marker, host) = (Scene::new().await, unique("page"), setting("OUTSIDE_IP"));
    let port = std::net::TcpListener::bind((&*host, 0)).unwrap().local_addr().unwrap().port();
    let certificate = format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=docs -addext subjectAltName=IP:{host} -keyout key -out certificate
        echo {marker} >page.txt"
    );
    scene.shell.run(&certificate).await;
    let mut site = tokio::process::Command::new("openssl");
    site.args([
        "s_server",
        "-quiet",
        "-WWW",
        "-key",
        "key",
        "-cert",
        "certificate",
        "-accept",
        &format!("{host}:{port}"),
    ]);
    let _site =
        site.current_dir(scene.shell.folder()).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn();
    eventually(async || {
        tokio::net::TcpStream::connect((&*host, port)).await.map_err(|error| error.to_string())
    })
    .await;

    let trust = json!([{"name": "NODE_EXTRA_CA_CERTS", "value": "/tmp/certificate"}]);
    let class =
        scene.apply("SandboxClass", json!({"allowHosts": [format!("{host}:{port}")], "env": trust})).await;
    let setup = format!("echo '{}' >/tmp/certificate", scene.shell.run("cat certificate").await);
    let session = scene.session(&scene.app_with(json!({"sandboxClass": class, "setup": setup})).await).await;
    let fetch = async |port: u16| {
        let input = json!({"url": format!("https://{host}:{port}/page.txt"), "prompt": "Read it."});
        let spec =
            json!({"session": session, "person": MEMBER1, "prompt": format!("tool: WebFetch {input}")});
        scene.succeeded(&scene.apply("Dispatch", spec).await).await
    };
    let allowed = fetch(port).await;
    assert!(!model_requests(&marker).await.is_empty(), "{allowed}");
    let console = format!("/api/dispatches/{}/console", text(&fetch(81).await["id"]));
    assert_contains(caller(MEMBER1).await.get(&console).await, ":81 is not an allowed host");
}

#[tokio::test]
async fn claude_code_works_through_bedrock_and_vertex_with_no_credential_until_its_budget_is_spent() {
    let scene = Scene::new().await;
    let through = async |upstream: &str, path: &str| {
        let class = scene.apply("SandboxClass", json!({"upstream": upstream})).await;
        let repository = scene.repository("true", json!({"sandboxClass": class})).await;
        let (session, marker) = (scene.session(&repository).await, unique("cloud"));
        let turn = scene.turn(&session, &format!("env # {marker}")).await;
        let relay = regex::Regex::new(&format!(r"=http://127\.0\.0\.1:\d+/model/{upstream}")).unwrap();
        assert!(relay.is_match(turn["reply"].as_str().unwrap()), "{turn}");
        let requests = model_requests(&marker).await;
        assert!(
            requests.iter().all(|request| request.contains(path) && !request.contains(&setting("MODEL_KEY")))
        );
        let priced = format!(
            "SELECT sum(cost) > 0, sum(unpriced_requests) FROM model_usage WHERE repository = '{repository}'"
        );
        assert_eq!(scene.sql(&priced).await, "t|0");

        scene.patch(&format!("repository {repository}"), json!({"budget": {"perDispatch": 0.0001}})).await;
        scene
            .until("repository", &repository, |status| condition(status, "Ready")["observedGeneration"] == 2)
            .await;
        let message = scene.failure(&scene.dispatch(&session, "true").await, "AgentError").await;
        assert_contains(message, "402 hangar: this dispatch has spent its budget");
    };
    tokio::join!(
        through("bedrock", "/model/eu.anthropic.claude-"),
        through("vertex", "/v1/projects/stack/locations/europe-west1/publishers/anthropic/models/claude-"),
    );
}

#[tokio::test]
async fn a_class_names_an_upstream_that_does_not_fit_and_a_session_an_agent_that_is_not_allowed() {
    let scene = Scene::new().await;
    let class = scene.apply("SandboxClass", json!({"agent": "Codex", "upstream": "bedrock"})).await;
    let status =
        scene.until("sandboxclass", &class, |status| condition(status, "Ready")["status"] == "False").await;
    assert_contains(status, "Codex cannot use the Bedrock upstream bedrock; set upstream to one of openai");
    let session =
        scene.apply("Session", json!({"repository": "app", "person": MEMBER1, "agent": "Codex"})).await;
    assert_contains(scene.reason(&session, "AgentNotAllowed").await, "an admin can add it to otherAgents");
}
