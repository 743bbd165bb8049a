//! One suite of behaviour, which runs against the real CLI of each agent.

use hangar_domain::agent::AgentKind;
use hangar_tests::scene::{
    AWAIT_GO, Scene, assert_remembered, caller, condition, in_checkout, model_requests,
};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal, unique};
use serde_json::{Value, json};

use super::{Talk, path, question_for};
use crate::cancel::{HANG, SLEEPERS_AND_ZOMBIES};

macro_rules! for_every_agent {
    ($($behaviour:ident),* $(,)?) => {$(
        mod $behaviour {
            #[tokio::test]
            async fn claude_code() {
                super::$behaviour(super::AgentKind::ClaudeCode).await;
            }

            #[tokio::test]
            async fn codex() {
                super::$behaviour(super::AgentKind::Codex).await;
            }
        }
    )*};
}

for_every_agent![
    turns_show_their_work_and_a_new_sandbox_remembers_them,
    a_turn_is_steered_asks_waits_out_an_outage_and_is_cancelled,
    the_agent_gets_instructions_files_and_tools_in_a_teams_own_image,
    a_job_mends_its_check_and_a_spent_budget_stops_it_at_once,
];

/// Creates a Repository whose SandboxClass has this agent, and these other fields.
pub async fn repository_for(
    scene: &Scene,
    agent: AgentKind,
    mut class: Value,
    seed: &str,
    mut spec: Value,
) -> String {
    class["agent"] = json!(agent);
    spec["sandboxClass"] = scene.apply("SandboxClass", class).await.into();
    scene.repository(seed, spec).await
}

