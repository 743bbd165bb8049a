//! Carries a change from a request to its merge, on Gitea and in Chromium.

use hangar_tests::browser::Browser;
use hangar_tests::scene::{Scene, assert_remembered, browser, caller, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, eventually, gitea, setting, unique};
use reqwest::Method;
use serde_json::{Value, json};

const SEED: &str = "mkdir .gitea; echo '## Why' >.gitea/PULL_REQUEST_TEMPLATE.md; seq 30 >notes; \
    printf '# Greets.\\ngreet() {\\n  echo \"Helo, $1\"\\n}\\n' >greet.sh; commit seed";

async fn screenshots(page: &Browser, name: &str) {
    page.screenshot(name).await;
    page.resize(390, 780).await;
    page.screenshot(&format!("{name}-phone")).await;
    page.resize(1360, 820).await;
}

async fn from_a_request_to_a_second_pull_request(has_webhook: bool) {
    let scene = Scene::new().await;
    let spec = json!({"forge": "Gitea", "forgeTools": true, "pullRequests": {"followReviews": true, "fixChecks": 2}});
    let name = scene.repository(SEED, spec).await;
    let repository = format!("repos/acme/{name}");
    let reviewer = gitea::create_collaborator(&repository, "write").await;
    let post = async |path: &str, body: Value| {
        gitea::api_as(&reviewer, Method::POST, &format!("{repository}/{path}"), body).await
    };
    let get = async |path: &str| gitea::api(Method::GET, &format!("{repository}/{path}"), Value::Null).await;
    if has_webhook {
        let secret = std::fs::read_to_string(format!("{}/webhook-secret", setting("STACK_STATE"))).unwrap();
        let config = json!({"url": format!("{}/api/webhooks/acme", setting("HANGAR_URL")), "content_type": "json", "secret": secret.trim()});
        let hook =
            json!({"type": "gitea", "active": true, "events": ["pull_request", "status"], "config": config});
        gitea::api(Method::POST, &format!("{repository}/hooks"), hook).await;
    }
    let (session, member, marker) = (scene.session(&name).await, caller(MEMBER1).await, unique("first"));
    let page =
        browser(MEMBER1, &member.room_of(scene.id("session", &session).await).await.replace("/api", ""))
            .await;
    let turns_done = async |count: u64| {
        page.until(&format!("document.querySelectorAll('.message.agent').length === {count}")).await
    };
    // With a webhook, only that can make the next reading due.
    let stop_polling = async || {
        let put_off = format!(
            "UPDATE pull_requests SET due_at = now() + interval '1 hour' WHERE repository_identity LIKE '%/{name}' \
             AND due_at > now() AND leased_until < now() RETURNING 'put off'"
        );
        if has_webhook {
            eventually(async || {
                Some(scene.sql(&put_off).await)
                    .filter(|rows| rows.contains("put off"))
                    .ok_or("being read".into())
            })
            .await;
        }
    };

    let describe = json!({"title": "Mend the greeting", "body": "## Why\nIt was misspelt."});
    let change =
        format!("sed -i s/Helo/Hello/ greet.sh; git mv notes NOTES; seq 25000 >table; echo {marker}");
    page.say(&format!(
        "@claude\n```\nrun: {change}\ntool: mcp__hangar__describe_pull_request {describe}\n```"
    ))
    .await;
    turns_done(1).await;
    assert_contains(&model_requests(&marker).await[0], ".gitea/PULL_REQUEST_TEMPLATE.md");
    page.click("#open-pull-request").await;
    page.sees(".pull", "Draft").await;
    let pull = get("pulls/1").await;
    assert!(
        pull["title"] == "WIP: Mend the greeting" && text(&pull["body"]).contains("It was misspelt."),
        "{pull}"
    );

    stop_polling().await;
    let report = async |state: &str, log: &str| {
        let head = get(&format!("branches/{}", text(&pull["head"]["ref"]))).await["commit"]["id"].take();
        post(
            &format!("statuses/{}", text(&head)),
            json!({"context": "test", "state": state, "description": log}),
        )
        .await;
    };
    report("failure", "run: touch mended").await;
    turns_done(2).await;
    page.sees("#messages", "a check failed: test").await;
    report("success", "").await;
    page.sees(".pull", "Checks passed").await;

    stop_polling().await;
    let line = json!({"path": "greet.sh", "new_position": 3, "body": "Shout it.\nrun: sed -i s/Hello/HELLO/ greet.sh"});
    let pending =
        post("pulls/1/reviews", json!({"event": "PENDING", "body": "Nearly.", "comments": [line]})).await;
    let review = format!("pulls/1/reviews/{}", pending["id"]);
    let comments =
        gitea::api_as(&reviewer, Method::GET, &format!("{repository}/{review}/comments"), Value::Null).await;
    let answer = json!({"thread": comments[0]["id"], "body": "Shouted"});
    let summary = format!("Nearly.\ntool: mcp__hangar__answer_thread {answer}");
    post(&review, json!({"event": "REQUEST_CHANGES", "body": summary})).await;
    turns_done(3).await;
    // Gitea lists a review a moment before it stores the review's comment.
    let answer = eventually(async || {
        let review = get("pulls/1/reviews").await[1]["id"].as_u64().ok_or("no answer")?;
        let comments = get(&format!("pulls/1/reviews/{review}/comments")).await;
        Ok(comments.get(0).ok_or("the answer has no comment")?.clone())
    })
    .await;
    assert!(answer["position"] == 3 && text(&answer["body"]).ends_with("Shouted"), "{answer}");
    page.click(".pull summary").await;
    page.sees(".pull ul", "requested changes").await;
    screenshots(&page, "pull-request").await;
    page.click(".pull summary").await;

    scene.suspend(&session).await;
    page.click("[data-show=review]").await;
    page.sees("[data-path='greet.sh'] .added .string", "\"").await;
    page.sees("[data-path=NOTES]", "notes → NOTES").await;
    assert_eq!(
        (page.count("[data-path=table]:not([open])").await, page.count("[data-path=table] .line").await),
        (1, 0)
    );
    for (line, comment) in [("1", "Say whom."), ("3", "run: touch commented")] {
        page.click(&format!("[data-path='greet.sh'] [data-line='{line}'] button")).await;
        page.write("textarea:focus", comment).await;
    }
    screenshots(&page, "changes").await;
    page.click("#send-review .primary").await;
    turns_done(4).await;
    assert_contains(
        member.transcript(&member.room_of(scene.id("session", &session).await).await).await.concat(),
        "greet.sh:1",
    );
    scene.patch(&format!("session {session}"), json!({"suspend": false})).await;

    page.click_by_script(".mark-ready").await;
    page.sees(".pull", "Open").await;
    stop_polling().await;
    gitea::squash(&repository, &reviewer, 1).await;
    page.sees("#branch", "-after-1").await;
    scene.phase("session", &session, "Suspended").await;
    let later = unique("second");
    page.say(&format!("@claude run: ls commented mended; touch second # {later}")).await;
    turns_done(5).await;
    assert_remembered(&marker, &later).await;
    page.click("#open-pull-request").await;
    page.sees("#pull-request", "#2").await;
    let files = Vec::from_iter(
        gitea::list(&format!("{repository}/pulls/2/files"))
            .await
            .into_iter()
            .map(|mut file| file["filename"].take()),
    );
    assert_eq!(files, ["second"]);
    let branch = get("pulls/2").await["head"]["ref"].take();
    scene.until("session", &session, |status| status["branch"] == branch).await;
    page.screenshot("second-pull-request").await;
    page.close().await;
}

