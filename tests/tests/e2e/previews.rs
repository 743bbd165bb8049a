//! Opens a real Vite server in a sandbox from its room, in Chromium.

use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::{MEMBER1, MEMBER2, setting};
use serde_json::json;

const SITE: &str = r#"echo '<h1></h1><script type="module" src="/main.js"></script>' >index.html
    echo 'document.querySelector("h1").textContent = "Helo"; import.meta.hot.accept()' >main.js
    echo node_modules >.gitignore; commit site"#;

#[tokio::test]
async fn a_member_sees_hot_reloads_until_they_lose_access_and_the_page_cannot_use_hangar() {
    let scene = Scene::new().await;
    let class = scene.apply("SandboxClass", json!({"image": "localhost/node:stack"})).await;
    let repository =
        scene.repository(SITE, json!({"sandboxClass": class, "start": "vite >/tmp/log 2>&1 &"})).await;
    let session = scene.session(&repository).await;
    let room = caller(MEMBER1).await.room_of(scene.id("session", &session).await).await;
    let page = browser(MEMBER2, room.trim_start_matches("/api")).await;
    page.sees("a.preview", "5173").await;
    page.screenshot("preview-link").await;
    page.evaluate("document.querySelector('a.preview').removeAttribute('target')").await;
    page.click("a.preview").await;
    page.sees("h1", "Helo").await;

    page.evaluate("window.wasNotReloaded = true").await;
    scene.turn(&session, "sed -i s/Helo/Hello/ main.js").await;
    page.sees("h1", "Hello").await;
    assert_eq!(page.evaluate("[window.wasNotReloaded, document.cookie]").await, json!([true, ""]));
    let reading = format!(
        "fetch('{}/api/me', {{credentials: 'include'}}).then(() => 'read', () => 'blocked')",
        setting("HANGAR_URL")
    );
    assert_eq!(page.evaluate(&reading).await, "blocked");
    assert!(
        !page
            .evaluate("fetch('/api/me').then(response => response.text())")
            .await
            .to_string()
            .contains(MEMBER2)
    );

    scene.patch(&format!("repository {repository}"), json!({"access": {"people": [MEMBER1]}})).await;
    page.until("fetch('/').then(async response => window.said = await response.text()) && window.said?.includes('sets access')").await;
    page.quit().await;
}
