//! Tests session rooms in Chromium, with two people and the real agent.

use hangar_tests::browser::ENTER;
use hangar_tests::scene::{Scene, browser, caller, in_checkout, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually_equal, unique};
use serde_json::json;

#[tokio::test]
async fn a_team_starts_a_session_talks_asks_and_watches() {
    let scene = Scene::new().await;
    let seed =
        format!("cp {}/* .; git add --all; git commit -qm greet", in_checkout("tests/stack/demo-repository"));
    let repository = scene.repository(&seed, json!({"customBranches": "Members"})).await;
    let asker = browser(MEMBER1, "/new/session").await;
    asker.write("[name=title]", "Mend the greeting").await;
    asker.click(&format!("option[value={repository}]")).await;
    asker.write("[name=branch]", "main").await;
    asker.sees(".branch-note", "The agent may not push to main").await;
    asker.press(ENTER).await;
    asker.sees("form .error", "main is the default branch").await;
    asker.screenshot("new-session").await;
    asker.evaluate("document.querySelector('[name=branch]').value = ''").await;
    asker.click("[name=base_branch]").await;
    asker.until("document.querySelector('#base_branch-choices option[value=main]')").await;
    asker.write("[name=branch]", "fix/greeting").await;
    asker.sees(".branch-note", "so this starts a new one").await;
    asker.press(ENTER).await;
    asker.sees("#chat .empty", "Ask for something").await;
    asker.sees("#phase", "Ready").await;
    asker.screenshot("empty-room").await;
    asker.record_notifications().await;
    let path = asker.evaluate("location.pathname").await;

    let colleague = browser(MEMBER2, text(&path)).await;
    asker.until("document.querySelectorAll('#present .avatar').length === 2").await;
    let remark = "`greet.sh` ignores the name that it is given, so **test.sh** fails on main.";
    let typing = colleague.write("#composer textarea", remark);
    asker.sees_briefly("#typing", "member2@example.com is typing", typing).await;
    colleague.press(ENTER).await;
    asker.sees(".message strong", "test.sh").await;
    asker.click(".message .react").await;
    asker.click("#palette button:nth-child(4)").await;
    colleague.sees(".reactions [aria-pressed=false]", "👀 1").await;

    let original = scene.in_gitea(&repository, "main", "tail -1 greet.sh").await;
    let edit = json!({"file_path": "greet.sh", "old_string": original, "new_string": "echo \"Hello, $1!\""});
    let steps = format!(
        "tool: Read {{\"file_path\": \"greet.sh\"}}\ntool: Edit {edit}\nrun: sh test.sh && git commit -qam 'Greet by name'"
    );
    asker.say(&format!("@claude please fix it and run the test.\n```\n{steps}\n```")).await;
    colleague.sees(".call .added", "Hello, $1!").await;
    colleague.sees(".call .removed", &original).await;
    colleague.sees(".outcome figcaption", "greet.sh").await;
    colleague.sees("#changes", "1 file changed").await;
    colleague.sees("#console .cost", "tokens in").await;
    colleague.sees(".message.agent", "").await;
    asker.until("told.filter(one => one === 'Claude: Done in Mend the greeting').length === 1").await;
    assert_eq!(colleague.count(&format!("[data-ended][href={path}], .delta")).await, 0);
    assert_eq!(
        scene.in_gitea(&repository, "fix/greeting", "git log -1 --format='%ae %s'").await,
        "member1@example.com Greet by name"
    );

    colleague.say("@claude run: until [ -e /tmp/never ]; do sleep 1; done").await;
    asker.sees(".call", "/tmp/never").await;
    asker.say("@claude run: git log --oneline -1").await;
    colleague.sees(".progress", "Waiting for its turn").await;
    colleague.sees("#phase", "Working, 1 waiting").await;
    colleague.screenshot("room-working").await;
    asker.click(".message:nth-child(2) [data-turn]").await;
    asker.sees(".outcome", "Changes in this turn").await;
    asker.screenshot("room-turn").await;
    asker.assert_accessible().await;
    asker.click(".brief summary").await;
    asker.sees(".brief pre", "- member2@example.com said: `greet.sh` ignores").await;
    let brief = asker.evaluate("document.querySelector('.brief pre').textContent").await.to_string();
    assert!(!model_requests(brief.trim_matches('"')).await.is_empty(), "the model never got {brief}");
    colleague.click("#console header button").await;
    colleague.sees(".progress", "Cancelled").await;
    colleague.sees("#console .said", "Greet by name").await;
    asker.sees(".message.agent", "Greet by name").await;
    asker.sees(".outcome", "Changes in this turn").await;

    asker.prefer("dark").await;
    asker.screenshot("room-dark").await;
    colleague.resize(390, 780).await;
    colleague.screenshot("phone-chat").await;
    colleague.click(".message:nth-child(2) [data-turn]").await;
    colleague.sees(".outcome", "greet.sh").await;
    colleague.screenshot("phone-console").await;
    colleague
        .until("document.querySelector('#console .scroller').getBoundingClientRect().top < 0.3 * innerHeight")
        .await;
    colleague.click("#show-details").await;
    colleague.click("#changes summary").await;
    colleague.screenshot("phone-details").await;
    colleague.until("document.querySelector('#changes ul').getBoundingClientRect().bottom <= document.querySelector('.panes-switch').getBoundingClientRect().top").await;
    colleague.assert_accessible().await;
    colleague.click("#show-details").await;
    colleague.click(".menu").await;
    colleague.sees("#sidebar", "Mend the greeting").await;
    colleague.screenshot("phone-menu").await;

    let session =
        caller(MEMBER1).await.get(&format!("/api{}", text(&path))).await["session"]["resource"].take();
    let count_mirrors = format!("kubectl get dispatches | grep -c {}", text(&session));
    eventually_equal("3", async || scene.shell.run(&count_mirrors).await).await;
    assert_eq!(colleague.count("#close-session").await, 0);
    asker.say("@claude error: the model is away").await;
    asker.sees(".retry", "The last turn failed").await;
    asker.screenshot("room-failed").await;
    asker.click(".retry button").await;
    asker.until("document.querySelectorAll('.progress[data-phase=Failed]').length === 2").await;
    // The summary's buttons move when the phase changes.
    asker.sees("#phase", "Ready").await;
    asker.click("#close-session").await;
    asker.sees(".message.system", "closed the session").await;
    scene.gone(&format!("session {}", text(&session))).await;
    asker.screenshot("room-closed").await;
    asker.click("#continue-session").await;
    colleague.sees("#continuation", "").await;
    asker.sees("#chat .empty", "Ask for something").await;
    asker.say("@claude run: git log --oneline -1").await;
    asker.sees(".message.agent", "Greet by name").await;
    asker.sees("#phase", "Ready").await;
    asker.click("#close-session").await;
    asker.sees(".message.system", "closed the session").await;
    tokio::join!(asker.close(), colleague.close());
}

