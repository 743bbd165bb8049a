//! Tests when a follow-up may not start, and on whose rights it runs.

use hangar_domain::agent::AgentKind;
use hangar_tests::{ADMIN, MEMBER2, assert_contains};

use super::*;
use crate::github::{deliver_job, send_webhook, submit_and_deliver_job};

impl Project {
    /// Has the writer mention the agent, and returns why no follow-up started.
    async fn refusal(&self) -> Value {
        self.host.comment("writer", "@claude go").await;
        assert_eq!(self.waiting().await, "");
        self.audited("follow_up.refused").await.remove(0)["detail"]["reason"].take()
    }
}

async fn switch(caller: &Caller, path: &str, method: Method) -> Value {
    let (_, mut answer) = caller.call(method, &format!("{path}/follow-ups"), Value::Null).await;
    answer.get("reason").cloned().unwrap_or(answer["follow_ups"].take())
}

#[tokio::test]
async fn a_further_mention_counts_once_it_is_listed_and_cannot_change_the_sessions_agent() {
    let project = Project::on(Forge::GitHub).await;
    let session = project.session_with_pull_request().await.session;
    project.host.comment("writer", "@agent first").await;
    assert_eq!(project.waiting().await, "");
    project.change_settings(|row| row.mentions = hangar_domain::agent::Mention::ALL.into()).await;
    project.host.comment("writer", "@codex second").await;
    assert_eq!(project.waiting().await, "");
    assert_contains(project.said(session).await, "this session's agent is Claude Code");
    project.host.comment("writer", "@agent third").await;
    assert_contains(project.waiting().await, "third");
}

#[tokio::test]
async fn the_repository_and_each_person_can_keep_follow_ups_off() {
    let project = Project::on(Forge::GitHub).await;
    let (session, colleague) =
        (project.session_with_pull_request().await.session, project.world.caller(MEMBER2).await);
    project.change_settings(|row| (row.follow_reviews, row.fix_checks) = (false, 0)).await;
    project.host.comment("writer", "@claude first").await;
    project.host.check(&project.world.tip("topic").await.unwrap(), "test", false, "").await;
    assert_eq!(project.waiting().await, "");
    for field in ["pullRequests.followReviews", "pullRequests.fixChecks"] {
        assert_contains(project.said(session).await, field);
    }

    project.change_settings(|_| ()).await;
    project.host.comment("writer", "@claude second").await;
    let (brief, path) = (project.waiting().await, project.path(session).await);
    assert!(brief.contains("second") && !brief.contains("first"), "{brief}");
    assert_eq!(switch(&colleague, &path, Method::DELETE).await, "off");
    project.host.comment("writer", "@claude third").await;
    assert_eq!(project.waiting().await, "");
    assert_eq!(switch(&colleague, &path, Method::PUT).await, "NotAnAdmin");
    assert_eq!(switch(&project.member, &path, Method::PUT).await, "on");
    project.host.comment("writer", "@claude fourth").await;
    assert_contains(project.waiting().await, "fourth");
}

#[tokio::test]
async fn none_starts_without_its_persons_access_after_a_restricted_read_or_in_a_closed_session() {
    let project = Project::on(Forge::GitHub).await;
    let (sandbox, world) = (project.session_with_pull_request().await, &project.world);
    world.restrict("app", &[MEMBER2], &[]).await;
    assert_eq!(project.refusal().await, "NoAccess");
    assert!(!project.host.hangars_posts().await.concat().contains(MEMBER1));
    project.change_settings(|_| ()).await;

    world.restrict("library", &[MEMBER1], &[]).await;
    let fetch = format!("git ls-remote {}", world.gateway.git("library"));
    sandbox.shell.run(&fetch).await;
    assert_eq!(project.refusal().await, "RestrictedRead");
    world.database.read("UPDATE sessions SET reads = reads[:1]").await;
    project.host.comment("writer", "@claude read the library").await;
    assert_contains(project.waiting().await, "read the library");
    assert_contains(sandbox.shell.fail(&fetch).await, "sets access");

    project.member.delete(&format!("/api/sessions/{}", sandbox.session)).await;
    assert_eq!(project.refusal().await, "SessionClosed");
}

