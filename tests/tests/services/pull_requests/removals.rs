//! Tests that text which is removed from a room also leaves the pull request's description.

use super::*;

#[tokio::test]
async fn a_removed_request_and_a_removed_reply_leave_the_description() {
    let project = Project::on(Forge::GitHub).await;
    let sandbox = project.session().await;
    project.ask(&sandbox, "Sign in with hunter2").await;
    work(&sandbox, "commit c", "The key is swordfish.").await;
    project.open(&sandbox, Value::Null).await;
    let admin = project.world.caller(hangar_tests::ADMIN).await;
    let messages = admin.items(&format!("{}/messages", admin.room_of(sandbox.session).await)).await;

    for secret in ["swordfish", "hunter2"] {
        hangar_tests::assert_contains(project.host.pull().await.body, secret);
        let message = messages.iter().find(|message| text(&message["body"]).contains(secret)).unwrap();
        assert_eq!(admin.delete(&format!("/api/messages/{}", text(&message["id"]))).await.0, 200);
        project.settle().await;
        let body = project.host.pull().await.body;
        assert!(!body.contains(secret) && body.contains("Added them."), "{body}");
    }
}
