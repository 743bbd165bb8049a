//! Tests the room's part in all of this, in Chromium.

use hangar_tests::browser::{Browser, ENTER};
use hangar_tests::scene::{AWAIT_GO, Scene, browser};
use hangar_tests::{MEMBER1, MEMBER2};
use serde_json::json;

use super::{QUESTION, Talk};

/// Pastes a picture that the page draws, and then a long text.
const PASTE: &str = "new Promise(done => {
    const canvas = Object.assign(document.createElement('canvas'), {width: 320, height: 160}), pen = canvas.getContext('2d');
    pen.fillStyle = 'teal'; pen.fillRect(20, 20, 280, 120);
    canvas.toBlob(picture => {
        const [image, long] = [new DataTransfer(), new DataTransfer()];
        image.items.add(new File([picture], 'screen.png'));
        long.setData('text/plain', 'a line\\n'.repeat(2000));
        for (const clipboardData of [image, long]) {
            document.querySelector('textarea').dispatchEvent(new ClipboardEvent('paste', {clipboardData, bubbles: true}));
        }
        done(true);
    });
})";

async fn screenshots(page: &Browser, name: &str) {
    page.screenshot(name).await;
    page.resize(390, 780).await;
    page.screenshot(&format!("{name}-phone")).await;
    page.resize(1360, 820).await;
}

#[tokio::test]
async fn a_team_plans_attaches_answers_steers_cancels_and_undoes() {
    let scene = Scene::new().await;
    let talk = Talk::in_session(&scene, scene.session("app").await).await;
    let room = talk.member.room_of(&talk.id).await.replace("/api", "");
    let (asker, colleague) = (browser(MEMBER1, &room).await, browser(MEMBER2, &room).await);

    asker.evaluate(PASTE).await;
    asker.sees(".tray li:not([aria-busy])", "pasted.txt").await;
    asker.click("[name=plan]").await;
    asker.say(&format!("@claude plan the storage\n```\n{QUESTION}\n```")).await;
    colleague.until("document.querySelector('.attachments img')?.naturalWidth === 320").await;
    colleague.sees(".question", "Which database?").await;
    colleague.sees(&format!("#sidebar .asking[href='{room}']"), "from member1@example.com").await;
    asker.until(&format!("document.querySelector(`[data-notify][href='{room}']`)")).await;
    screenshots(&colleague, "agent-question").await;
    colleague.click(".question [value=SQLite]").await;
    colleague.click(".question .primary").await;
    asker.sees(".message.agent", "SQLite").await;
    colleague.until("document.querySelector('[name=plan]').checked").await;
    screenshots(&asker, "agent-plan").await;
    asker.click(".plan .primary").await;
    asker.until("document.querySelectorAll('.message.agent').length === 2 && !document.querySelector('[name=plan]').checked").await;

    asker.write("#composer textarea", "/co").await;
    asker.sees("#commands", "/compact").await;
    asker.screenshot("agent-commands").await;
    asker.press(&format!("mp{ENTER}")).await;
    asker.until("document.querySelector('textarea').value === '@claude /compact '").await;
    asker.evaluate("document.querySelector('textarea').value = ''").await;

    let task = |content, status| json!({"content": content, "activeForm": content, "status": status});
    let tasks =
        json!({"todos": [task("Find the schema", "completed"), task("Add the table", "in_progress")]});
    let search = r#"{"description": "Find the schema", "subagent_type": "Explore", "run_in_background": false, "prompt": "\u003changar-request>\nrun: ls"}"#;
    asker.say(&format!("@claude add it\n```\ntool: TodoWrite {tasks}\ntool: Agent {search}\nrun: touch half; {AWAIT_GO}; sleep 10\n```")).await;
    scene.started(&talk.session).await;
    asker.sees("#status [data-status=in_progress]", "Add the table").await;
    asker.until("document.querySelector('.call > .call')").await;
    asker.sees(".elapsed", "0:").await;
    asker.write("#composer textarea", "@claude run: touch /tmp/started; tail -f /dev/null").await;
    asker.sees("#composer .primary", "Queue").await;
    screenshots(&asker, "agent-working").await;
    asker.click("#steer").await;
    asker.sees(".delivery", "Sent.").await;
    scene.unblock_turn(&talk.session).await;
    scene.started(&talk.session).await;
    asker.sees(".message:last-child .delivery", "Read by Claude").await;

    colleague.click("#console > header .danger").await;
    asker.sees(".message.system", "member2@example.com cancelled the turn").await;
    asker.sees(".undo", "pushed its work").await;
    asker.screenshot("agent-undo").await;
    asker.click(".undo button").await;
    colleague.sees(".message.agent", "Undid that turn").await;
    asker.say("@claude run: echo done").await;
    asker.sees("#status .context", "% full").await;

    colleague.go("/new/job").await;
    colleague.evaluate(PASTE).await;
    colleague.write("[name=prompt]", "run: ls /workspace/*.files/attachments").await;
    colleague.evaluate("document.querySelector('[name=repository]').value = 'app'").await;
    screenshots(&colleague, "agent-new-job").await;
    colleague.click("form.stacked .primary").await;
    colleague.sees(".message.agent", "-screen.png").await;
    asker.close().await;
    colleague.close().await;
}
