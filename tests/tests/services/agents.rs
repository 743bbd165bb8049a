//! Tests which agent a session or a job gets, and what happens when someone names another.

use hangar_domain::ability::Ability;
use hangar_domain::agent::{AgentKind, AgentOffer, Mention};
use hangar_domain::companion::SandboxSettings;
use hangar_domain::forge::Forge;
use hangar_domain::ids::SessionId;
use hangar_store::operator::RepositoryRow;
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains};
use serde_json::{Value, json};

use crate::github::{on_github, send_webhook};
use crate::harness::{Sandbox, World};

const BOTH: [AgentKind; 2] = [AgentKind::ClaudeCode, AgentKind::Codex];

/// Starts a sandbox whose class allows `agents`. Returns it, and the answer to its request to join.
async fn join(world: &World, session: &Value, agents: &[AgentKind], abilities: Value) -> (Sandbox, Value) {
    let agents = agents.iter().map(|&agent| AgentOffer { agent, ..AgentOffer::default() }).collect();
    let session = SessionId(text(&session["id"]).parse().unwrap());
    let sandbox = world.launch(session, &SandboxSettings { agents, ..Default::default() }).await;
    let (_, answer) = sandbox.call("join", json!({"isolated": true, "abilities": abilities})).await;
    (sandbox, answer)
}

#[tokio::test]
async fn new_work_may_choose_only_among_the_agents_that_its_class_allows() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let start = async |kind: &str, agent: &str| {
        let mut body = match kind {
            "sessions" => json!({}),
            "jobs" => json!({"prompt": "go"}),
            _ => json!({"prompt": "go", "cron": "0 6 * * *"}),
        };
        (body["repository"], body["agent"]) = (json!("app"), json!(agent));
        let (_, answer) = member.post(&format!("/api/{kind}"), body).await;
        answer.get("reason").unwrap_or(&answer["agent"]).clone()
    };
    for kind in ["sessions", "jobs", "schedules"] {
        world.operator.put_agents("app", &[AgentKind::ClaudeCode]).await.unwrap();
        assert_eq!(start(kind, "Codex").await, "AgentNotAllowed");
        assert_eq!(start(kind, "gemini").await, "InvalidAgent");
        world.operator.put_agents("app", &BOTH).await.unwrap();
        assert_eq!(start(kind, " codex\n").await, "Codex");
    }
    world.operator.put_agents("app", &[AgentKind::Codex]).await.unwrap();
    assert_eq!([start("sessions", "").await, start("jobs", "").await], ["Codex"; 2]);
    assert_eq!(member.items("/api/repositories").await[0]["agents"], json!(["Codex"]));
}

#[tokio::test]
async fn a_session_keeps_its_agent_when_the_class_changes_and_no_sandbox_runs_another() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let session = member.create("/api/sessions", json!({"repository": "app"})).await;
    let path = format!("/api/sessions/{}", text(&session["id"]));
    let able = || json!(Ability::names());
    assert_eq!(join(&world, &session, &[AgentKind::Codex], able()).await.1["agent"], "Codex");
    world.operator.put_agents("app", &BOTH).await.unwrap();
    assert_eq!(member.get(&path).await["agent"], "Codex");

    let restart = async || assert!(member.post(&format!("{path}/restart"), json!({})).await.0 < 300);
    restart().await;
    assert_eq!(join(&world, &session, &BOTH, able()).await.1["agent"], "Codex");
    restart().await;
    let (_, refusal) = join(&world, &session, &[AgentKind::ClaudeCode], able()).await;
    assert_eq!(refusal["reason"], "AgentNotAllowed");
    assert_contains(&refusal, "does not allow Codex, only Claude Code");

    // A companion from before Codex would run Claude Code in its place.
    member.create(&format!("{path}/dispatches"), json!({"prompt": "go"})).await;
    let (outdated, _) = join(&world, &session, &BOTH, Value::Null).await;
    assert_eq!(outdated.call("claim", Value::Null).await.1["brief"], Value::Null);
    assert_contains(&member.get(&path).await["cause"], "lacks (codex)");

    assert!(member.delete(&path).await.0 < 300);
    assert_eq!(member.post(&format!("{path}/continue"), json!({})).await.1["agent"], "Codex");
}

