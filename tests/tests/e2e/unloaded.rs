//! The tests with a time limit that other tests' load could use up. Tests run in the order of their names, so these come
//! late and together. Scattered among the others, each would leave the processor idle while those before it drained.

use hangar_tests::scene::{Scene, model_requests};
use hangar_tests::{assert_contains, unique};
use serde_json::json;

use crate::agent::{Talk, model_of};
use crate::cancel::{HANG, SLEEPERS_AND_ZOMBIES};

#[tokio::test]
async fn a_deadline_ends_a_hung_agent_and_kills_its_processes() {
    // Under other tests' load, just starting the CLI can use up the 20-second deadline.
    let scene = Scene::alone().await;
    let session = scene.session_in(json!({"dispatchTimeout": "20s"})).await;
    let hung = scene.dispatch(&session, &format!("setsid sleep 777 & kill -STOP $PPID; {HANG}")).await;
    assert_contains(scene.failure(&hung, "DeadlineExceeded").await, "dispatchTimeout of 20 seconds");
    scene.room_is_told(&session, "dispatchTimeout").await;
    assert_eq!(scene.reply(&session, SLEEPERS_AND_ZOMBIES).await, "0");
}

#[tokio::test]
async fn a_class_adds_instructions_and_a_real_mcp_server_and_bounds_the_models_that_people_choose() {
    // Beside other tests' sandboxes, Node can take longer to start than the 30 seconds that the CLI gives a server.
    let scene = Scene::alone().await;
    let class = json!({
        "image": "localhost/node:stack",
        "instructions": "CLASS-NOTE",
        "mcpServers": {"everything": {"command": "sh", "args": ["-c", "sleep 5; exec mcp-server-everything stdio"]}},
        "allowModels": ["claude-sonnet-*", "claude-haiku-*"],
    });
    let repository = scene.app_with(json!({"sandboxClass": scene.apply("SandboxClass", class).await})).await;
    let session =
        scene.apply("Session", json!({"repository": repository, "model": "Sonnet", "effort": "low"})).await;
    let (talk, marker) = (Talk::in_session(&scene, session).await, unique("class"));
    let steps = r#"tool: ToolSearch {"query": "select:mcp__everything__echo"}
        tool: mcp__everything__echo {"message": "hello"}"#;
    assert_eq!(talk.reply(&format!("{marker}\n{steps}")).await, "Echo: hello");
    assert_contains(&model_requests(&marker).await[0], "CLASS-NOTE");
    assert_contains(&model_requests(&marker).await[0], r#""effort":"low""#);
    assert_contains(model_of(&marker).await, "claude-sonnet");

    let marker = unique("haiku");
    let spec = json!({"session": talk.session, "prompt": marker, "model": "haiku"});
    scene.succeeded(&scene.apply("Dispatch", spec).await).await;
    assert_contains(model_of(&marker).await, "claude-haiku");
    let refused = talk.member.ended(&talk.queue(json!({"prompt": "go", "model": "opus"})).await).await;
    assert_eq!(refused["phase"], "Failed");
    assert_contains(&refused["cause"]["message"], "allowModels");
}
