//! Tests which base branch a session gets, and what happens if it does not exist.

use hangar_domain::outcome::Cause;
use hangar_store::operator::RepositoryRow;
use hangar_tests::MEMBER1;
use hangar_tests::web::text;
use serde_json::json;

use crate::harness::World;

#[tokio::test]
async fn a_continued_branch_keeps_its_base_unless_another_is_named() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    world.laptop.run("git push -q origin main:dev").await;
    let open = async |base: Option<&str>| {
        member
            .create("/api/sessions", json!({"repository": "app", "branch": "topic", "base_branch": base}))
            .await
    };
    let first = open(Some("dev")).await;
    let sandbox =
        world.launch(serde_json::from_value(first["id"].clone()).unwrap(), &Default::default()).await;
    sandbox.call("join", json!({"isolated": true})).await;
    sandbox
        .shell
        .run(&format!("git clone -q {} .; commit a; git push -q origin HEAD:topic", world.gateway.git("app")))
        .await;
    member.delete(&format!("/api/sessions/{}", sandbox.session)).await;
    for (named, expected) in [(Some("typo"), "typo"), (None, "dev")] {
        let session = open(named).await;
        assert_eq!(session["base_branch"], expected);
        member.delete(&format!("/api/sessions/{}", text(&session["id"]))).await;
    }
}

#[tokio::test]
async fn a_missing_default_branch_can_be_corrected_and_a_missing_named_base_closes_the_session() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let mut sessions = Vec::new();
    for (base, phase) in [(None, "Failed"), (Some("typo"), "Closed")] {
        let id =
            member.create("/api/sessions", json!({"repository": "app", "base_branch": base})).await["id"]
                .take();
        let sandbox = world.launch(serde_json::from_value(id).unwrap(), &Default::default()).await;
        assert_eq!(
            sandbox.call("join", json!({"isolated": true})).await.1["base_is_default"],
            base.is_none()
        );
        sandbox.call("fail", json!(Cause::new("CloneFailed", "the repository has no branch typo"))).await;
        let found = member.get(&format!("/api/sessions/{}", sandbox.session)).await;
        assert_eq!([&found["phase"], &found["cause"]["reason"]], [phase, "CloneFailed"]);
        sessions.push(sandbox.session);
    }
    let corrected = RepositoryRow { default_branch: "master".parse().unwrap(), ..world.app.clone() };
    world.operator.put_repository(&corrected).await.unwrap();
    let sandbox = world.launch(sessions[0], &Default::default()).await;
    assert_eq!(sandbox.call("join", json!({"isolated": true})).await.1["base_branch"], "master");
}
