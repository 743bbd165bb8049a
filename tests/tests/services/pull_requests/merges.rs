//! Tests what a merge does to work that is still going on.

use hangar_domain::ability::Ability;
use hangar_tests::assert_contains;

use super::*;
use crate::github::submit_and_deliver_job;

#[tokio::test]
async fn a_running_turn_ends_on_the_old_branch_and_the_next_sandbox_brings_its_work_over() {
    let project = Project::on(Forge::GitHub).await;
    let (sandbox, world) = (project.session_with_pull_request().await, &project.world);
    let merged = world.tip("topic").await.unwrap();
    project.ask(&sandbox, "Add c").await;
    sandbox.call("claim", Value::Null).await;
    project.ask(&sandbox, "Add d").await;
    project.host.merge("writer").await;
    project.settle().await;
    let path = format!("/api/sessions/{}/pull-request", sandbox.session);
    assert_contains(&project.member.post(&path, Value::Null).await.1["detail"], "would repeat its work");
    work(&sandbox, "commit c", "Added c.").await;
    assert_contains(
        project.said(sandbox.session).await,
        "was not in the merge. That request brings it to the new branch.",
    );
    assert_eq!(project.member.post(&path, Value::Null).await.1["reason"], "NothingPushed");

    let next = world.launch(sandbox.session, &Default::default()).await;
    let join = async || next.call("join", json!({"isolated": true, "abilities": Ability::names()})).await.1;
    let assignment = join().await;
    assert_eq!(
        json!([assignment["merged"]["branch"], assignment["merged"]["commit"]]),
        json!(["topic", merged])
    );
    assert_contains(&next.call("claim", Value::Null).await.1["brief"], "pull request #100 was merged");
    next.shell
        .run(&format!(
            "git clone -q {} .; git checkout -qb {}",
            world.gateway.git("app"),
            assignment["branch"]
        ))
        .await;
    assert_contains(next.shell.fail("commit e; git push origin +HEAD:topic").await, "may push only to");
    work(&next, "commit d", "Added d.").await;
    assert_eq!(join().await["merged"], Value::Null);
    project.open(&next, Value::Null).await;
    let second = project.github().list("pulls").remove(1);
    assert!(second["title"] == "Add d" && !text(&second["body"]).contains("two files"), "{second}");
}

#[tokio::test]
async fn a_merge_cancels_a_follow_up_job_and_a_session_that_continues_the_job_starts_afresh() {
    let project = Project::on(Forge::GitHub).await;
    let Project { world, member, host, .. } = &project;
    let job = member.ended(&submit_and_deliver_job(world, member).await).await;
    host.comment("writer", "@claude go").await;
    assert_contains(project.waiting().await, "@claude go");
    host.merge("writer").await;
    assert_eq!(project.waiting().await, "");
    assert_eq!(member.items("/api/jobs").await[0]["pull_request_status"]["state"], "merged");
    let session = member.create(&format!("/api/jobs/{}/session", text(&job["id"])), json!({})).await;
    assert!(
        text(&session["branch"]).ends_with("-after-100") && session["pull_request"].is_null(),
        "{session}"
    );
}

#[tokio::test]
async fn slow_on_gitea_a_push_between_the_merge_and_the_next_reading_is_not_taken_for_merged() {
    let project = Project::on(Forge::Gitea).await;
    let (sandbox, Host::Gitea(repository)) = (project.session().await, &project.host) else { unreachable!() };
    project.open(&sandbox, json!({"draft": false})).await;
    let (world, pull) = (&project.world, format!("{repository}/pulls/1"));
    let merged = world.tip("topic").await.unwrap();
    gitea::merge_with("hangar", &pull, json!({"Do": "squash"})).await;
    project.ask(&sandbox, "Add c").await;
    let late = work(&sandbox, "commit c", "Added c.").await;
    project.settle().await;
    assert_contains(project.said(sandbox.session).await, "was not in the merge");
    let stored = "SELECT concat_ws(' ', merged->>'commit', merged->>'late_commit') FROM sessions";
    assert_eq!(world.database.read(stored).await, format!("{merged} {late}"));
}

#[tokio::test]
async fn new_work_on_a_merged_branch_of_hangars_starts_afresh_or_is_refused() {
    let project = Project::on(Forge::GitHub).await;
    let Project { world, member, host, .. } = &project;
    let branch = member.ended(&submit_and_deliver_job(world, member).await).await["branch"].take();
    host.merge("writer").await;
    project.settle().await;
    let (_, job) =
        member.post("/api/jobs", json!({"repository": "app", "prompt": "More", "branch": branch})).await;
    assert_eq!(job["reason"], "PullRequestClosed", "{job}");
    let session = member.create("/api/sessions", json!({"repository": "app", "branch": branch})).await;
    assert!(text(&session["branch"]).ends_with("-after-100"), "{session}");
    let kept_work_is_on = "SELECT starting_branch(s) FROM sessions s WHERE NOT job";
    assert_eq!(world.database.read(kept_work_is_on).await, branch);
}
