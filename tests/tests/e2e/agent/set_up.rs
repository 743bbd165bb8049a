//! Tests which parts of a repository's own set-up the agent gets.

use hangar_tests::scene::{Scene, model_requests};
use hangar_tests::{assert_contains, unique};
use serde_json::{Value, json};

use super::{Talk, model_of};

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
