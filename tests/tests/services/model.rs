//! Tests the gateway's model proxy, with the scripted model as its upstream.

use hangar_tests::{MEMBER1, assert_contains, setting};
use serde_json::{Value, json};

use crate::harness::World;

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
    assert_contains(usual().await, "the gateway lacks the model key");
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