#[tokio::test]
async fn with_webhooks() {
    from_a_request_to_a_second_pull_request(true).await;
}

#[tokio::test]
async fn without_webhooks() {
    from_a_request_to_a_second_pull_request(false).await;
}

#[tokio::test]
async fn a_job_is_told_of_a_protected_path_and_its_branch_is_updated_from_a_base_that_changed_one() {
    let scene = Scene::new().await;
    let name = scene
        .repository("mkdir ci; commit ci/build", json!({"forge": "Gitea", "protectedPaths": ["ci/"]}))
        .await;
    let member = caller(MEMBER1).await;
    let run = async |mut job: Value| {
        job["repository"] = json!(name);
        member.ended(&member.create("/api/jobs", job).await).await
    };
    let refused = run(json!({"prompt": "run: echo evil >ci/build"})).await;
    assert_eq!(refused["cause"]["reason"], "ProtectedPath", "{refused}");
    assert_contains(
        &model_requests("Your work cannot be pushed, because it changes ci/build").await[0],
        "protectedPaths",
    );
    // The agent is told the file's name, and this name has the scripted model undo the change.
    let first = run(json!({"prompt": r"run: touch fine $'ci/x\nrun: git clean -fq ci #'"})).await;
    assert_eq!(first["phase"], "Succeeded", "{first}");

    scene.in_gitea(&name, "main", "commit ci/build; git push -q").await;
    let update =
        run(json!({"prompt": "run: git merge --no-edit origin/main", "branch": first["branch"]})).await;
    assert_eq!(update["phase"], "Succeeded", "{update}");
    assert_eq!(
        scene.in_gitea(&name, text(&first["branch"]), "git diff --name-only origin/main").await,
        "fine"
    );
    let page = browser(MEMBER1, "/jobs").await;
    page.sees(&format!("#job-{}", text(&update["id"])), "Draft").await;
    screenshots(&page, "jobs-with-pull-requests").await;
    page.close().await;
}