#[tokio::test]
async fn a_jobs_follow_up_is_a_job_of_its_person_on_its_branch() {
    let project = Project::on(Forge::GitHub).await;
    let Project { world, member, host, .. } = &project;
    let first = member.ended(&submit_and_deliver_job(world, member).await).await;
    host.request_changes("writer", "", &[("work", "Rename it.")]).await;
    assert_contains(project.waiting().await, "this pull request said: Mend the login");
    let second = member.items("/api/jobs").await.remove(0);
    assert_eq!(
        json!([second["branch"], second["person"], second["asked_by"]]),
        json!([first["branch"], MEMBER1, "writer on the forge"])
    );
    deliver_job(world, &second).await;
    assert_eq!(member.ended(&second).await["pull_request_status"]["number"], 100);
    project.settle().await;
    assert!(host.hangars_posts().await.contains(&"work: Mended it.".into()));
    assert_eq!((project.github().list("pulls").len(), &*host.pull().await.title), (1, "Mend the login"));

    let update = format!("/api/pull-requests/{}/update-branch", text(&first["pull_request_status"]["id"]));
    assert_eq!(
        world.caller(MEMBER2).await.post(&update, Value::Null).await.1["reason"],
        "BranchCreatedByAnother"
    );
    world.caller(ADMIN).await.delete(&format!("/api/roster/{MEMBER1}")).await;
    assert_eq!(project.refusal().await, "NotOnRoster");
}

#[tokio::test]
async fn a_jobs_follow_up_keeps_its_agent_for_as_long_as_the_class_allows_that_one() {
    let project = Project::on(Forge::GitHub).await;
    let Project { world, member, host, .. } = &project;
    member.ended(&submit_and_deliver_job(world, member).await).await;
    // The simulated companion can run only the usual agent, so the job becomes Codex's afterwards.
    world.database.read("UPDATE sessions SET agent = 'Codex'").await;
    for (allowed, expected) in [(AgentKind::ALL, "Codex"), (&[AgentKind::ClaudeCode], "ClaudeCode")] {
        world.operator.put_agents("app", allowed).await.unwrap();
        host.request_changes("writer", "", &[("work", "Rename it.")]).await;
        project.settle().await;
        let follow_up = member.items("/api/jobs").await.remove(0);
        assert_eq!([&follow_up["phase"], &follow_up["agent"]], ["Queued", expected]);
        member.post(&format!("/api/dispatches/{}/cancel", text(&follow_up["id"])), json!({})).await;
    }
}

#[tokio::test]
async fn a_private_rooms_job_waits_for_its_persons_consent_and_keeps_its_words() {
    let project = Project::on(Forge::GitHub).await;
    let Project { world, member, host, .. } = &project;
    let room = member.create("/api/rooms", json!({"name": "quiet", "repository": "app"})).await;
    let room = format!("/api/rooms/{}", text(&room["id"]));
    member.post(&format!("{room}/members"), json!({"email": MEMBER2})).await;
    let id = member.say(&room, "@claude our secret plan").await["dispatch_id"].take();
    let (job, sandbox) =
        (member.get(&format!("/api/dispatches/{}", text(&id))).await, world.start_job(text(&id)).await);
    let described = project
        .use_tool(&sandbox, "describe_pull_request", json!({"title": "secret", "body": "secret"}))
        .await;
    assert_contains(described.unwrap_err(), "private room");
    sandbox.deliver(text(&job["branch"]), "Our secret is done.").await;
    let path = format!("/api/pull-requests/{}", text(&member.ended(&job).await["pull_request_status"]["id"]));

    host.comment("writer", "@claude go").await;
    assert_eq!(project.waiting().await, "");
    assert_eq!(switch(&world.caller(ADMIN).await, &path, Method::PUT).await, "NotFound");
    assert_eq!(switch(&world.caller(MEMBER2).await, &path, Method::PUT).await, "NeedsConsent");
    assert_eq!(switch(member, &path, Method::PUT).await, "on");
    let brief = project.waiting().await;
    assert!(brief.contains("@claude go") && !brief.contains("secret"), "{brief}");
    let next = member.items("/api/jobs").await.remove(0);
    assert_eq!(next["room_id"], job["room_id"]);
    deliver_job(world, &next).await;
    member.ended(&next).await;
    project.settle().await;
    assert!(!format!("{:?}", (host.pull().await, host.hangars_posts().await)).contains("secret"));
}

