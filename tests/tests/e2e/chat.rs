//! Tests writing, changing and catching up on messages in Chromium.

use hangar_tests::browser::{Browser, ENTER, TAB};
use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, unique};
use serde_json::json;

/// Lets the next message reach the server, and then keeps its answer and all later requests from the page.
const CUT_AFTER_SENDING: &str = "void ((real) => window.fetch = async (path, options) => {
    if (!path.endsWith('/messages')) return real(path, options);
    if (!window.isCut) await real(path, options);
    window.isCut = true;
    throw new TypeError('cut');
})(window.fetch)";

/// Collects in `parts` the HTML that has reached the page from its event stream or from a fetch, shown or not.
const RECORD_PARTS: &str = "window.parts = '';
    window.EventSource = class extends EventSource {
        constructor(url) { super(url); this.addEventListener('part', (event) => parts += event.data) }
    };
    ((text) => Response.prototype.text = async function () {
        const html = await text.call(this);
        parts += html;
        return html;
    })(Response.prototype.text)";

/// Adds a person whose sidebar no other test changes, and makes a room that they share with member 1.
async fn newcomer_in_room() -> (String, Caller, String) {
    let email = format!("{}@example.com", unique("member"));
    caller(ADMIN).await.post("/api/roster", json!({"email": email})).await;
    let colleague = caller(MEMBER1).await;
    let room = colleague.room("chat", &[&email]).await;
    (email, colleague, room)
}

async fn choose(page: &Browser, action: &str) {
    page.click(".message:last-child .open-menu").await;
    page.click(&format!("[data-action={action}]")).await;
}

#[tokio::test]
async fn each_message_is_sent_once_and_in_order_however_slow_or_broken_the_connection() {
    let _scene = Scene::new().await;
    let (email, colleague, room) = newcomer_in_room().await;
    let (path, sent) = (room.replace("/api", ""), "!document.querySelector('#outbox li')");
    let page = browser(&email, &path).await;
    let delay = |latency| json!({"offline": false, "latency": latency, "downloadThroughput": -1, "uploadThroughput": -1});
    page.devtools("Network.enable", json!({})).await;
    page.devtools("Network.emulateNetworkConditions", delay(400)).await;
    page.write("#composer textarea", &format!("ok{ENTER}no{ENTER}wait for CI{ENTER}")).await;
    page.until(sent).await;
    page.devtools("Network.emulateNetworkConditions", delay(0)).await;

    // The event stream would tell the page that its message has arrived, so it is cut too.
    page.devtools("Network.setBlockedURLs", json!({"urls": ["*/events*"]})).await;
    page.go(&path).await;
    page.evaluate(CUT_AFTER_SENDING).await;
    page.write("#composer textarea", &format!("arrived{ENTER}held up{ENTER}")).await;
    page.sees("#outbox .state", "cannot be reached").await;
    page.screenshot("outbox").await;
    page.devtools("Network.setBlockedURLs", json!({"urls": []})).await;
    page.go(&path).await;
    page.sees(".message", "held up").await;
    page.until(sent).await;
    let said = ["ok", "no", "wait for CI", "arrived", "held up"].map(|body| format!("user: {body}"));
    assert_eq!(colleague.transcript(&room).await[1..], said);

    page.write("#composer textarea", &format!("\u{200b}{ENTER}next{ENTER}")).await;
    page.sees("#outbox .state", "Not sent. The message has no visible text").await;
    page.sees(".message", "next").await;
    page.go(&path).await;
    page.assert_accessible().await;
    page.click("[data-unsent=edit]").await;
    page.until(&format!("{sent} && document.querySelector('#composer textarea').value.length === 1")).await;
    page.close().await;
}

#[tokio::test]
async fn a_message_that_is_old_or_has_lost_its_files_waits_for_its_author() {
    let _scene = Scene::new().await;
    let (email, colleague, room) = newcomer_in_room().await;
    let path = room.replace("/api", "");
    let page = browser(&email, &path).await;
    // Leaves a message in the outbox, changes what is stored of it, and loads the page again.
    let leave = async |words: &str, change: &str| {
        page.devtools("Network.enable", json!({})).await;
        page.devtools("Network.setBlockedURLs", json!({"urls": ["*/messages"]})).await;
        page.write("#composer textarea", &format!("{words}{ENTER}")).await;
        page.sees("#outbox .state", "cannot be reached").await;
        page.go("/").await;
        page.evaluate(&format!(
            "Object.keys(localStorage).filter((key) => key.startsWith('outbox ')).forEach((key) =>
                localStorage.setItem(key, JSON.stringify({{...JSON.parse(localStorage[key]), {change}}})))"
        ))
        .await;
        page.devtools("Network.setBlockedURLs", json!({"urls": []})).await;
        page.go(&path).await;
    };
    leave("with a file", "attachments: undefined").await;
    page.sees("#outbox .state", "attach them again").await;
    page.until("!document.querySelector('[data-unsent=retry]').checkVisibility()").await;
    page.screenshot("outbox-without-files").await;
    page.click("[data-unsent=discard]").await;

    leave("from yesterday", "at: Date.now() - 24 * 3600_000").await;
    page.sees("#outbox .state", "may not have been sent").await;
    assert_eq!(colleague.transcript(&room).await.len(), 1);
    page.click("[data-unsent=retry]").await;
    page.sees(".message", "from yesterday").await;
    assert_eq!(colleague.transcript(&room).await[1..], ["user: from yesterday"]);
    page.close().await;
}

