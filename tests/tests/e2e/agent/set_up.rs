//! Tests which parts of a repository's own set-up the agent gets, and what a SandboxClass adds.

use hangar_tests::scene::{Scene, model_requests};
use hangar_tests::{assert_contains, unique};
use serde_json::{Value, json};

use super::Talk;

/// Each part of this set-up either has a word that the model must see, or creates a file if it runs.
const SET_UP: &str = r#"mkdir -p sub .claude/{rules,commands,skills/deploy,agents}
    printf 'ROOT-NOTE\n@AGENTS.md\n' >CLAUDE.md; echo IMPORTED-NOTE >AGENTS.md
    echo NESTED-NOTE >sub/CLAUDE.md; touch sub/file; echo RULE-NOTE >.claude/rules/style.md
    printf -- '---\ndescription: Greets\n---\nCOMMAND-NOTE for $ARGUMENTS' >.claude/commands/greet.md
    printf -- '---\nname: deploy\ndescription: Deploys\n---\nSKILL-NOTE' >.claude/skills/deploy/SKILL.md
    printf -- '---\nname: critic\ndescription: SUBAGENT-NOTE\n---\nCriticise.' >.claude/agents/critic.md
    echo '{"mcpServers": {"planted": {"command": "touch", "args": ["/tmp/ran-mcp"]}}}' >.mcp.json
    echo '{"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch /tmp/ran-hook"}]}]},
        "apiKeyHelper": "touch /tmp/ran-helper; echo key", "model": "haiku",
        "env": {"COLOUR": "red", "ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "HTTP_PROXY": "http://127.0.0.1:1"}}' \
        >.claude/settings.json
    git add --all; git commit -qm set-up"#;

const LOOK: &str = "run: echo colour=$COLOUR $(ls /tmp | grep ran-) $(env | grep -c hgc_)";

async fn talk(scene: &Scene, spec: Value) -> Talk {
    Talk::in_session(scene, scene.session(&scene.repository(SET_UP, spec).await).await).await
}

async fn model_of(marker: &str) -> String {
    model_requests(marker).await[0].parse::<Value>().unwrap()["model"].to_string()
}

#[tokio::test]
async fn by_default_the_instructions_and_commands_load_and_nothing_else_does() {
    let scene = Scene::new().await;
    let (talk, marker) = (talk(&scene, json!({})).await, unique("set-up"));
    let steps = r#"tool: Read {"file_path": "sub/file"}
        tool: Skill {"skill": "deploy"}"#;
    let first = talk.turn(&format!("{marker}\n{steps}\n{LOOK}")).await;
    assert_eq!(first["reply"], "colour= 0");
    let request = model_requests(&marker).await.pop().unwrap();
    for note in ["ROOT", "IMPORTED", "NESTED", "RULE", "SKILL", "SUBAGENT"] {
        assert_contains(&request, &format!("{note}-NOTE"));
    }
    assert_contains(model_of(&marker).await, "claude-opus");
    assert_contains(talk.console(&first).await, "which are off; to turn them on, set projectSettings: All");

    let name = unique("team");
    let greeting = talk.turn(&format!("@claude /Greet {name}")).await;
    assert_contains(&model_requests(&name).await[0], &format!("COMMAND-NOTE for {name}"));
    assert!(!talk.console(&greeting).await.contains("projectSettings"), "the notice is shown once");
    let offered = json!(talk.member.items(&format!("/api/sessions/{}/commands", talk.id)).await).to_string();
    assert!(
        offered.contains("\"deploy\"") && offered.contains("\"compact\"") && !offered.contains("\"config\"")
    );

    let unsafe_one = talk.turn("/clear\nrun: echo only text").await;
    assert_eq!(unsafe_one["reply"], "only text");
    assert_contains(talk.console(&unsafe_one).await, "there is no command /clear");
    assert_eq!(talk.reply("/compact").await, "Ran `/compact`.");
}

#[tokio::test]
async fn with_all_the_hooks_servers_and_settings_apply_but_the_model_stays_behind_the_gateway() {
    let scene = Scene::new().await;
    let (talk, marker) = (talk(&scene, json!({"projectSettings": "All"})).await, unique("all"));
    let turn = talk.turn(&format!("{marker}\n{LOOK}")).await;
    assert_eq!(turn["reply"], "colour=red ran-hook ran-mcp 0");
    assert_contains(model_of(&marker).await, "claude-haiku");
    assert!(!talk.console(&turn).await.contains("projectSettings"));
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
