//! Tests what is particular to GitLab, and holds its double to a real client.

use hangar_tests::assert_contains;

use super::*;
use crate::harness::SECRET;
use crate::harness::backend::{Backend, TOKEN};
use crate::harness::gitlab::{ROUTES, user};

#[tokio::test]
async fn slow_python_gitlab_works_with_the_double_and_uses_every_route_that_it_has() {
    let (gitlab, site) = GitLab::start(&{
        let backend = Backend::start().await;
        backend.create_repository("app", "sha1").await;
        backend
    })
    .await;
    gitlab.add("issues", json!({"iid": 2, "title": "A crash"}));
    gitlab.add("commits", json!({"id": "abc", "parent_ids": ["def"]}));
    gitlab.records().traces.insert("5".into(), "the log".into());
    let (shell, project) = (hangar_tests::shell::Shell::new(""), format!("--project-id {PROJECT}"));
    let (on_pull, on_issue) = (format!("{project} --mr-iid 1"), format!("{project} --issue-iid 2"));
    let thread = format!("d{:039x}", 1);
    for (command, expected) in [
        ("user list --username writer".into(), "writer"),
        ("user get --id 1".into(), MEMBER1),
        (format!("project get --id {PROJECT}"), "path_with_namespace"),
        (format!("project-member-all get {project} --id 1"), "30"),
        (
            format!(
                "project-merge-request create {project} --source-branch a --target-branch main --title 'Draft: A' --description B"
            ),
            "\"draft\": true",
        ),
        (format!("project-merge-request list {project} --source-branch a"), "\"description\": \"B\""),
        (format!("project-merge-request update {project} --iid 1 --title A"), "\"draft\": false"),
        (format!("project-merge-request get {project} --iid 1"), "opened"),
        (format!("project-merge-request-note create {on_pull} --body one"), "one"),
        (format!("project-merge-request-note create {on_pull} --body two"), "two"),
        (format!("project-merge-request-note create {on_pull} --body three"), "three"),
        (
            format!(
                "project-merge-request-discussion-note create {on_pull} --discussion-id {thread} --body reply"
            ),
            "reply",
        ),
        (format!("project-merge-request-discussion list {on_pull} --get-all"), "three"),
        (format!("project-issue get {project} --iid 2"), "A crash"),
        (format!("project-issue-note create {on_issue} --body noted"), "noted"),
        (format!("project-issue-discussion list {on_issue}"), "noted"),
        (format!("project-issue-resource-label-event list {on_issue}"), "[]"),
        (format!("project-commit get {project} --id abc"), "def"),
        (format!("project-commit-status list {project} --commit-id abc"), "[]"),
        (format!("project-job trace {project} --id 5"), "the log"),
    ] {
        let client = format!("gitlab --server-url {site} --oauth-token {TOKEN} --skip-login --output json");
        assert_contains(shell.run(&format!("{client} {command}")).await, expected);
    }
    assert_eq!(gitlab.records().routes_used, ROUTES.into());
}

async fn send(project: &Project, token: &str, mut event: Value) -> Value {
    (event["project"], event["user"]) = (json!({"path_with_namespace": PROJECT}), user("writer"));
    let request =
        reqwest::Client::new().post(format!("{}/api/webhooks/acme", project.world.server.url(8080)));
    let mut answer: Value =
        request.header("x-gitlab-token", token).json(&event).send().await.unwrap().json().await.unwrap();
    wait_for_forge_tasks(&project.world).await;
    answer.get("reason").cloned().unwrap_or(answer["ignored"].take())
}

#[tokio::test]
async fn a_labelled_issue_becomes_a_merge_request_whose_merged_results_pipeline_is_followed() {
    let project = Project::on(Forge::GitLab).await;
    let Host::GitLab(gitlab) = &project.host else { unreachable!() };
    project.change_settings(|row| row.issue_label = Some("hangar".into())).await;
    gitlab.add(
        "issues/1/resource_label_events",
        json!({"id": 9, "action": "add", "label": {"name": "Hangar"}, "user": user("writer")}),
    );
    let mut labelled = json!({"object_kind": "issue", "changes": {"labels": {"previous": [], "current": [{"title": "Hangar"}]}},
        "object_attributes": {"action": "update", "iid": 1, "title": "It crashes", "description": "Often.", "confidential": true}});
    assert_eq!(send(&project, "wrong", labelled.clone()).await, "BadSignature");
    assert_eq!(send(&project, SECRET, labelled.clone()).await, "it is confidential");
    labelled["object_attributes"]["confidential"] = json!(false);
    assert_eq!(send(&project, SECRET, labelled).await, Value::Null);
    let job = project.member.items("/api/jobs").await.remove(0);
    crate::github::deliver_job(&project.world, &job).await;
    let head = project.member.ended(&job).await["commit"].take();
    project.settle().await;
    assert_contains(json!(gitlab.list("issues/1/discussions")), "Succeeded");
    assert_contains(project.host.pull().await.body, "Closes #1.");
    assert_eq!(
        project.host.hangars_posts().await,
        [""; 0],
        "the issue and the merge request share only a number"
    );

    gitlab.add("commits", json!({"id": "abc", "parent_ids": ["def", head]}));
    gitlab.change(1, &json!({"head_pipeline": {"sha": "abc"}}));
    gitlab.add(
        "repository/commits/abc/statuses",
        json!({"id": 1, "name": "optional", "status": "failed", "allow_failure": true}),
    );
    project.host.check("abc", "test", false, "assertion failed").await;
    let finished =
        json!({"object_kind": "pipeline", "object_attributes": {"sha": "abc"}, "merge_request": {"iid": 1}});
    assert_eq!(send(&project, SECRET, finished).await, Value::Null);
    let brief = project.waiting().await;
    assert!(brief.contains("assertion failed") && !brief.contains("optional"), "{brief}");
    let next = project.member.items("/api/jobs").await.remove(0);
    assert_eq!(json!([next["branch"], next["issue"], next["person"]]), json!([job["branch"], 1, null]));
}