#[tokio::test]
async fn a_message_shows_as_typed_and_is_copied_edited_and_removed() {
    let _scene = Scene::new().await;
    let (email, _, room) = newcomer_in_room().await;
    let path = room.replace("/api", "");
    let (author, owner) = tokio::join!(browser(&email, &path), browser(MEMBER1, &path));
    let pasted =
        "pkg/__init__.py has a*b*c and \\\\server\\share\\.env\n1. one\n5. five\n\tif x:\n        y  = 1";
    author.say("**Steps** for `deploy`:\n- build\n- ship").await;
    author.say(pasted).await;
    owner.sees(".message .prose", pasted).await;
    owner.click(".message:last-child .open-menu").await;
    owner.until("document.querySelector('[data-action=edit]').hidden").await;
    owner.screenshot("message-menu").await;
    owner.click("[data-action=source]").await;
    owner
        .until(&format!("document.querySelector('#source[open] textarea')?.value === {}", json!(pasted)))
        .await;
    owner.assert_accessible().await;
    owner.click("#source button").await;
    owner
        .devtools(
            "Browser.grantPermissions",
            json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
        )
        .await;
    owner.sees_briefly("#toast", "Copied", choose(&owner, "copy")).await;
    assert_eq!(owner.evaluate("navigator.clipboard.readText()").await, pasted);

    author.say("the password is hunter2").await;
    owner.sees(".message", "hunter2").await;
    choose(&author, "edit").await;
    author.write("#editor textarea", ", I think").await;
    author.screenshot("message-editor").await;
    author.click("#editor .primary").await;
    owner.sees(".message:has(.revision)", "hunter2, I think").await;
    choose(&owner, "remove").await;
    author.sees(".message .revision", "Removed by member1@example.com").await;
    author.until("!document.body.innerText.includes('hunter2')").await;
    author.resize(390, 780).await;
    author.screenshot("phone-messages").await;
    tokio::join!(author.close(), owner.close());
}

#[tokio::test]
async fn a_reader_is_told_of_a_mention_opens_at_the_first_unread_message_and_keeps_their_place() {
    let scene = Scene::new().await;
    let (email, _, room) = newcomer_in_room().await;
    let (path, id) = (room.replace("/api", ""), room.replace("/api/rooms/", ""));
    scene.sql(&format!("UPDATE rooms SET repository = 'app' WHERE id = '{id}'")).await;
    let (reader, writer) = tokio::join!(browser(&email, &path), browser(MEMBER1, &path));
    reader.until("!document.querySelector('#overview .unread')").await;
    reader.resize(390, 780).await;
    reader.go("/tokens").await;
    reader.record_notifications().await;
    scene.sql(&format!("SELECT tell('{id}', 'line ' || n) FROM generate_series(1, 300) n")).await;
    writer.write("#composer textarea", "look, @member-").await;
    writer.sees("#commands", &email).await;
    writer.screenshot("mention-completion").await;
    writer.assert_accessible().await;
    writer.press(&format!("{TAB}now{ENTER}")).await;
    writer.sees(".message .mention", &format!("@{}", email.replace("@example.com", ""))).await;
    reader.sees("#menu-badge", "@1").await;
    reader.until("told.join() === 'member1@example.com mentioned you in chat'").await;
    reader.click(".menu").await;
    reader.screenshot("phone-mention").await;

    reader.go(&path).await;
    let is_in_view = "((top) => top > 0 && top < innerHeight / 2)(document.querySelector('.first-unread').getBoundingClientRect().top)";
    assert!(
        text(&reader.evaluate("document.querySelector('.first-unread').innerText").await)
            .starts_with("line 1 ")
    );
    reader.until(is_in_view).await;
    writer.say("one more").await;
    reader.sees("#news", "1 new message").await;
    reader.screenshot("phone-unread").await;
    reader.click("[data-show=console]").await;
    reader.click("[data-show=chat]").await;
    reader.until(is_in_view).await;
    assert_eq!(caller(&email).await.get(&room).await["unread_mentions"], 1);
    for shown in [253, 303] {
        reader.click("[data-later]").await;
        reader.until(&format!("document.querySelectorAll('.message').length >= {shown} - 1")).await;
    }
    assert_eq!((reader.count(".message").await, reader.count("[data-later]").await), (303, 0));
    reader.evaluate("document.querySelector('#chat .scroller').scrollTop = 0").await;
    reader.click("#news").await;
    reader.sees(".mentions-me", "look").await;
    reader
        .until("document.querySelector('#news').hidden && document.querySelector('#menu-badge').hidden")
        .await;
    tokio::join!(reader.close(), writer.close());
}

#[tokio::test]
async fn a_click_survives_an_update_between_its_press_and_its_release() {
    let _scene = Scene::new().await;
    let (email, colleague, _) = newcomer_in_room().await;
    let owner = caller(&email).await;
    let room = owner.room("chat", &[]).await;
    let path = room.replace("/api", "");
    let page = browser(&email, "/").await;
    page.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": RECORD_PARTS})).await;
    page.go(&path).await;

    let rename = async {
        assert_eq!(owner.patch(&room, json!({"name": "renamed"})).await.0, 200);
        page.until("parts.includes('renamed')").await;
        assert_eq!(page.evaluate("document.querySelector('#summary h1').innerText").await, "chat");
    };
    page.click_around("[data-open=rename]", rename).await;
    page.sees("dialog#rename", "").await;
    page.sees("#summary h1", "renamed").await;
    page.click("#rename [data-close]").await;

    // The sidebar is fetched instead of streamed, and the same holds for it.
    let invite = async {
        colleague.room("newer", &[&email]).await;
        page.evaluate("void document.dispatchEvent(new Event('visibilitychange'))").await;
        page.until("parts.includes('newer')").await;
    };
    page.go("/tokens").await;
    page.click_around(&format!("#overview [href='{path}']"), invite).await;
    page.sees("#summary h1", "renamed").await;
    page.close().await;
}
