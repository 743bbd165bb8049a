//! Tests Slack with the installed chart and the real agent, against the double.

use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::slack::{CHANNEL, Slack};
use hangar_tests::{MEMBER2, assert_contains, eventually, setting};
use serde_json::json;

use crate::agent::QUESTION;

#[tokio::test]
async fn a_mention_in_slack_leads_through_a_question_to_a_pull_request() {
    let scene = Scene::new().await;
    let mut slack = Slack::start("10.250.0.1:8090").await;
    slack.request_url = format!("{}/api/slack", setting("HANGAR_URL"));
    for (service, key) in [("server", "signingSecret"), ("gateway", "token")] {
        let mounted = format!(
            "kubectl -n hangar get deployment hangar-{service} -o jsonpath='{{..sources[?(@.secret.name==\"slack\")]..key}}'"
        );
        assert_eq!(scene.shell.run(&mounted).await, key);
    }
    let repository = scene
        .repository("true", json!({"forge": "Gitea", "slack": {"channels": [CHANNEL.to_lowercase()]}}))
        .await;
    let page = browser(MEMBER2, "/notifications").await;
    page.click("[name=questions]").await;
    page.sees_briefly("#toast", "Saved", page.click("main .primary")).await;

    let first = slack.mention("U2", None, &format!("repo:{repository} {QUESTION}")).await;
    slack.click("U1", &slack.post("As in production").await, "SQLite", &[]).await;
    assert_contains(slack.post("The agent has replied").await, "SQLite");
    assert_eq!(slack.post(&format!("Your turn on {repository} has a question")).await["channel"], "U2");
    page.click("[name=questions]").await;
    page.click("main .primary").await;
    let member = caller(MEMBER2).await;
    eventually(async || {
        (member.get("/api/me/notifications").await["questions"] == false)
            .then_some(())
            .ok_or("it is on".into())
    })
    .await;
    page.close().await;

    slack.mention("U2", Some(&first), "run: echo 'a < b' | tee work").await;
    let reply = slack.post("Open a pull request").await;
    assert_contains(&reply, "a < b");
    slack.click("U2", &reply, "Open a pull request", &[]).await;
    assert_eq!(slack.post(&format!("{repository}/pulls/1")).await["thread_ts"], first["ts"]);
    let sessions = member.items(&format!("/api/sessions?repository={repository}")).await;
    assert_eq!((sessions.len(), &sessions[0]["person"]), (1, &json!(MEMBER2)));
    member.delete(&format!("/api/sessions/{}", sessions[0]["id"].as_str().unwrap())).await;
}