#[tokio::test]
async fn a_session_from_kubectl_gets_a_restricted_room_that_escapes_and_redacts_the_agents_output() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"access": {"people": ["Member1@Example.com"]}})).await;
    let session = scene.session(&repository).await;
    let marker = unique("marker");
    let hostile = format!(
        "<img src=x onerror=\"document.title=1\"><script>document.title=1</script> ![a](http://127.0.0.1:1/{marker})"
    );
    let status = scene
        .turn(
            &session,
            &format!(
                "echo '{hostile}' | tee '<b>.txt'; echo; printf 'ghp_%s is it' $(printf 'Zq7%.0s' $(seq 12))"
            ),
        )
        .await;
    assert_contains(text(&status["reply"]), "[redacted] is it");
    let url = scene.phase("session", &session, "Ready").await["url"].take();
    let room = &text(&url)[text(&url).find("/rooms/").unwrap()..];

    // The scripted model streams the reply in pieces, so the secret is split across several of them.
    let insider = caller(MEMBER1).await;
    let turn = insider.items(&format!("/api{room}/messages")).await[0]["dispatch_id"].take();
    let console = insider.items(&format!("/api/dispatches/{}/console", text(&turn))).await;
    let pieces = console.iter().filter(|entry| entry["event"]["kind"] == "text_delta");
    let streamed: String = pieces.map(|entry| text(&entry["event"]["text"])).collect();
    assert!(streamed.ends_with("[redacted] is ") && !streamed.contains("Zq7"), "{streamed}");

    let (inside, outside) = tokio::join!(browser(MEMBER1, room), caller(MEMBER2));
    inside.sees(".message.agent", "<script>document.title=1</script>").await;
    inside.sees("#console .result", &hostile).await;
    inside.click("#changes summary").await;
    inside.sees("#changes li", "<b>.txt").await;
    assert_eq!(inside.count("main :is(img, script:not([src]), li b)").await, 0);
    assert_eq!(outside.status(room).await, 404);
    let asked = scene.apply("Dispatch", json!({"session": session, "person": MEMBER2, "prompt": "go"})).await;
    assert_contains(scene.phase("dispatch", &asked, "Refused").await, "NoAccess");
    inside.close().await;
}
