//! Tests the gateway's model proxy, with the scripted model as its upstream.

use std::sync::Arc;
use std::time::Duration;

use hangar_tests::{MEMBER1, assert_contains, setting};
use serde_json::{Value, json};

use crate::harness::World;
use crate::harness::backend::serve;
use crate::harness::tls::TlsProxy;

#[tokio::test]
async fn the_key_is_added_only_for_a_running_turn_and_an_ordinary_request() {
    let world = World::new().await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let ask = async |token: &str, path: &str, tools: Value| {
        let request = sandbox
            .http
            .post(format!("{}/model/v1/{path}", world.gateway.url(8080)))
            .header("x-api-key", token);
        let response =
            request.json(&json!({"stream": true, "messages": [], "tools": tools})).send().await.unwrap();
        format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
    };
    let token = sandbox.token.agent_token();
    let usual = async || ask(token.expose(), "messages?beta=true", json!([])).await;
    assert_contains(usual().await, "only while a dispatch runs");

    let path = format!("/api/sessions/{}/dispatches", sandbox.session);
    world.caller(MEMBER1).await.create(&path, json!({"prompt": "go"})).await;
    sandbox.call("claim", json!(null)).await;
    let lacking = usual().await;
    assert!(lacking.starts_with("424") && lacking.contains("the gateway lacks the model key"), "{lacking}");
    std::fs::write(world.secrets.path().join("model"), format!("{}\r\n", setting("MODEL_KEY"))).unwrap();
    assert_contains(usual().await, "200 event: message_start");

    assert_contains(ask(sandbox.token.expose(), "messages", json!([])).await, "401");
    assert_contains(ask(token.expose(), "files", json!([])).await, "404");
    assert_contains(
        ask(token.expose(), "messages", json!([{"type": "web_fetch_20250910"}])).await,
        "would run at the provider",
    );
    assert!(!world.gateway.log().contains(&setting("MODEL_KEY")));
}

#[tokio::test]
async fn requests_do_not_queue_behind_an_upstreams_limit_on_http2_streams() {
    let world = World::new().await;
    // The upstream answers a request for the model `together` only once three are in flight.
    let barrier = Arc::new(tokio::sync::Barrier::new(3));
    let answer = async move |request: String| {
        if request.contains("together") {
            barrier.wait().await;
        }
        "{}"
    };
    let proxy = TlsProxy::start(&serve(axum::Router::new().fallback(answer)).await).await;
    let url = format!("https://{}", proxy.address);
    let offered = format!("curl -s -o /dev/null -w '%{{http_version}}' --cacert {} {url}", proxy.authority);
    assert_eq!(world.laptop.run(&offered).await, "2");

    std::fs::write(world.secrets.path().join("model"), "key").unwrap();
    let distrusting = world.another_gateway(&[("HANGAR_MODEL_URL", url.clone())]).await;
    let gateway = world
        .another_gateway(&[("HANGAR_MODEL_URL", url), ("HANGAR_CA_FILE", proxy.authority.clone())])
        .await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let path = format!("/api/sessions/{}/dispatches", sandbox.session);
    world.caller(MEMBER1).await.create(&path, json!({"prompt": "go"})).await;
    sandbox.call("claim", json!(null)).await;
    let ask = async |model: &str| {
        let request =
            sandbox.request(reqwest::Method::POST, format!("{}/model/v1/messages", gateway.url(8080)));
        request.json(&json!({"model": model})).timeout(Duration::from_secs(30)).send().await.unwrap().status()
    };
    assert_eq!(ask("first").await, 200);
    let request =
        sandbox.request(reqwest::Method::POST, format!("{}/model/v1/messages", distrusting.url(8080)));
    assert_eq!(
        request.json(&json!({})).send().await.unwrap().status(),
        424,
        "no wait would mend the certificate"
    );
    assert_eq!(futures::future::join_all(["together"; 3].map(ask)).await, [200; 3]);
}