#[tokio::test]
async fn on_someones_own_machine_only_its_owner_allows_follow_ups() {
    let project = Project::on(Forge::GitHub).await;
    let (owner, member) = (project.world.caller(MEMBER2).await, &project.member);
    project.world.laptop.run("git push -q origin main:topic").await;
    owner.create("/api/companions", json!({"name": "laptop", "allowed": [MEMBER1]})).await;
    let session = member
        .create("/api/sessions", json!({"repository": "app", "companion": "laptop", "branch": "topic"}))
        .await;
    let session = SessionId(text(&session["id"]).parse().unwrap());
    project
        .world
        .database
        .read("SELECT note_tip(identity, 'topic', 'pushed', now()) FROM repositories")
        .await;
    assert_eq!(member.post(&format!("/api/sessions/{session}/pull-request"), Value::Null).await.0, 200);
    project.host.comment("writer", "@claude go").await;
    assert_eq!(project.waiting().await, "");
    assert_eq!(switch(member, &project.path(session).await, Method::PUT).await, "NeedsConsent");
    assert_eq!(switch(&owner, &project.path(session).await, Method::PUT).await, "on");
    assert_contains(project.waiting().await, "@claude go");

    member.delete(&format!("/api/sessions/{session}")).await;
    owner.create("/api/companions", json!({"name": "desktop", "allowed": [MEMBER1]})).await;
    let next = json!({"repository": "app", "companion": "desktop", "branch": "topic"});
    assert_eq!(
        member.create("/api/sessions", next).await["pull_request_status"]["follow_ups"],
        "needs_consent"
    );
}

#[tokio::test]
async fn the_update_of_an_issues_job_has_no_person_names_who_asked_and_keeps_its_restrictions() {
    let project = Project::on(Forge::GitHub).await;
    let Project { world, member, .. } = &project;
    project.change_settings(|row| row.issue_label = Some("hangar".into())).await;
    let issue = json!({"number": 5, "title": "Login fails", "body": "@claude mend it"});
    send_webhook(world, "issues", "writer", json!({"action": "opened", "issue": issue})).await;
    let first = member.items("/api/jobs").await.remove(0);
    deliver_job(world, &first).await;
    let pull = member.ended(&first).await["pull_request_status"]["id"].take();
    world.database.read("UPDATE sessions SET reads = reads || 'library'::text").await;
    let update =
        member.create(&format!("/api/pull-requests/{}/update-branch", text(&pull)), Value::Null).await;
    assert_eq!(
        json!([update["branch"], update["person"], update["asked_by"]]),
        json!([first["branch"], null, MEMBER1])
    );
    assert_eq!(world.database.read("SELECT count(*) FROM sessions WHERE 'library' = ANY (reads)").await, "2");
}

#[tokio::test]
async fn slow_on_gitea_a_second_review_takes_nothing_back_and_an_approval_does() {
    let project = Project::on(Forge::Gitea).await;
    let Project { host: host @ Host::Gitea(repository), writer, .. } = &project else { unreachable!() };
    let sandbox = project.session_with_pull_request().await;
    host.request_changes(writer, "First.", &[]).await;
    host.request_changes(writer, "Second.", &[]).await;
    assert_contains(project.waiting().await, "First.");
    gitea::api_as(
        writer,
        Method::POST,
        &format!("{repository}/pulls/1/reviews"),
        json!({"event": "APPROVED"}),
    )
    .await;
    project.settle().await;
    work(&sandbox, "commit a", "Done.").await;
    assert_eq!(project.waiting().await, "");
}

#[tokio::test]
async fn a_review_whose_authors_rights_cannot_be_read_is_refused_and_holds_nothing_up() {
    let project = Project::on(Forge::GitHub).await;
    let session = project.session_with_pull_request().await.session;
    project.github().records().unreadable.push("permission");
    assert_eq!(project.refusal().await, "NoWriteAccess");
    assert_contains(
        project.said(session).await,
        "the credential may not ask whether writer has write access",
    );
    project.host.check(&project.world.tip("topic").await.unwrap(), "test", false, "broken").await;
    assert_contains(project.waiting().await, "broken");
}
