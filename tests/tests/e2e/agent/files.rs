//! Tests the files that the agent is given, and those that it hands back.

use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_tests::scene::{Scene, in_checkout, model_requests};
use hangar_tests::web::text;
use hangar_tests::{assert_contains, unique};
use reqwest::Method;
use serde_json::json;

use super::Talk;

#[tokio::test]
async fn an_image_reaches_the_model_files_outlive_the_sandbox_and_the_outbox_reaches_the_room() {
    let scene = Scene::new().await;
    let (talk, marker) = (Talk::in_session(&scene, scene.session("app").await).await, unique("files"));
    let image = std::fs::read(in_checkout("docs/room.png")).unwrap();
    let (_, picture) = talk.member.upload("my screen.png", image.clone()).await;
    let (_, log) = talk.member.upload("big.log", "x".repeat(25 << 20)).await;
    let sizes = "run: (cd /workspace/app.files/attachments; wc -c <*-big.log; wc -c <*-my_screen.png)";
    let body = json!({"prompt": format!("{marker}\n{sizes}"), "attachments": [picture["id"], log["id"]]});
    let turn = talk.succeeded(&talk.queue(body).await).await;
    assert_eq!(turn["reply"], format!("{}\n{}", 25 << 20, image.len()));
    assert!(turn["commit"].is_null(), "the files are outside the checkout");
    assert_contains(&turn["brief"], "-my_screen.png (from member1@example.com)");
    let request = &model_requests(&marker).await[0];
    assert!(request.contains(r#""type":"image""#) && request.contains(&BASE64_STANDARD.encode(&image[..6])));

    scene.suspend(&talk.session).await;
    let hand_back =
        "cd /workspace/app.files/outbox; cp ../attachments/*.png shot.png; ln -s /proc/1/environ link";
    talk.turn(&format!("run: {hand_back}; echo 'key ghp_'$(printf 'a1B2%.0s' {{1..9}}) >report.txt")).await;
    let messages = talk.member.items(&format!("{}/messages", talk.member.room_of(&talk.id).await)).await;
    let download = async |name: &str| {
        let mut files = messages.iter().map(|message| &message["attachments"][0]);
        let id = text(&files.find(|file| file["name"] == name)?["id"]);
        Some(
            talk.member
                .request(Method::GET, &format!("/api/attachments/{id}"))
                .send()
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap(),
        )
    };
    assert_eq!(download("shot.png").await.unwrap(), image);
    let report = String::from_utf8(download("report.txt").await.unwrap().into()).unwrap();
    assert!(report.starts_with("key ") && !report.contains("a1B2a1B2"), "{report}");
    assert_eq!(download("link").await, None);
    scene.room_is_told(&talk.session, "link (it is not a readable file)").await;
}
