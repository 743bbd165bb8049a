//! Tests how Hangar learns of a pull request's events, and how it spares the forge.

use hangar_tests::{assert_contains, eventually};

use super::*;
use crate::github::send_webhook;

#[tokio::test]
async fn a_webhook_makes_a_reading_due_and_an_event_that_comes_both_ways_counts_once() {
    let project = Project::on(Forge::GitHub).await;
    project.change_settings(|row| row.issue_label = Some("hangar".into())).await;
    let (sandbox, github) = (project.session_with_pull_request().await, project.github());
    let next_reading =
        "SELECT due_at BETWEEN now() + interval '20 s' AND now() + interval '30 s' FROM pull_requests";
    assert_eq!(project.world.database.read(next_reading).await, "t");

    project.host.comment("writer", "@claude rename it").await;
    let comment = github.list("issues/100/comments").remove(0);
    let event =
        json!({"action": "created", "issue": {"number": 100, "pull_request": {}}, "comment": comment});
    assert_eq!(send_webhook(&project.world, "issue_comment", "writer", event.clone()).await, Value::Null);
    let queued = "SELECT count(*) FROM dispatches WHERE follow_up IS NOT NULL";
    eventually_equal("1", async || project.world.database.read(queued).await).await;
    work(&sandbox, "commit a", "Renamed it.").await;
    send_webhook(&project.world, "issue_comment", "writer", event).await;
    assert_eq!(project.waiting().await, "");
    assert!(!project.host.hangars_posts().await.concat().contains("Nothing ran"));

    let status = |sha: Value| send_webhook(&project.world, "status", "ci", json!({"sha": sha}));
    assert_eq!(status(project.status(sandbox.session).await["head"].take()).await, Value::Null);
    assert_eq!(status(json!("1".repeat(40))).await, "no such event starts a job");
}

#[tokio::test]
async fn the_end_of_a_reading_keeps_a_request_for_another_that_came_a_moment_before() {
    let world = World::new().await;
    let pull = world.database.give_pull_request(world.open(MEMBER1, "").await.unwrap().id).await;
    // Each case is rolled back, so that the gateway never reads the pull request.
    let is_due_after = async |due_at: &str| {
        let statements = format!(
            "BEGIN; UPDATE pull_requests SET due_at = {due_at};
             DO $$ BEGIN PERFORM gateway_end_reading('{pull}', 30, NULL); END $$;
             SELECT due_at <= clock_timestamp() FROM pull_requests; ROLLBACK"
        );
        world.database.read(&statements).await
    };
    assert_eq!(is_due_after("clock_timestamp()").await, "t");
    assert_eq!(is_due_after("now() + interval '2 minutes'").await, "f");
}

#[tokio::test]
async fn readings_are_conditional_leave_a_reserve_and_survive_a_missing_permission() {
    let project = Project::on(Forge::GitHub).await;
    let (session, github) = (project.session_with_pull_request().await.session, project.github());
    let reads = async || {
        github.traffic.lock().unwrap().reads.clear();
        project.settle().await;
        Vec::from_iter(github.traffic.lock().unwrap().reads.iter().map(|status| status.as_u16()))
    };
    assert_eq!(reads().await, [304; 6]);

    github.records().unreadable.push("check-runs");
    github.change_pull(100, json!({"mergeable": false}));
    project.settle().await;
    let status = project.status(session).await;
    assert_contains(&status["trouble"], "its checks cannot be read");
    assert_eq!(status["has_conflicts"], true);
    assert_contains(project.said(session).await, "conflicts with its base");
    let update =
        project.member.create(&format!("{}/update-branch", project.path(session).await), Value::Null).await;
    assert_contains(&update["prompt"], "merge `origin/main` into this branch");

    let reset = (jiff::Timestamp::now().as_second() + 600).to_string();
    let spent = [
        ("x-ratelimit-limit", "5000".into()),
        ("x-ratelimit-remaining", "900".into()),
        ("x-ratelimit-reset", reset),
    ];
    github.traffic.lock().unwrap().headers.extend(spent);
    project.settle().await;
    assert_eq!(reads().await, [0; 0]);
    assert_contains(&project.status(session).await["trouble"], "rate limit");
    let ready = project.member.post(&format!("{}/ready", project.path(session).await), Value::Null).await;
    assert!(
        ready.0 == 200 && !project.host.pull().await.is_draft,
        "what a person waits for uses the reserve"
    );
}

