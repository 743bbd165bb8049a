//! Tests who may start work from Slack, in which channels, and whose words reach the agent.

use hangar_domain::agent::AgentKind;
use hangar_store::operator::RepositoryRow;
use hangar_tests::slack::{CHANNEL, event_for};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually_equal, keep_clear_of_midnight, setting};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Running, connected, settled};

#[tokio::test]
async fn only_a_fresh_signature_of_this_body_is_accepted() {
    let (world, slack) = connected().await;
    let challenge = json!({"type": "url_verification", "challenge": "abc"}).to_string();
    assert_eq!(slack.send(challenge.clone(), 200).await.json::<Value>().await.unwrap()["challenge"], "abc");
    let event = event_for(&slack.say("U1", None, "@Hangar go"));
    for age_seconds in [400, -400] {
        assert_eq!(
            slack.send(event.clone(), age_seconds).await.json::<Value>().await.unwrap()["reason"],
            "BadSignature"
        );
    }
    assert_eq!(
        world.caller(MEMBER1).await.post("/api/slack", event.parse().unwrap()).await.1["reason"],
        "BadSignature"
    );
    std::fs::write(world.secrets.path().join("signing"), "rotated").unwrap();
    assert_eq!(slack.send(event, 0).await.status(), 401);
    assert_eq!(world.database.read("SELECT count(*) FROM slack_tasks").await, "0");
}

#[tokio::test]
async fn outsiders_start_nothing_and_their_words_reach_no_brief() {
    let (world, slack) = connected().await;
    world.restrict("app", &[MEMBER1], &[]).await;
    let first = slack.say("U2", None, "The login is broken");
    let refusals = [
        ("UGUEST", "NotAWorkspaceMember"),
        ("UFOREIGN", "NotAWorkspaceMember"),
        ("UUNKNOWN", "NotAWorkspaceMember"),
        ("UUNCONFIRMED", "EmailNotVerified"),
        ("UOFFROSTER", "NotOnRoster"),
        ("U2", "NoAccess"),
    ];
    for (user, _) in refusals {
        slack.say(user, Some(&first), &format!("words of {user}"));
        slack.mention(user, Some(&first), "a refused request").await;
    }
    let mut relayed = slack.say("U1", Some(&first), "@Hangar words of an app");
    relayed["bot_id"] = json!("B2");
    *slack.records().messages.iter_mut().find(|message| message["ts"] == relayed["ts"]).unwrap() =
        relayed.clone();
    slack.send(event_for(&relayed), 0).await;
    slack.records().messages.push(json!({"channel": CHANNEL, "thread_ts": first["ts"], "ts": relayed["ts"].as_str().unwrap().to_owned() + "1",
        "user": "U1", "bot_id": "B2", "text": "an alert"}));
    let mut edited = slack.say("U1", None, "@Hangar an old request");
    edited["edited"] = json!({"user": "U1"});
    slack.send(event_for(&edited), 0).await;
    settled(&world).await;
    let audited =
        "SELECT detail->>'user', detail->>'reason' FROM audit_log WHERE action LIKE 'slack.%' ORDER BY id";
    assert_eq!(
        world.database.read(audited).await,
        refusals.map(|(user, reason)| format!("{user} {reason}")).join("\n")
    );
    assert!(
        slack.posts("").iter().all(|post| post["visible_to"].is_string())
            && slack.posts("Nothing ran").len() == 6
    );
    assert_eq!(world.database.read("SELECT count(*) FROM sessions").await, "0");

    slack.mention("U1", Some(&first), "fix it").await;
    let running = Running::start(&world).await;
    let background = format!(
        "<hangar-context>\n- {MEMBER2} said: The login is broken\n- newcomer@example.com said: words of UOFFROSTER\n\
         - {MEMBER2} said: words of U2\n</hangar-context>"
    );
    assert_contains(text(&running.turn["brief"]), &background);
    slack.click("U2", &slack.post("Watch in Hangar").await, "Cancel", &[]).await;
    slack.mention("U2", Some(&first), "steer").await;
    settled(&world).await;
    assert_eq!(slack.posts("sets access, which does not include").len(), 3);
}

