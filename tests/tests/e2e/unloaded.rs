//! The tests with a time limit that other tests' load could use up. Tests run in the order of their names, so these come
//! late and together. Scattered among the others, each would leave the processor idle while those before it drained.

use hangar_tests::scene::{Scene, caller, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, gitea, unique};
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
    assert_eq!(scene.reply(&session, SLEEPERS_AND_ZOMBIES).await, "end");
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

#[tokio::test]
async fn work_too_large_for_a_checkpoint_keeps_its_pod_until_it_is_pushed() {
    // A closing sandbox has 30 seconds for its last push, which here has 33 MiB.
    let scene = Scene::alone().await;
    let repository = scene.repository("true", json!({})).await;
    let session = scene.session(&repository).await;
    gitea::archive(&repository, true).await;
    let turn = scene.dispatch(&session, "head -c 33M /dev/urandom >large").await;
    assert_contains(scene.failure(&turn, "PushFailed").await, "limit of 32 MiB");
    scene.patch(&format!("session {session}"), json!({"suspend": true})).await;
    scene.reason(&session, "HoldsWork").await;

    gitea::archive(&repository, false).await;
    let branch = scene.phase("session", &session, "Suspended").await["branch"].take();
    assert_eq!(scene.in_gitea(&repository, text(&branch), "du -m --apparent-size large").await, "33\tlarge");

    gitea::archive(&repository, true).await;
    scene.failure(&scene.dispatch(&session, "head -c 33M /dev/urandom >more").await, "PushFailed").await;
    gitea::archive(&repository, false).await;
    let path = format!("/api/sessions/{}", scene.id("session", &session).await);
    assert_eq!(caller(MEMBER1).await.delete(&path).await.0, 204);
    scene.reason(&session, "Closed").await;
    assert_eq!(scene.in_gitea(&repository, text(&branch), "ls | xargs").await, "first large more");
}
