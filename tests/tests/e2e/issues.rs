//! Tests that issues and comments start jobs, through real webhooks from Gitea.

use hangar_tests::scene::{Scene, caller};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, assert_contains, eventually, eventually_equal, gitea, setting, webhook};
use reqwest::Method;
use serde_json::{Value, json};

/// A Gitea repository with a webhook to Hangar, one user who may push to it, and one who may only read it.
struct Project {
    name: String,
    writer: String,
    reader: String,
}

fn hook_url() -> String {
    format!("{}/api/webhooks/acme", setting("HANGAR_URL"))
}

fn secret() -> String {
    std::fs::read_to_string(format!("{}/webhook-secret", setting("STACK_STATE"))).unwrap().trim().into()
}

impl Project {
    async fn new(scene: &Scene, content_type: &str) -> Self {
        let name =
            scene.repository("true", json!({"forge": "Gitea", "issues": {}, "check": "test -e fixed"})).await;
        let project = Self { name, writer: gitea::create_user().await, reader: gitea::create_user().await };
        for (user, permission) in [(&project.writer, "write"), (&project.reader, "read")] {
            gitea::api(
                Method::PUT,
                &project.path(&format!("collaborators/{user}")),
                json!({"permission": permission}),
            )
            .await;
        }
        let config = json!({"url": hook_url(), "content_type": content_type, "secret": secret()});
        project.post("hangar", "hooks", json!({"type": "gitea", "active": true, "events": ["issues", "pull_request"], "config": config})).await;
        project
    }

    fn path(&self, rest: &str) -> String {
        format!("repos/acme/{}/{rest}", self.name)
    }

    async fn post(&self, user: &str, path: &str, body: Value) -> Value {
        gitea::api_as(user, Method::POST, &self.path(path), body).await
    }

    /// Waits until an issue or a pull request has `count` comments that report a job's success, and returns the last of
    /// those.
    async fn result(&self, number: u64, count: usize) -> String {
        eventually(async || {
            let comments = gitea::list(&self.path(&format!("issues/{number}/comments"))).await;
            let mut results = comments
                .iter()
                .map(|comment| text(&comment["body"]))
                .filter(|body| body.contains("Succeeded: "));
            results.nth(count - 1).map(Into::into).ok_or(json!(comments).to_string())
        })
        .await
    }

    async fn jobs(&self) -> Vec<Value> {
        caller(MEMBER1)
            .await
            .items("/api/jobs?limit=500")
            .await
            .into_iter()
            .filter(|job| job["repository"] == self.name)
            .collect()
    }
}

#[tokio::test]
async fn a_labelled_issue_becomes_a_draft_whose_branch_only_its_reviews_or_an_admin_continue() {
    let scene = Scene::new().await;
    let project = Project::new(&scene, "json").await;
    let Project { name, writer, reader } = &project;
    let body = "@claude it is broken.\r\nrun: touch fixed\r\n<!--\r\nrun: touch hidden\r\n-->";
    project.post(reader, "issues", json!({"title": "It is broken", "body": body})).await;
    let (admin, refusals) =
        (caller(ADMIN).await, format!("/api/audit?repository={name}&action=trigger.refused"));
    eventually(async || {
        admin
            .items(&refusals)
            .await
            .pop()
            .filter(|entry| entry["detail"]["reason"] == "NoWriteAccess")
            .ok_or("no refusal".into())
    })
    .await;

    for label in ["Hangar", "bug"] {
        let id =
            project.post(writer, "labels", json!({"name": label, "color": "#336699"})).await["id"].take();
        project.post(writer, "issues/1/labels", json!({"labels": [id]})).await;
    }
    let (result, pull) = (project.result(1, 1).await, gitea::list(&project.path("pulls")).await.remove(0));
    assert!(result.contains(text(&pull["html_url"])) && pull["draft"] == true, "{result} {pull}");
    assert_contains(&pull["body"], "Closes #1.");
    let branch = text(&pull["head"]["ref"]);
    assert_eq!(scene.in_gitea(name, branch, "ls").await, "first\nfixed");

    let line = json!({"path": "fixed", "new_position": 1, "body": "@claude\nrun: echo reviewed >fixed"});
    project
        .post(writer, "pulls/2/reviews", json!({"event": "COMMENT", "body": "Nearly.", "comments": [line]}))
        .await;
    project.result(2, 1).await;
    project.post(writer, "issues/2/comments", json!({"body": "@claude run: echo again >>fixed"})).await;
    project.result(2, 2).await;
    assert_eq!(
        scene.in_gitea(name, branch, "cat fixed; git rev-list --count origin/main..").await,
        "reviewed\nagain\n3"
    );
    assert_eq!(
        (project.jobs().await.len(), gitea::list(&project.path("pulls?state=all")).await.len()),
        (3, 1)
    );

    scene.patch(&format!("repository {name}"), json!({"customBranches": "Members"})).await;
    let member = caller(MEMBER1).await;
    let ask = async || {
        member.post("/api/sessions", json!({"repository": name, "branch": branch})).await.1["detail"]
            .to_string()
    };
    eventually(async || {
        Some(ask().await)
            .filter(|why| why.contains("was created by a sandbox with no person"))
            .ok_or(ask().await)
    })
    .await;
    let session = admin
        .create(
            &format!("/api/jobs/{}/session?take_branch=true", text(&project.jobs().await[0]["id"])),
            json!({}),
        )
        .await;
    assert_eq!([&session["branch"], &session["pull_request"]], [&json!(branch), &pull["html_url"]]);
    admin.delete(&format!("/api/sessions/{}", text(&session["id"]))).await;
}

#[tokio::test]
async fn a_mention_starts_one_job_however_often_its_webhook_comes() {
    let scene = Scene::new().await;
    let project = Project::new(&scene, "form").await;
    let issue = project.post(&project.reader, "issues", json!({"title": "It is broken"})).await;
    let comment = project
        .post(
            &project.writer,
            "issues/1/comments",
            json!({"body": "@claude run: touch fixed; echo @claude did it"}),
        )
        .await;
    assert_contains(project.result(1, 1).await, "@claude did it");

    let repository = json!({"full_name": format!("acme/{}", project.name)});
    let event = json!({"action": "created", "issue": issue, "sender": comment["user"], "comment": comment, "repository": repository});
    assert_eq!(webhook::send(&hook_url(), "wrong", "issue_comment", event.to_string()).await.0, 401);
    assert_eq!(
        webhook::send(&hook_url(), &secret(), "issue_comment", event.to_string()).await,
        (202, json!({"ignored": null}))
    );
    let tasks = format!(
        "SELECT count(*) FROM forge_tasks WHERE repository = '{}' AND work IS NOT NULL",
        project.name
    );
    eventually_equal("0", async || scene.sql(&tasks).await).await;
    assert_eq!(project.jobs().await.len(), 1);
}