async fn turns_show_their_work_and_a_new_sandbox_remembers_them(agent: AgentKind) {
    let scene = Scene::new().await;
    let repository = repository_for(&scene, agent, json!({}), "true", json!({})).await;
    let talk = Talk::in_session(&scene, scene.session(&repository).await).await;
    let (write, model) = match agent {
        AgentKind::ClaudeCode => (
            format!(
                "Write {}",
                json!({"file_path": format!("/workspace/{repository}/note"), "content": "written\n"})
            ),
            "claude-sonnet-5-6",
        ),
        AgentKind::Codex => (
            format!("apply_patch {}", json!("*** Begin Patch\n*** Add File: note\n+written\n*** End Patch")),
            "gpt-6-sol",
        ),
    };
    let [before, usual, after] = ["before", "usual", "after"].map(unique);
    let prompt = format!("tool: {write}\nrun: echo 'no luck'; exit 3\nrun: echo {before} | tr a-z A-Z");
    let first =
        talk.succeeded(&talk.queue(json!({"prompt": prompt, "model": model, "effort": "high"})).await).await;
    assert_eq!([&first["reply"], &first["agent"]], [&json!(before.to_uppercase()), &json!(agent)]);
    let console = talk.console(&first).await;
    for part in
        [r#""name":"Write""#, r#"\"command\":\"echo 'no luck'; exit 3\""#, r"Exit code 3\nno luck", "context"]
    {
        assert_contains(&console, part);
    }
    let pushed =
        scene.in_gitea(&repository, text(&first["branch"]), "cat note; git log -1 --format='%ae %cn'").await;
    assert_eq!(pushed, format!("written\n{MEMBER1} {} (Hangar)", agent.name()));
    assert!(first["usage"]["cost_usd"].as_f64().unwrap() > 0.0, "{first}");

    talk.turn(&format!("run: true # {usual}")).await;
    let choice = async |marker: &str| {
        let request: Value = model_requests(marker).await.pop().unwrap().parse().unwrap();
        (request["model"] == model, request["output_config"]["effort"] == "high")
    };
    assert!(model_requests(&before).await[0].contains(model));
    assert_eq!(choice(&usual).await, (false, false), "a turn's choice does not outlast it");

    let last = talk.turn(&format!("reply: last {usual}")).await;
    assert_contains(talk.console(&last).await, "text_delta");
    scene.suspend(&talk.session).await;
    let header = "SELECT convert_from(substring(content FOR position('\\x0a' IN content)), 'UTF8')::jsonb->>'agent' FROM checkpoints";
    assert_eq!(scene.sql(&format!("{header} WHERE session_id = '{}'", talk.id)).await, agent.as_ref());
    assert_eq!(talk.reply(&format!("run: cat note # {after}")).await, "written");
    assert_remembered(&before.to_uppercase(), &after).await;
    assert_remembered(&format!(r#""text":"last {usual}""#), &after).await;
}

async fn a_turn_is_steered_asks_waits_out_an_outage_and_is_cancelled(agent: AgentKind) {
    let scene = Scene::new().await;
    let talk =
        Talk::in_session(&scene, scene.session_in(json!({"agent": agent, "outageTimeout": "8s"})).await)
            .await;
    let marker = unique("steered");
    // The pause after the signal lets the steering reach the sandbox while the command still runs.
    let turn = talk.queue(json!({"prompt": format!("run: {AWAIT_GO}; sleep 10\nrun: touch unwanted")})).await;
    scene.started(&talk.session).await;
    let steering = json!({"prompt": format!("run: ls unwanted 2>/dev/null; echo {marker}")});
    caller(MEMBER2).await.create(&path(&turn, "steer"), steering).await;
    scene.shell.run(&format!("kubectl exec {} -- touch /tmp/go", scene.pod(&talk.session).await)).await;
    assert_eq!(talk.succeeded(&turn).await["reply"], marker);
    assert_eq!(talk.member.items(&format!("/api/sessions/{}/dispatches", talk.id)).await.len(), 1);

    let question = question_for(agent);
    assert_contains(talk.reply(&question).await, "Decide by yourself");
    let turn = talk.queue(json!({"prompt": question, "interactive": true})).await;
    assert_eq!(talk.asked(&turn).await["question"]["questions"][0]["options"][1]["label"], "SQLite");
    assert_eq!(
        talk.member.post(&path(&turn, "answer"), json!({"answers": {"Which database?": "Neither"}})).await.0,
        200
    );
    assert_contains(&talk.succeeded(&turn).await["reply"], "Neither");
    let said = talk.member.items(&format!("{}/messages", talk.member.room_of(&talk.id).await)).await;
    for message in said.iter().filter(|message| text(&message["body"]).contains("Neither")) {
        assert_eq!(
            caller(ADMIN).await.delete(&format!("/api/messages/{}", text(&message["id"]))).await.0,
            200
        );
    }
    let console = talk.console(&turn).await;
    assert!(!console.contains("Neither"), "{console}");

    let limited = talk.turn("ratelimit: 2\nrun: echo answered").await;
    assert_eq!(limited["reply"], "answered");
    assert_contains(talk.console(&limited).await, "rate limit is reached (429)");
    for (prompt, words) in
        [("overload: 3600", "outlasts the SandboxClass's outageTimeout"), ("error: too long", "too long")]
    {
        let failed = talk.member.ended(&talk.queue(json!({"prompt": prompt})).await).await;
        assert_eq!(failed["cause"]["reason"], "AgentError");
        assert_contains(&failed["cause"], words);
    }

    let turn = talk.queue(json!({"prompt": format!("run: echo half >half; {HANG}")})).await;
    scene.started(&talk.session).await;
    assert!(talk.member.post(&path(&turn, "cancel"), json!({})).await.0 < 300);
    let cancelled = talk.member.ended(&turn).await;
    assert_eq!(cancelled["phase"], "Cancelled");
    assert_eq!(scene.in_gitea("app", text(&cancelled["branch"]), "cat half").await, "half");
    let next = unique("next");
    assert_eq!(talk.reply(&format!("run: {SLEEPERS_AND_ZOMBIES} # {next}")).await, "end");
    assert_remembered(&marker, &next).await;
}

async fn the_agent_gets_instructions_files_and_tools_in_a_teams_own_image(agent: AgentKind) {
    let scene = Scene::new().await;
    let class = json!({
        "image": "localhost/node:stack",
        "instructions": "The team's rule.",
        "mcpServers": {"everything": {"command": "mcp-server-everything", "args": ["stdio"]}},
    });
    let seed = "echo \"The repository's rule.\" >AGENTS.md; git add --all; git commit -qm rules";
    let spec = json!({"forge": "Gitea", "setup": "mkdir ~/bin; echo 'echo found' >~/bin/tool; chmod +x ~/bin/tool; export PATH=~/bin:$PATH"});
    let repository = repository_for(&scene, agent, class, seed, spec).await;
    let (talk, marker) = (Talk::in_session(&scene, scene.session(&repository).await).await, unique("files"));
    let image = std::fs::read(in_checkout("docs/room.png")).unwrap();
    let (_, picture) = talk.member.upload("screen.png", image.clone()).await;
    let prompt = format!(
        "{marker}\nrun: tool; wc -c <$PWD.files/attachments/*.png; echo done >$PWD.files/outbox/report.txt"
    );
    let turn =
        talk.succeeded(&talk.queue(json!({"prompt": prompt, "attachments": [picture["id"]]})).await).await;
    assert_eq!(turn["reply"], format!("found\n{}", image.len()));
    let request = model_requests(&marker).await.remove(0);
    for part in ["image/png", "The team's rule.", "The repository's rule.", "You are working for Hangar"] {
        assert_contains(&request, part);
    }
    assert_contains(
        talk.member.get(&format!("{}/messages", talk.member.room_of(&talk.id).await)).await,
        "report.txt",
    );

    assert_contains(talk.reply(r#"tool: mcp__everything__echo {"message": "ping"}"#).await, "Echo: ping");
    let describe = json!({"title": "A better title", "body": "Why."});
    let turn =
        talk.turn(&format!("run: touch work\ntool: mcp__hangar__describe_pull_request {describe}")).await;
    assert_contains(talk.console(&turn).await, r#""name":"mcp__hangar__describe_pull_request""#);
    let proposed = format!("SELECT proposal->>'title' FROM dispatches WHERE id = '{}'", text(&turn["id"]));
    eventually_equal("A better title", async || scene.sql(&proposed).await).await;
}

async fn a_job_mends_its_check_and_a_spent_budget_stops_it_at_once(agent: AgentKind) {
    let scene = Scene::new().await;
    let other = AgentKind::ALL.iter().find(|other| **other != agent).unwrap();
    let check = "test -e mended || { echo 'run: touch mended'; false; }";
    let class = json!({"otherAgents": [{"agent": agent}]});
    let repository =
        repository_for(&scene, *other, class, "true", json!({"forge": "Gitea", "check": check})).await;
    let job = json!({"repository": repository, "person": MEMBER1, "agent": agent.handle(), "prompt": "run: touch work"});
    let status = scene.succeeded(&scene.apply("Dispatch", job.clone()).await).await;
    let delivered = "git diff --name-only HEAD^; git log -1 --format=%cn";
    assert_eq!(
        scene.in_gitea(&repository, text(&status["branch"]), delivered).await,
        format!("mended\nwork\n{} (Hangar)", agent.name())
    );
    assert!(status["pullRequest"].is_string(), "{status}");

    scene.patch(&format!("repository {repository}"), json!({"budget": {"perDispatch": 0.0001}})).await;
    scene
        .until("repository", &repository, |status| condition(status, "Ready")["observedGeneration"] == 2)
        .await;
    let stopped = scene.apply("Dispatch", job).await;
    assert_contains(
        scene.failure(&stopped, "AgentError").await,
        "hangar: this dispatch has spent its budget of $0.0001",
    );
    let console = caller(MEMBER1)
        .await
        .get(&format!("/api/dispatches/{}/console", scene.id("dispatch", &stopped).await))
        .await;
    assert!(!console.to_string().contains("keep trying"), "{console}");
}
