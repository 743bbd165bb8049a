//! Tests private rooms and the admin pages in Chromium.

use hangar_tests::browser::{Browser, ENTER, TAB};
use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, setting, unique};
use serde_json::json;

#[tokio::test]
async fn a_private_room_is_made_shared_caught_up_on_searched_and_left() {
    let _scene = Scene::new().await;
    let (name, word) = (unique("<plans>"), unique("needle").replace('-', ""));
    let (owner, guest) = tokio::join!(browser(MEMBER1, "/new/room"), browser(MEMBER2, "/"));
    owner.write("[name=name]", &format!("{name}{ENTER}")).await;
    owner.sees("#summary h1", &name).await;
    let path = text(&owner.evaluate("location.pathname").await).to_owned();
    guest.go(&path).await;
    guest.sees("main", "not open to you").await;
    guest.screenshot("not-found").await;
    owner.click("#summary a").await;
    owner.write("[list=roster]", &format!("{MEMBER2}{ENTER}")).await;
    owner.sees("td", MEMBER2).await;
    owner.screenshot("members").await;

    // The owner writes and sends the next two messages with the keyboard alone.
    owner.go(&path).await;
    owner.until("document.activeElement.matches('textarea')").await;
    owner.press(&format!("```{ENTER}  {word}{ENTER}```{ENTER}")).await;
    owner.sees(".message pre", &format!("  {word}")).await;
    owner.press(&format!("@claude hello{TAB}{ENTER}")).await;
    owner.sees(".message.system", "Nothing ran").await;

    let (talker, room) = (caller(MEMBER1).await, format!("/api{path}"));
    for line in 0..60 {
        talker.say(&room, &format!("line {line}")).await;
    }
    guest.go("/").await;
    guest.sees(&format!("#overview [href='{path}'] .unread"), "64").await;
    guest.screenshot("home").await;
    guest.click_by_script(&format!("#overview [href='{path}']")).await;
    guest.sees(".first-unread", "added member2@example.com").await;
    guest.click("#news").await;
    guest.until(&format!("!document.querySelector(\"#overview [href='{path}'] .unread\")")).await;
    guest.go(&path).await;
    assert_eq!(guest.count(".message").await, 50);
    guest.click(".more").await;
    guest.until("document.querySelectorAll('.message').length === 64").await;
    guest.write("#sidebar [name=q]", &format!("{word}{ENTER}")).await;
    guest.sees(".found", &name).await;
    guest.screenshot("search").await;
    guest.click(".found a").await;
    guest.sees(".message:target", &word).await;
    talker.say(&room, "news").await;
    guest.sees("#news", "1 new message").await;
    guest.say("found it").await;

    owner.click("[data-open=rename]").await;
    owner.write("#rename input", &format!("Old {ENTER}")).await;
    guest.sees("#summary h1", "Old").await;
    owner.sees(".message.system", "renamed the room").await;
    owner.until("!document.querySelector('dialog[open]')").await;
    owner.click("#archive").await;
    guest
        .until(
            "document.querySelector('#archived') && !document.querySelector('#composer').checkVisibility()",
        )
        .await;
    guest.screenshot("archived").await;

    owner.go(&format!("{path}/members")).await;
    owner.click("tr:last-child td .danger").await;
    guest.sees("main", "not open to you").await;
    tokio::join!(owner.close(), guest.close());
}

#[tokio::test]
async fn an_owner_is_demoted_only_after_a_yes() {
    let _scene = Scene::new().await;
    let (owner, other) = tokio::join!(caller(MEMBER1), caller(MEMBER2));
    let room = owner.room("Two owners", &[]).await;
    let members = format!("{room}/members");
    assert_eq!(owner.post(&members, json!({"email": MEMBER2, "role": "owner"})).await.0, 204);
    let page = browser(MEMBER1, members.trim_start_matches("/api")).await;
    let demote = format!("form:has([value='{MEMBER2}']):has([name=role]) button");
    page.decline_next_question().await;
    page.click(&demote).await;
    page.until("window.asked?.includes('no longer manage this room')").await;
    assert_eq!(other.get(&room).await["role"], "owner");

    page.click(&demote).await;
    page.sees("td button", "Make owner").await;
    assert_eq!(other.get(&room).await["role"], "member");
    page.close().await;
}

#[tokio::test]
async fn an_admin_adds_someone_reads_the_records_and_removes_them() {
    let scene = Scene::new().await;
    let email = format!("{}@example.com", unique("member"));
    let newcomer = Browser::start(&setting("HANGAR_URL")).await;
    newcomer.go("/tokens").await;
    newcomer.sees(".banner", "Trusted login is on").await;
    newcomer.write("[name=email]", &format!("{email}{ENTER}")).await;
    newcomer.sees(".error", "not on this install's roster").await;
    newcomer.screenshot("sign-in").await;
    let admin = browser(ADMIN, "/admin/roster").await;
    admin.write("input[name=email]", &format!("{email}{ENTER}")).await;
    admin.sees("td", &email).await;
    admin.decline_next_question().await;
    admin.write("input[name=email]", &format!("{ADMIN}{ENTER}")).await;
    admin.until("window.asked?.includes('is already an admin')").await;
    // After a yes, the page sends the demotion, and only the rule on the last admin stands in its way.
    admin.click("form .primary").await;
    admin.sees("form .error", "is the last admin").await;
    let remove_themselves = admin.click("[data-api='DELETE /api/roster/admin%40example.com']");
    admin.sees_briefly("#toast", "is the last admin", remove_themselves).await;
    admin.screenshot("roster").await;

    newcomer.click("form button").await;
    newcomer.write("[name=name]", &format!("ci{ENTER}")).await;
    newcomer.sees("output", "hgp_").await;
    newcomer.sees("#list td", "ci").await;
    newcomer.click("form .primary").await;
    newcomer.screenshot("tokens").await;
    let program =
        caller(ADMIN).await.bearing(text(&newcomer.evaluate("document.querySelector('output').value").await));
    assert_eq!(program.items("/api/tokens").await.len(), 1);
    let session = program
        .create("/api/sessions", json!({"repository": scene.repository("true", json!({})).await}))
        .await;
    newcomer.go(&format!("/rooms/{}", text(&session["room_id"]))).await;
    newcomer.sees("#present .avatar", "M").await;
    admin.go(&format!("/branches?person={email}")).await;
    admin.sees("td", text(&session["branch"])).await;
    admin.screenshot("branches").await;

    admin.go(&format!("/admin/roster?q={email}")).await;
    admin.click("td .danger").await;
    newcomer.sees("h1", "Sign in").await;
    assert_eq!(program.status("/api/me").await, 401);
    admin.click("[href='/admin/audit']").await;
    admin.write("[name=person]", &format!("{email}{ENTER}")).await;
    admin.until("location.search.includes('person=')").await;
    admin.sees("td", "token.created").await;
    admin.go("/admin/audit").await;
    admin.screenshot("audit").await;
    admin.resize(390, 780).await;
    admin.screenshot("phone-audit").await;
    tokio::join!(admin.close(), newcomer.close());
}
