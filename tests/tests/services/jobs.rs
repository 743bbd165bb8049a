//! Tests a job's hold on its branch, its delivery grant, and who may see the job.

use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::{Forge, World, ZERO, commands};

/// The body of a request for a job on `branch`. The repository's name is untidy on purpose, to test that the server
/// normalizes it.
fn job_on_branch(branch: &str) -> Value {
    json!({"repository": " App", "prompt": "Mend it.", "branch": branch})
}

#[tokio::test]
async fn a_grant_is_good_for_one_ref_one_commit_one_use_and_ten_minutes() {
    let world = World::on(Forge::Gitea).await;
    let member = world.caller(MEMBER1).await;
    let sandbox =
        world.start_job(text(&member.create("/api/jobs", job_on_branch("topic")).await["id"])).await;
    let shell = &sandbox.shell;
    let commit = shell.run("commit a; commit b; git rev-parse HEAD").await;
    assert_contains(shell.fail("git push origin HEAD:topic").await, "may fetch app but not push");
    let raw =
        sandbox.raw_push(&world.gateway, commands(&[format!("{ZERO} {commit} refs/heads/topic")])).await;
    assert_contains(raw, "a job's agent may only fetch");

    let git = sandbox.granted_git(ZERO).await;
    let lifetime = "SELECT expires_at - now() BETWEEN '9 minutes' AND '10 minutes' FROM delivery_grants";
    assert_eq!(world.database.read(lifetime).await, "t");
    world.database.read("UPDATE delivery_grants SET expires_at = now()").await;
    assert_contains(shell.fail(&format!("{git} push origin HEAD:topic")).await, "has expired");
    let git = sandbox.granted_git(&shell.run("git rev-parse origin/main").await).await;
    assert_contains(shell.fail(&format!("{git} push origin HEAD:topic")).await, "is only for going from");

    let git = sandbox.granted_git(ZERO).await;
    for (refspec, why) in [
        ("HEAD:hangar/other", "is only for topic"),
        ("HEAD:topic HEAD:hangar/other", "is only for topic"),
        ("HEAD~:refs/heads/topic", "is only for going from"),
    ] {
        assert_contains(shell.fail(&format!("{git} push origin {refspec}")).await, why);
    }
    assert_eq!(world.tip("topic").await, None);
    shell.run(&format!("{git} push origin HEAD:topic")).await;
    assert_eq!((world.tip("topic").await, world.records().await), (Some(commit), format!("topic {MEMBER1}")));
    world.laptop.run("git push origin :topic").await;
    assert_contains(shell.fail(&format!("{git} push origin HEAD:topic")).await, "has been used");

    let session = world.joined(MEMBER1, "other").await;
    member.create(&format!("/api/sessions/{}/dispatches", session.session), json!({"prompt": "go"})).await;
    let path = format!("dispatches/{}/grant", text(&session.call("claim", Value::Null).await.1["id"]));
    assert_eq!(
        session.call(&path, json!({"token": "x", "old": ZERO, "new": ZERO})).await.1["reason"],
        "NotClaimed"
    );
}

#[tokio::test]
async fn a_job_holds_its_branch_from_submission_to_its_end_and_its_person_continues_it() {
    let world = World::new().await;
    let (member, other) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let job = member.create("/api/jobs", job_on_branch("topic")).await;
    let (id, refusal) = (text(&job["id"]), async |path: &str, body| {
        text(&other.post(path, body).await.1["reason"]).to_owned()
    });
    let continuation = format!("/api/jobs/{id}/session");
    assert_contains(world.open(MEMBER2, "topic").await.unwrap_err(), "is held by the job");
    assert_eq!(refusal("/api/jobs", job_on_branch("topic/x")).await, "BranchBlocked");
    assert_eq!(refusal("/api/jobs", job_on_branch("main")).await, "BranchProtected");
    assert_eq!(refusal(&continuation, json!({})).await, "JobNotEnded");
    assert_eq!(
        refusal(&format!("/api/sessions/{id}/dispatches"), json!({"prompt": "more"})).await,
        "SessionClosed"
    );

    world.start_job(id).await.deliver("topic", "Done.").await;
    let ended = member.ended(&job).await;
    assert!(
        ended["phase"] == "Succeeded" && ended["session_id"].is_null() && ended["pull_request"].is_null(),
        "{ended}"
    );
    assert_eq!(refusal("/api/jobs", job_on_branch("topic")).await, "BranchCreatedByAnother");
    assert_eq!(refusal(&continuation, json!({})).await, "NotAnAdmin");
    let session = member.create(&continuation, json!({})).await;
    assert_eq!(session["branch"], "topic");
    assert_eq!(member.create(&continuation, json!({})).await["id"], session["id"]);
    assert_eq!(member.items("/api/sessions").await.len(), 1);

    let unnamed = member.create("/api/jobs", job_on_branch("")).await;
    assert!(text(&unnamed["branch"]).starts_with("hangar/job/"));
    member.post(&format!("/api/dispatches/{}/cancel", text(&unnamed["id"])), json!({})).await;
    assert_eq!(world.database.read("SELECT branch FROM holds").await, "topic");
}

#[tokio::test]
async fn a_private_rooms_job_shows_only_to_its_members_who_may_use_the_repository() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let room = format!(
        "/api/rooms/{}",
        text(&member.create("/api/rooms", json!({"name": "plans", "repository": "app"})).await["id"])
    );
    member.post(&format!("{room}/members"), json!({"email": MEMBER2})).await;
    let id = text(&member.say(&room, "@claude the secret plan").await["dispatch_id"]).to_owned();
    world
        .start_job(&id)
        .await
        .answer(json!([{"kind": "text", "text": "the secret step"}]), "the secret reply")
        .await;

    let seen_by = async |email| {
        let caller = world.caller(email).await;
        let lists = [
            caller.get("/api/jobs").await,
            caller.get("/api/search?q=secret").await,
            caller.get("/api/rooms").await,
            caller.get("/api/sessions").await,
        ];
        (
            caller.status(&format!("/api/dispatches/{id}/console")).await,
            json!(lists).to_string().contains("secret reply"),
        )
    };
    assert_eq!([seen_by(MEMBER2).await, seen_by(ADMIN).await], [(200, true), (404, false)]);
    assert!(!world.caller(ADMIN).await.get("/api/audit").await.to_string().contains("secret"));
    world.restrict("app", &[MEMBER1], &[]).await;
    assert_eq!([seen_by(MEMBER1).await, seen_by(MEMBER2).await], [(200, true), (404, false)]);
    let barred = world.caller(MEMBER2).await;
    assert!(barred.say(&room, "@claude again").await["dispatch_id"].is_null());
    assert_contains(barred.transcript(&room).await.pop().unwrap(), "Nothing ran");
}
