//! Takes the README's picture, in which the scripted model plays a stored script for a request in plain words.

use hangar_tests::scene::{Scene, browser, caller, condition, in_checkout};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, gitea};
use reqwest::Method;
use serde_json::{Value, json};

#[tokio::test]
async fn a_request_in_plain_words_plays_its_stored_script() {
    let scene = Scene::new().await;
    // The picture needs a plain name, so an earlier run on this stack may have left a repository with it.
    if !gitea::api(Method::GET, "repos/search?q=greeter", Value::Null).await["data"][0].is_null() {
        gitea::api(Method::DELETE, "repos/acme/greeter", Value::Null).await;
    }
    let url = gitea::create_repository("greeter", "sha1").await;
    let files = in_checkout("tests/stack/demo-repository");
    scene.shell.run(&format!("git clone -q {url} .; cp {files}/* .; git add --all; git commit -qm greet; git push -q origin main")).await;
    let spec = json!({"url": url, "credential": "acme", "forge": "Gitea", "customBranches": "Members"});
    scene.try_apply("", &[scene.object("Repository", "greeter", spec)]).await.unwrap();
    scene.until("repository", "greeter", |status| condition(status, "Ready")["status"] == "True").await;

    let (asker, colleague) = (caller(MEMBER1).await, caller(MEMBER2).await);
    let wanted = json!({"repository": "greeter", "title": "Fix the greeting", "branch": "fix/greeting"});
    let session = asker.create("/api/sessions", wanted).await;
    let path = format!("/rooms/{}", text(&session["room_id"]));
    let page = browser(MEMBER1, &path).await;
    colleague.say(&format!("/api{path}"), "@member1 the build is red on main. Can you have a look?").await;
    page.sees(".mentions-me", "the build is red").await;
    page.say("@claude `./test.sh` fails because the greeting is misspelt. Please fix it.").await;
    page.sees(".message.agent", "now passes").await;
    page.sees(".call .result", "1 test passed").await;
    colleague.say(&format!("/api{path}"), "Thanks, that diff looks right.").await;
    page.sees("#phase", "Ready").await;
    page.click("#open-pull-request").await;
    page.sees(".message.system a", "/pulls/1").await;
    page.sees("#summary", "Draft").await;
    page.until("!document.querySelector('#overview .mentioned')").await;
    // The banner is about the test stack's sign-in, which an install does not have.
    page.evaluate("document.querySelector('body > .banner').remove()").await;
    page.screenshot("room").await;
    asker.delete(&format!("/api/sessions/{}", text(&session["id"]))).await;
    page.close().await;
}
