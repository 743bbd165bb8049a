//! Tests a thread's conversation, and direct messages.

use std::time::Duration;

use hangar_tests::slack::{Mishap, event_for};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually_equal};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Running, connected, gateway_for, settled};
use crate::harness::World;

#[tokio::test]
async fn a_thread_is_one_session_with_progress_steering_and_replies() {
    let (world, slack) = connected().await;
    let first = slack.mention("U1", None, "Mend `a < b`").await;
    assert_eq!(slack.send(event_for(&first), 0).await.status(), 200);
    let progress = slack.post("Starting").await;
    assert_eq!(progress["thread_ts"], first["ts"]);
    let running = Running::start(&world).await;
    assert_contains(
        text(&running.turn["brief"]),
        &format!("Request from {MEMBER1}:\n<hangar-request>\nMend `a < b`\n"),
    );
    let call =
        json!({"kind": "tool_call", "id": "1", "name": "Bash", "input": r#"{"command": "make test"}"#});
    running.report("events", json!({"first_number": 0, "events": [call]})).await;
    world.database.read("UPDATE slack_tasks SET due_at = now() WHERE tries = 0").await;
    assert_eq!(slack.post("Working: Bash make test").await["ts"], progress["ts"]);

    slack.mention("U2", Some(&first), "@codex take over").await;
    slack.post("Nothing ran: this session's agent is Claude Code").await;
    slack.mention("U2", Some(&first), "and the docs").await;
    assert_eq!(slack.post("reads this at its next step").await["visible_to"], "U2");
    assert_contains(running.inbox().await, &format!("Request from {MEMBER2}"));
    running.finish("Mended. <!channel> @here [see](https://example.org/x)").await;
    let reply = slack.post("Mended.").await;
    let piece = &reply["blocks"][0]["elements"][0]["elements"][0];
    assert_eq!(
        [&piece["type"], &piece["text"]],
        ["text", "Mended. <!channel> @here see (https://example.org/x)"]
    );
    assert_eq!((&reply["text"], &reply["unfurls"]), (&json!("The agent has replied"), &json!(false)));
    assert!(!slack.post("Done").await.to_string().contains("Cancel"));

    // The steering was never read, so it has become a turn of its own.
    running.sandbox.answer(json!([]), "Documented.").await;
    slack.post("Documented.").await;
    eventually_equal("2", async || slack.posts("The turn has ended").len().to_string()).await;
    let member = world.caller(MEMBER1).await;
    member.say(&member.room_of(running.sandbox.session).await, "@claude between us").await;
    running.sandbox.answer(json!([]), "Only for the room.").await;
    slack.mention("U1", Some(&first), "one more").await;
    slack.click("U2", &slack.post("Starting").await, "Cancel", &[]).await;
    slack.post("The turn did not succeed").await;
    assert_eq!(slack.posts("Only for the room"), [] as [Value; 0]);
    let counts = "SELECT count(DISTINCT session_id), count(*), max(email_of(cancelled_by)) FROM dispatches";
    assert_eq!(world.database.read(counts).await, format!("1 4 {MEMBER2}"));

    let room = member.room_of(running.sandbox.session).await;
    member.delete(&format!("/api/sessions/{}", running.sandbox.session)).await;
    slack.mention("U1", Some(&first), "again").await;
    assert!(text(&Running::start(&world).await.turn["brief"]).starts_with("Request from"));
    let request = member
        .items(&format!("{room}/messages"))
        .await
        .into_iter()
        .find(|said| said["body"] == "Mend `a < b`");
    member.delete(&format!("/api/messages/{}", text(&request.unwrap()["id"]))).await;
    assert_eq!(member.get(&room).await["name"], "A session");
}

#[tokio::test]
async fn background_is_repeated_until_a_turn_succeeds_and_a_waiting_plan_is_revised() {
    let (world, slack) = connected().await;
    let first = slack.say("U2", None, "The login is broken");
    slack.mention("U1", Some(&first), "fix it").await;
    let running = Running::start(&world).await;
    running
        .report(
            "finish",
            json!({"phase": "Failed", "cause": {"reason": "AgentError", "message": "overloaded"}}),
        )
        .await;
    let next = async || {
        slack.mention("U1", Some(&first), "go on").await;
        settled(&world).await;
        running.sandbox.answer(json!([]), "done").await
    };
    assert_contains(&next().await["brief"], "The login is broken");
    let plan = json!({"prompt": "plan it", "plan": true});
    world
        .caller(MEMBER1)
        .await
        .create(&format!("/api/sessions/{}/dispatches", running.sandbox.session), plan)
        .await;
    running.sandbox.answer(json!([]), "Step one.").await;
    let revision = next().await;
    assert!(
        revision["options"]["plan"] == true && !text(&revision["brief"]).contains("broken"),
        "{revision}"
    );
}

#[tokio::test]
async fn what_slack_refuses_is_said_and_loses_no_request_or_reply() {
    let (world, slack) = connected().await;
    let first = slack.say("U2", None, "hello");
    slack.records().mishaps.insert("users.info", Mishap::Refusal("missing_scope"));
    slack.mention("U1", Some(&first), "go").await;
    slack.post("Nothing ran: Slack refused users.info: missing_scope").await;
    slack.records().mishaps.insert("conversations.replies", Mishap::Refusal("not_in_channel"));
    slack.mention("U1", Some(&first), "go").await;
    slack.post("gets none of the thread's earlier messages").await;
    let running = Running::start(&world).await;
    slack.post("Watch in Hangar").await;
    slack.records().mishaps.insert("chat.postMessage", Mishap::Refusal("msg_blocks_too_long"));
    running.finish("Too much.").await;
    slack.post("The agent has replied, but Slack cannot show that").await;
}

#[tokio::test]
async fn a_question_is_answered_with_its_buttons_once_and_by_a_member() {
    let (world, slack) = connected().await;
    slack.mention("U1", None, "go").await;
    let running = Running::start(&world).await;
    running.ask(1).await;
    let single = slack.post("Postgres: As in production").await;
    slack.click("UGUEST", &single, "Postgres", &[]).await;
    assert_eq!(slack.post("not from guests").await["visible_to"], "UGUEST");
    slack.click("U2", &single, "SQLite", &[]).await;
    assert_eq!(slack.post("no longer waiting").await["ts"], single["ts"]);

    running.ask(2).await;
    let double = slack.post("Which tests?").await;
    slack.click("U1", &single, "Postgres", &[]).await;
    slack.post("Nothing ran: the agent is no longer waiting").await;
    slack.click("U1", &double, "Send", &["Postgres"]).await;
    slack.post("“Which tests?” has no answer yet").await;
    slack.click("U1", &double, "Send", &["Postgres", "Unit", "Browser"]).await;
    settled(&world).await;
    let inbox: Value = running.inbox().await.parse().unwrap();
    let quoted =
        |person, answer| format!("Request from {person}:\n<hangar-request>\n{answer}\n</hangar-request>");
    assert_eq!(inbox[0]["answer"]["texts"], json!([quoted(MEMBER2, "SQLite")]));
    assert_eq!(
        inbox[1]["answer"]["texts"],
        json!([quoted(MEMBER1, "Postgres"), quoted(MEMBER1, "Unit, Browser")])
    );
}

#[tokio::test]
async fn a_lost_answer_doubles_no_message_and_a_rate_limit_is_waited_out() {
    let (world, slack) = connected().await;
    slack
        .records()
        .mishaps
        .extend([("chat.postMessage", Mishap::LostAnswer), ("users.info", Mishap::RateLimit(3))]);
    let first = slack.mention("U1", None, "first").await;
    slack.mention("U1", Some(&first), "second").await;
    let running = Running::start(&world).await;
    assert_contains(&running.turn["brief"], "<hangar-request>\\nfirst");
    let asked = Vec::from_iter(
        slack.records().calls.iter().filter(|(method, _)| method == "users.info").map(|(_, at)| *at),
    );
    assert!(asked[1] - asked[0] >= Duration::from_secs(3));

    slack.post("\"Working\"").await;
    slack.post("Starting").await;
    slack.records().mishaps.insert("chat.postMessage", Mishap::LostAnswer);
    running.finish("The only reply.").await;
    slack.post("Done").await;
    assert_eq!((slack.posts("The only reply.").len(), slack.posts("Watch in Hangar").len()), (1, 2));
}

#[tokio::test]
async fn direct_messages_go_only_to_those_who_chose_them_and_quote_nothing() {
    let choice = json!({"turn_ends": true, "questions": true, "mentions": true});
    let without = World::new().await;
    let refusal =
        without.caller(MEMBER1).await.call(Method::PUT, "/api/me/notifications", choice.clone()).await.1;
    assert_eq!(refusal["reason"], "SlackNotConfigured");

    let (world, slack) = connected().await;
    let (member, colleague) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    assert_eq!(member.call(Method::PUT, "/api/me/notifications", choice.clone()).await.0, 200);
    assert_eq!(member.get("/api/me/notifications").await, choice);
    let session = member.create("/api/sessions", json!({"repository": "app"})).await;
    let room = member.room_of(text(&session["id"])).await;
    member.say(&room, "@claude secret, and tell @member2").await;
    let running = Running::start(&world).await;
    running.ask(1).await;
    running.finish("secret").await;
    colleague.say(&room, "@member1 secret").await;
    settled(&world).await;
    let mut sent = Vec::from_iter(
        slack.posts("").iter().map(|post| format!("{}: {}", text(&post["channel"]), text(&post["text"]))),
    );
    sent.sort();
    assert_eq!(
        sent,
        [
            "U1: Your turn on app has a question",
            "U1: Your turn on app is done",
            "U1: member2@example.com mentioned you"
        ]
    );
    assert_eq!((slack.posts("https://hangar.example.com/").len(), slack.posts("secret").len()), (3, 0));

    // The address now leads to a guest.
    slack.records().users.remove("U1");
    colleague.say(&room, "@member1 again").await;
    settled(&world).await;
    assert_eq!(slack.posts("").len(), 3);
    assert_contains(
        world.database.read("SELECT detail FROM audit_log WHERE action = 'slack.failed'").await,
        "not a member's",
    );
}

/// Slack allows three seconds for the answer, so the server must wait neither for Slack's API nor for the gateway.
#[tokio::test]
async fn an_event_is_acknowledged_and_kept_before_any_work_on_it() {
    let (mut world, slack) = connected().await;
    world.gateway.kill();
    slack.mention("U1", None, "go").await;
    assert_eq!(slack.records().calls.len(), 0);

    world.gateway = gateway_for(&world, &slack).await;
    assert_contains(text(&Running::start(&world).await.turn["brief"]), "<hangar-request>\ngo\n");
}