#[tokio::test]
async fn a_room_answers_to_its_own_agent_and_says_why_not_to_another() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let session = member.create("/api/sessions", json!({"repository": "app", "agent": "Codex"})).await;
    let (sandbox, _) = join(&world, &session, &BOTH, json!(Ability::names())).await;
    let room = member.room_of(sandbox.session).await;
    for request in ["@codex go", "@Agent go"] {
        assert!(member.say(&room, request).await["dispatch_id"].is_string());
        sandbox.answer(json!([]), "done").await;
    }
    let reply = member.items(&format!("{room}/messages")).await.remove(0);
    assert_eq!([&reply["author_kind"], &reply["agent"]], ["agent", "Codex"]);
    let page = member.page(&room.replace("/api", "")).await;
    assert!(
        page.contains("<b>Codex</b>") && page.contains("ask @codex") && !page.contains("Claude"),
        "{page}"
    );

    assert!(member.say(&room, "@claude go").await["dispatch_id"].is_null());
    assert_contains(
        member.transcript(&room).await.join("\n"),
        "Nothing ran: this session's agent is Codex, and a session keeps its agent; ask @codex here, or start a new session for Claude Code.",
    );
    let turns = format!("/api/sessions/{}/dispatches", sandbox.session);
    for (option, value, reason) in
        [("agent", json!("claude"), "OtherAgent"), ("plan", json!(true), "UnsupportedOption")]
    {
        let (status, problem) = member.post(&turns, json!({"prompt": "go", option: value})).await;
        assert_eq!((status, text(&problem["reason"])), (422, reason));
    }
    let asked = member.say(&room, "@codex go").await;
    let edit = async |body: &str| {
        member.patch(&format!("/api/messages/{}", text(&asked["id"])), json!({"body": body})).await
    };
    assert_eq!(edit("@claude go on").await.1["reason"], "OtherAgent");
    assert_eq!(edit("@agent go on").await.0, 200);
    sandbox.call("claim", Value::Null).await;
    let steer = async |prompt: &str| {
        member
            .post(
                &format!("/api/dispatches/{}/steer", text(&asked["dispatch_id"])),
                json!({"prompt": prompt}),
            )
            .await
    };
    assert_eq!(steer("@claude stop").await.1["reason"], "OtherAgent");
    assert_eq!(steer("@codex stop").await.0, 201);
    assert_contains(member.get(&format!("{room}/messages")).await, "@claude go");
    let (_, pulled) = member.post(&turns.replace("dispatches", "conversation"), json!({})).await;
    assert_contains(pulled, "only a conversation with Claude Code can be pulled");
}

#[tokio::test]
async fn in_a_private_room_the_mention_chooses_the_jobs_agent() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let room = member.create("/api/rooms", json!({"name": "Ours", "repository": "app"})).await;
    let room = format!("/api/rooms/{}", text(&room["id"]));
    world.operator.put_agents("app", &BOTH).await.unwrap();
    for (request, agent) in
        [("@codex go", "Codex"), ("@claude go", "ClaudeCode"), ("@agent go", "ClaudeCode")]
    {
        let job = member.say(&room, request).await["dispatch_id"].take();
        assert_eq!(member.get(&format!("/api/dispatches/{}", text(&job))).await["agent"], agent);
    }
    world.operator.put_agents("app", &[AgentKind::ClaudeCode]).await.unwrap();
    assert!(member.say(&room, "@codex go").await["dispatch_id"].is_null());
    assert_contains(member.transcript(&room).await.join("\n"), "does not allow Codex");
}

#[tokio::test]
async fn on_a_forge_the_new_mentions_count_only_where_the_repository_lists_them() {
    let (world, github, member) = on_github().await;
    let open_issue = async |number: u64, body: &str| {
        let issue = json!({"number": number, "title": "Login fails", "body": body});
        send_webhook(&world, "issues", "writer", json!({"action": "opened", "issue": issue})).await
    };
    world.operator.put_agents("app", &[AgentKind::Codex]).await.unwrap();
    open_issue(4, "@claude mend it").await;
    let first = member.items("/api/jobs").await.remove(0);
    join(&world, &first, &[AgentKind::Codex], json!(Ability::names())).await;
    assert_contains(open_issue(5, "@codex mend it").await, "neither a mention nor the label");
    let (forge, issue_label) = (Forge::GitHub, Some("hangar".into()));
    let listing = RepositoryRow { forge, issue_label, mentions: Mention::ALL.into(), ..world.app.clone() };
    world.operator.put_repository(&listing).await.unwrap();
    world.operator.put_agents("app", &[AgentKind::ClaudeCode]).await.unwrap();
    open_issue(6, "@codex mend it").await;
    assert_contains(json!(github.list("issues/6/comments")), "does not allow Codex");

    world.operator.put_agents("app", &BOTH).await.unwrap();
    open_issue(7, "@codex mend it").await;
    open_issue(8, "@agent mend it").await;
    let jobs = member.items("/api/jobs").await;
    let started = Value::from_iter(jobs.iter().map(|job| json!([job["issue"], job["agent"]])));
    assert_eq!(started, json!([[8, "ClaudeCode"], [7, "Codex"], [4, "Codex"]]));
}

#[tokio::test]
async fn work_whose_agent_has_left_the_class_continues_with_the_usual_one_and_without_its_model() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    world.operator.put_agents("app", &BOTH).await.unwrap();
    let wanted = json!({"repository": "app", "agent": "Codex", "model": "gpt-small"});
    let mut session = member.create("/api/sessions", wanted).await;
    for (allowed, expected) in
        [(&BOTH[..], json!(["Codex", "gpt-small"])), (&BOTH[..1], json!(["ClaudeCode", null]))]
    {
        let path = format!("/api/sessions/{}", text(&session["id"]));
        member.delete(&path).await;
        world.operator.put_agents("app", allowed).await.unwrap();
        session = member.create(&format!("{path}/continue"), Value::Null).await;
        assert_eq!(json!([session["agent"], session["model"]]), expected);
    }
}