#[tokio::test]
async fn a_pull_request_that_hangar_did_not_open_is_followed_from_now_on_and_keeps_its_text() {
    let project = Project::on(Forge::GitHub).await;
    let (sandbox, github) = (project.session().await, project.github());
    let side = |branch: &str| json!({"ref": branch, "label": format!("acme:{branch}"), "repo": {"id": 1}});
    let url = "https://github.example.com/acme/app/pull/100";
    github.add("pulls", json!({"number": 100, "state": "open", "title": "Mine", "body": "By hand", "html_url": url, "head": side("topic"), "base": side("main")}));
    project.host.comment("writer", "@claude this is old").await;
    github.records().unreadable.push("issues/100/comments");
    project.open(&sandbox, json!({})).await;
    assert_contains(&project.status(sandbox.session).await["trouble"], "its comments cannot be read");
    github.records().unreadable.clear();
    project.settle().await;
    project.host.comment("writer", "@claude this is new").await;
    let brief = project.waiting().await;
    assert!(brief.contains("is new") && !brief.contains("is old"), "{brief}");
    work(&sandbox, "commit c", "Done.").await;
    assert_eq!(project.waiting().await, "");
    assert_eq!(project.host.pull().await.body, "By hand");

    github.change_pull(100, json!({"state": "closed"}));
    project.host.comment("writer", "@claude too late").await;
    assert_eq!(project.waiting().await, "");
    assert_contains(project.said(sandbox.session).await, "was closed without being merged");
    project.open(&sandbox, json!({"title": " Second\r\ntry ", "body": "My words", "draft": false})).await;
    let second =
        eventually(async || github.list("pulls").get(1).cloned().ok_or("no second one".into())).await;
    assert!(
        second["title"] == "Second try"
            && second["draft"] == false
            && text(&second["body"]).contains("My words"),
        "{second}"
    );
    let path = format!("/api/sessions/{}/pull-request", sandbox.session);
    assert_eq!(
        project.member.post(&path, json!({"title": "x".repeat(241)})).await.1["reason"],
        "InvalidTitle"
    );
}

#[tokio::test]
async fn a_cancelled_check_has_not_passed_and_a_failed_one_waits_for_its_run_on_the_base() {
    let project = Project::on(Forge::GitHub).await;
    let (session, Project { host, world, .. }) =
        (project.session_with_pull_request().await.session, &project);
    let (head, base) = (world.tip("topic").await.unwrap(), world.tip("main").await.unwrap());
    let report = |commit: &str, name: &str, conclusion: Option<&str>| {
        project
            .github()
            .add(&format!("commits/{commit}/check-runs"), json!({"name": name, "conclusion": conclusion}))
    };
    host.check(&head, "lint", true, "").await;
    report(&head, "deploy", Some("cancelled"));
    project.settle().await;
    assert_eq!(project.status(session).await["checks_state"], "cancelled");

    report(&base, "test", None);
    host.check(&head, "test", false, "broken").await;
    assert_eq!(project.waiting().await, "");
    project.github().records().lists.remove(&format!("commits/{base}/check-runs"));
    host.check(&base, "test", true, "").await;
    assert_contains(project.waiting().await, "broken");
}

#[tokio::test]
async fn a_description_of_work_that_was_not_pushed_is_not_published() {
    let project = Project::on(Forge::GitHub).await;
    let sandbox = project.session_with_pull_request().await;
    project.ask(&sandbox, "Add c").await;
    let (_, turn) = sandbox.call("claim", Value::Null).await;
    project
        .use_tool(&sandbox, "describe_pull_request", json!({"title": "Add three", "body": "Three."}))
        .await
        .unwrap();
    let report = json!({"phase": "Failed", "cause": {"reason": "NotOnBranch", "message": ""},
        "commit": project.world.tip("topic").await});
    assert_eq!(sandbox.call(&format!("dispatches/{}/finish", text(&turn["id"])), report).await.0, 200);
    project.settle().await;
    assert_eq!(project.host.pull().await.title, "Add two files");
}
