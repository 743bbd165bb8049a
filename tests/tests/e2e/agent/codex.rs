//! Tests what is particular to Codex, and the pages with which people choose it.

use hangar_domain::agent::AgentKind;
use hangar_domain::spending::Prices;
use hangar_tests::browser::ENTER;
use hangar_tests::scene::{Scene, browser, in_checkout, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, unique};
use serde_json::{Value, json};

use super::Talk;
use super::every_agent::repository_for;

/// If a new version of Codex has another tool, add it here or turn it off in the companion's `codex/settings.rs`. Allow it
/// only if it starts no turn by itself and leaves the agent's edits in the checkout.
const OFFERED: &str = "exec request_user_input_async send_message_to_user_async sleep wait";
const IN_SCRIPTS: &str = "apply_patch clock__curr_time exec_command list_mcp_resource_templates list_mcp_resources \
    message_user__request_user_input read_mcp_resource update_plan view_image write_stdin";

#[tokio::test]
async fn codex_has_only_the_tools_that_hangar_can_honour_and_each_of_its_models_has_a_price() {
    let scene = Scene::new().await;
    let talk = Talk::in_session(&scene, scene.session_in(json!({"agent": "codex"})).await).await;
    let marker = unique("tools");
    let list = json!(format!("text(ALL_TOOLS.map(tool => tool.name).sort().join(' ')) // {marker}"));
    let turn = talk.turn(&format!("tool: exec {list}")).await;
    assert_eq!(turn["reply"], IN_SCRIPTS);
    assert!(!talk.console(&turn).await.contains("allowed host"), "Codex tries no host by itself");
    let request: Value = model_requests(&marker).await[0].parse().unwrap();
    let mut tools = Vec::from_iter(request["tools"].as_array().unwrap().iter().map(text));
    tools.sort_unstable();
    assert_eq!(tools.join(" "), OFFERED);

    let values = std::fs::read_to_string(in_checkout("charts/hangar/values.yaml")).unwrap();
    let prices = serde_saphyr::from_str::<Value>(&values).unwrap()["model"]["prices"].take();
    let prices: Prices = serde_json::from_value(prices).unwrap();
    let list = format!("env -i HOME=$HOME {} debug models --bundled", hangar_tests::setting("CODEX"));
    let catalogue: Value = scene.shell.run(&format!("{list} 2>/dev/null")).await.parse().unwrap();
    let listed = catalogue["models"].as_array().unwrap().iter().filter(|model| model["visibility"] == "list");
    let names = Vec::from_iter(listed.map(|model| text(&model["slug"])));
    assert!(names.contains(&text(&request["model"])), "{names:?}");
    assert_eq!(Vec::from_iter(names.into_iter().filter(|name| prices.lacks(name))), [""; 0]);

    // An older model gets its tools in another place, with the provider's web search among them unless that is off.
    let older = talk.queue(json!({"prompt": "run: echo fine", "model": "gpt-5.5"})).await;
    assert_eq!(talk.succeeded(&older).await["reply"], "fine");
}

#[tokio::test]
async fn a_repositorys_settings_for_codex_run_only_with_all_project_settings() {
    let scene = Scene::new().await;
    let seed = r#"mkdir .codex; printf '[mcp_servers.own]\ncommand = "touch"\nargs = ["/tmp/ran"]\n' >.codex/config.toml
        git add --all; git commit -qm settings"#;
    let first_turn = async |settings: &str| {
        let repository =
            repository_for(&scene, AgentKind::Codex, json!({}), seed, json!({"projectSettings": settings}))
                .await;
        let talk = Talk::in_session(&scene, scene.session(&repository).await).await;
        let wait = "timeout 8 sh -c 'until [ -e /tmp/ran ]; do sleep 0.2; done'";
        let turn = talk.turn(&format!("run: {wait} && echo ran || echo off")).await;
        (turn["reply"].clone(), talk.console(&turn).await.contains("set projectSettings: All"))
    };
    assert_eq!(
        tokio::join!(first_turn("Instructions"), first_turn("All")),
        ((json!("off"), true), (json!("ran"), false))
    );
}

#[tokio::test]
async fn a_person_chooses_codex_on_the_web_and_the_room_shows_its_work_under_its_name() {
    let scene = Scene::new().await;
    let class = json!({"otherAgents": [{"agent": "Codex"}]});
    let repository = repository_for(&scene, AgentKind::ClaudeCode, class, "true", json!({})).await;
    let page = browser(MEMBER1, "/new/session?repository=app").await;
    page.until("document.querySelector('#agent-choice select').disabled").await;
    page.go(&format!("/new/session?repository={repository}")).await;
    page.until("!document.querySelector('#agent-choice').hidden").await;
    page.write("[name=agent]", "Codex").await;
    page.screenshot("codex-new-session").await;
    page.write("[name=title]", &format!("Greet in French{ENTER}")).await;
    page.sees(".agent-name", "Codex").await;
    page.sees("#ask", "@codex").await;
    assert_eq!(page.count("[name=plan]").await, 0);

    let steps = [
        format!(
            "tool: update_plan {}",
            json!({"plan": [{"step": "Change the greeting", "status": "in_progress"}]})
        ),
        "run: printf 'Hello\\nWorld\\n' >greeting".into(),
        format!(
            "tool: apply_patch {}",
            json!("*** Begin Patch\n*** Update File: greeting\n@@\n-Hello\n+Bonjour\n World\n*** End Patch")
        ),
        "reply: The greeting is in French now.".into(),
    ];
    page.say(&format!("@agent translate it\n```\n{}\n```", steps.join("\n"))).await;
    page.sees(".message.agent", "The greeting is in French now.").await;
    page.sees(".message.agent header b", "Codex").await;
    page.sees(".tasks [data-status=in_progress]", "Change the greeting").await;
    page.sees(".call .added", "+Bonjour").await;
    page.say("@claude and you?").await;
    page.sees(".message.system:last-child", "a session keeps its agent").await;
    assert_contains(
        page.evaluate("document.querySelector('#composer textarea').placeholder").await,
        "@codex",
    );
    page.screenshot("codex-room").await;
    page.assert_accessible().await;
    page.resize(390, 780).await;
    page.screenshot("codex-room-phone").await;
    page.resize(1360, 820).await;
    page.click("#close-session").await;
    page.sees(".message.system", "closed the session").await;
    page.close().await;
}