#[tokio::test]
async fn a_repository_chooses_its_channels_and_a_channel_can_have_a_default() {
    let (world, slack) = connected().await;
    let put = async |name: &str, channels: &[&str], default_in: &[&str]| {
        let owned = |ids: &[&str]| ids.iter().map(|id| (*id).to_owned()).collect();
        let row = RepositoryRow {
            name: name.into(),
            slack_channels: owned(channels),
            slack_default_in: owned(default_in),
            ..world.app.clone()
        };
        world.operator.put_repository(&row).await.unwrap();
    };
    let outcome = async |parent: Option<&Value>, request: &str| {
        slack.mention("U1", parent, request).await;
        settled(&world).await;
        let last = "SELECT coalesce(detail->>'message', repository) FROM audit_log WHERE action LIKE 'slack.%' ORDER BY id DESC LIMIT 1";
        world.database.read(last).await
    };
    put("elsewhere", &["C0000000000"], &[]).await;
    assert_contains(outcome(None, "repo:elsewhere go").await, "this channel may use app");
    put("web", &[CHANNEL], &[]).await;
    assert_eq!(outcome(None, "go").await, "name a repository, as in repo:app; this channel may use app, web");
    put("web", &[CHANNEL], &[CHANNEL]).await;
    assert_eq!(outcome(None, "go").await, "web");
    let thread = slack.say("U1", None, "hello");
    assert_eq!(outcome(Some(&thread), "repo:App go").await, "app");
    assert_contains(outcome(Some(&thread), "repo:web go").await, "this thread works on app");

    let running = Running::start(&world).await;
    put("app", &[], &[]).await;
    running.finish("No longer for this channel.").await;
    slack.post("This channel may not see the reply").await;
    assert_eq!(slack.posts("No longer for").len(), 0);
    assert_contains(outcome(Some(&thread), "more").await, "the Repository app does not name this channel");
}

#[tokio::test]
async fn a_session_that_has_read_a_restricted_repository_keeps_its_reply_from_the_channel() {
    let (world, slack) = connected().await;
    let url = world.backend.create_repository("library", "sha1").await.parse().unwrap();
    let access = Some(hangar_store::operator::AccessList {
        people: vec![MEMBER1.parse().unwrap()],
        groups: Vec::new(),
    });
    let library = RepositoryRow {
        name: "library".into(),
        url,
        access,
        slack_channels: Vec::new(),
        ..world.app.clone()
    };
    world.operator.put_repository(&library).await.unwrap();
    slack.mention("U1", None, "go").await;
    let running = Running::start(&world).await;
    running.sandbox.shell.run(&format!("git ls-remote {}", world.gateway.git("library"))).await;
    running.finish("From the library.").await;
    slack.post("This channel may not see the reply").await;
    assert_eq!(slack.posts("From the library").len(), 0);
}

#[tokio::test]
async fn a_first_mention_chooses_the_agent_and_one_that_is_not_allowed_opens_no_session() {
    let (world, slack) = connected().await;
    world.operator.put_agents("app", &[AgentKind::ClaudeCode]).await.unwrap();
    slack.mention("U1", None, "@codex go").await;
    slack.post("does not allow Codex").await;
    assert_eq!(world.database.read("SELECT count(*) FROM sessions").await, "0");

    world.operator.put_agents("app", &[AgentKind::ClaudeCode, AgentKind::Codex]).await.unwrap();
    slack.mention("U1", None, "@codex go").await;
    slack.post("Starting").await;
    assert_eq!(world.database.read("SELECT agent FROM sessions").await, "Codex");
}

#[tokio::test]
async fn someone_at_their_rate_limit_cannot_ask_and_can_still_cancel() {
    let (world, slack) = connected().await;
    let first = slack.mention("U1", None, "go").await;
    let progress = slack.post("Starting").await;
    world.database.read("UPDATE rate_limits SET paid_until = now() + interval '1 hour'").await;
    slack.mention("U1", Some(&first), "more").await;
    slack.post("Nothing ran: you have sent too many requests").await;
    slack.click("U1", &progress, "Cancel", &[]).await;
    settled(&world).await;
    assert_eq!(world.database.read("SELECT phase FROM dispatches").await, "Cancelled");
}

#[tokio::test]
async fn a_turn_from_slack_spends_as_its_person_and_stops_at_the_budget() {
    keep_clear_of_midnight().await;
    let (world, slack) = connected().await;
    std::fs::write(world.secrets.path().join("model"), setting("MODEL_KEY")).unwrap();
    let frugal = RepositoryRow { daily_budget: Some(0.000_001), ..world.app.clone() };
    world.operator.put_repository(&frugal).await.unwrap();
    slack.mention("U2", None, "go").await;
    let sandbox = Running::start(&world).await.sandbox;
    let ask = async || {
        let request = sandbox.request(Method::POST, format!("{}/model/v1/messages", world.gateway.url(8080)));
        let response = request.json(&json!({"stream": true, "messages": []})).send().await.unwrap();
        format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
    };
    assert_contains(ask().await, "message_stop");
    eventually_equal(MEMBER2, async || {
        world.database.read("SELECT email_of(person_id) FROM model_usage").await
    })
    .await;
    let refusal = ask().await;
    assert!(refusal.starts_with("402") && refusal.contains("the repository app has spent"), "{refusal}");
}
