//! Tests which of the CLI's tools the agent gets.

use hangar_tests::scene::{Scene, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, unique};
use serde_json::{Value, json};

/// If a new version of the CLI has another tool, add it here or to `DISALLOWED_TOOLS` in the companion. Allow it only if
/// it starts no turn by itself and leaves the agent's edits in the checkout.
const ALLOWED: &str = "Agent AskUserQuestion Bash DeferredToolPlaceholder Edit ExitPlanMode ListAgents NotebookEdit Read \
    ReportFindings SendMessage Skill TaskStop TodoWrite ToolSearch WebFetch WebSearch Write \
    mcp__hangar__answer_thread mcp__hangar__describe_pull_request";

#[tokio::test]
async fn the_agent_has_only_the_tools_that_hangar_can_honour() {
    let scene = Scene::new().await;
    let (session, marker) = (scene.session("app").await, unique("tools"));
    for call in [
        r#"CronCreate {"cron":"* * * * *","prompt":"check CI","recurring":false}"#,
        r#"EnterWorktree {"name":"x"}"#,
    ] {
        let turn = scene
            .apply(
                "Dispatch",
                json!({"session": session, "person": MEMBER1, "prompt": format!("tool: {call}")}),
            )
            .await;
        assert_contains(&scene.ended(&turn).await["reply"], "No such tool");
    }
    assert_eq!(scene.reply(&session, &format!("pwd # {marker}")).await, "/workspace/app");
    let request: Value = model_requests(&marker).await[0].parse().unwrap();
    let mut tools: Vec<_> = request["tools"].as_array().unwrap().iter().map(text).collect();
    // The CLI only names some tools in its prompt, one on each line, and loads them when the agent asks for one.
    let prompt = request.to_string();
    let deferred = prompt.split_once("before calling them:\\n").unwrap().1;
    tools.extend(deferred.split("\\n").take_while(|name| !name.is_empty()));
    tools.sort_unstable();
    assert_eq!(tools.join(" "), ALLOWED);
}
