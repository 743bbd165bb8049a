//! Tests how reviews and other webhooks from GitHub become jobs.

use hangar_tests::web::text;
use hangar_tests::{assert_contains, eventually, eventually_equal, webhook};
use serde_json::{Value, json};

use crate::github::{deliver_job, on_github, send_webhook};
use crate::harness::openapi::published;
use crate::harness::{SECRET, World};

/// Posts a webhook without waiting for the gateway, and returns why it was ignored.
async fn post(world: &World, kind: &str, event: &Value) -> Value {
    let url = format!("{}/api/webhooks/acme", world.server.url(8080));
    let (status, mut receipt) = webhook::send(&url, SECRET, kind, event.to_string()).await;
    assert_eq!(status, 202, "{receipt}");
    receipt["ignored"].take()
}

#[tokio::test]
async fn a_review_is_one_request_with_all_of_its_comments_and_follow_ups_keep_their_order() {
    let (world, github, member) = on_github().await;
    let issue = json!({"number": 5, "title": "Login fails", "body": "@claude mend it"});
    send_webhook(&world, "issues", "writer", json!({"action": "opened", "issue": issue})).await;
    let newest = async |count: usize| {
        let enough = async || Some(member.items("/api/jobs").await).filter(|jobs| jobs.len() == count);
        eventually(async || enough().await.ok_or(format!("no job {count}"))).await.remove(0)
    };
    deliver_job(&world, &newest(1).await).await;
    member.ended(&newest(1).await).await;

    let review = json!({"id": 3, "body": "@claude fix these", "user": {"login": "writer"}});
    github.add("pulls/100/reviews", review.clone());
    for (id, author, body) in [
        (1, "writer", "rename it"),
        (2, "reader", "leak it"),
        (3, "writer", "@claude test it"),
        (4, "writer", "log it"),
    ] {
        let line = json!({"id": id, "body": body, "path": "src/login.rs", "diff_hunk": "+fn x()",
            "user": {"login": author}, "pull_request_review_id": 3});
        github.add("pulls/100/comments", line);
    }
    let (pull, line) = (json!({"number": 100}), github.list("pulls/100/comments").remove(2));
    let commented = json!({"action": "created", "pull_request": pull, "comment": line});
    send_webhook(&world, "pull_request_review_comment", "writer", commented).await;
    let submitted = json!({"action": "submitted", "pull_request": pull, "review": review});
    send_webhook(&world, "pull_request_review", "writer", submitted).await;
    let mut job = newest(2).await;
    for (part, count) in
        [("fix these", 1), ("rename it", 1), ("test it", 1), ("log it", 1), ("leak", 0), ("+fn x()", 3)]
    {
        assert_eq!(text(&job["prompt"]).matches(part).count(), count, "{part} in {job}");
    }

    let tried = "SELECT sum(attempts) FROM forge_tasks WHERE work ? 'trigger'";
    for id in [7, 8] {
        let event = json!({"action": "created", "sender": {"login": "writer"}, "repository": {"full_name": "acme/app"},
            "issue": {"number": 100, "pull_request": {}}, "comment": {"id": id, "body": format!("@claude do {id}")}});
        assert_eq!(post(&world, "issue_comment", &event).await, Value::Null);
        eventually_equal("1", async || world.database.read(tried).await).await;
    }
    // With a backoff of its own, the first follow-up would now be due after the second.
    world.database.read("UPDATE forge_tasks SET attempts = 9, due_at = now() + interval '1 s' WHERE work ? 'trigger' AND attempts = 1").await;
    for (count, prompt) in [(3, "@claude do 7"), (4, "@claude do 8")] {
        deliver_job(&world, &job).await;
        job = newest(count).await;
        assert_eq!(job["prompt"], prompt);
    }
}

#[tokio::test]
async fn slow_githubs_own_example_payloads_are_read_and_only_a_new_mention_or_label_asks() {
    let (mut world, ..) = on_github().await;
    world.gateway.kill();
    let mut kinds_read = std::collections::BTreeSet::new();
    for events in published("webhooks.json").as_array().unwrap() {
        let (kind, examples) = (text(&events["name"]), events["examples"].as_array().unwrap());
        let is_related = kind.starts_with("issue") || kind.starts_with("pull_request");
        for mut event in examples.iter().take(if is_related { usize::MAX } else { 1 }).cloned() {
            for post in ["issue", "comment", "review"] {
                event.get_mut(post).into_iter().for_each(|post| post["body"] = json!("@claude go"));
            }
            event.get_mut("label").into_iter().for_each(|label| label["name"] = json!("hangar"));
            event["repository"] = json!({"full_name": "acme/app"});
            if !post(&world, kind, &event).await.is_null() {
                continue;
            }
            kinds_read.insert(format!("{kind} {}", text(&event["action"])));
            let latest = "SELECT work->'trigger' FROM forge_tasks ORDER BY created_at DESC LIMIT 1";
            let trigger: Value = world.database.read(latest).await.parse().unwrap();
            let subject = event.get("issue").unwrap_or(&event["pull_request"]);
            assert_eq!(
                [&trigger["sender"], &trigger["number"], &trigger["title"]],
                [&event["sender"]["login"], &subject["number"], &subject["title"]]
            );
            assert_eq!(trigger["review"].is_u64(), kind.starts_with("pull_request_review"), "{trigger}");
            if kind == "pull_request_review_comment" {
                assert_contains(&trigger["deed"], text(&event["comment"]["path"]));
            }
        }
    }
    assert_eq!(
        Vec::from_iter(kinds_read).join(", "),
        "issue_comment created, issues labeled, issues opened, pull_request_review submitted, pull_request_review_comment created"
    );
}
