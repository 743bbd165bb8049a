//! Tests the command as a person uses it, in a terminal.

use hangar_tests::browser::ENTER;
use hangar_tests::scene::{AWAIT_GO, Scene, browser};
use hangar_tests::{MEMBER1, assert_contains, setting};

use super::Laptop;
use crate::agent::QUESTION;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

#[tokio::test]
async fn a_code_that_is_approved_in_the_browser_signs_the_terminal_in() {
    let scene = Scene::new().await;
    let laptop = Laptop { scene: &scene, preamble: "true".into() };
    assert_contains(laptop.exits(4, "hangar list").await, "not signed in");
    let terminal = laptop.open(&format!("hangar login {}/", setting("HANGAR_URL")));
    let shown = terminal.shows("\n").await;
    let code = regex::Regex::new("[A-Z]{4}-[A-Z]{4}").unwrap().find(&shown).unwrap().as_str();
    let page = browser(MEMBER1, "/terminal").await;
    page.screenshot("terminal").await;
    page.write("[name=code]", &format!("{code}{ENTER}")).await;
    page.sees("table", "The hangar command").await;
    page.close().await;
    assert_contains(terminal.exits(0).await, &format!("Signed in as {MEMBER1}"));

    let file = "~/.config/hangar/login.json";
    assert_eq!(laptop.run(&format!("hangar list >/dev/null; stat -c %a {file}")).await, "600");
    // The stored token must not go to another server.
    assert_contains(laptop.exits(4, "HANGAR_URL=http://127.0.0.1:1 hangar list").await, "not signed in");
    laptop.run(&format!("cp {file} kept; hangar logout; test ! -e {file}; cp kept {file}")).await;
    assert_contains(laptop.exits(4, "hangar list").await, "revoked");
}

#[tokio::test]
async fn an_attached_terminal_asks_answers_and_steers_and_ctrl_c_leaves_the_work_running() {
    let scene = Scene::new().await;
    let (laptop, session) = (Laptop::new(&scene, MEMBER1, ".").await, scene.session("app").await);
    let id = scene.id("session", &session).await;
    let attach = format!("hangar attach {id}");
    let mut terminal = laptop.open(&attach);
    terminal.press(&format!("A pasted request\nof several lines\n{QUESTION}\n")).await;
    terminal.shows("2. SQLite  One file").await;
    assert_eq!(scene.sql(&format!("SELECT count(*) FROM dispatches WHERE session_id = '{id}'")).await, "1");
    terminal.press("2\n").await;
    assert_contains(terminal.shows("Succeeded").await, "<hangar-request>\r\nSQLite");

    terminal.press(&format!("run: {AWAIT_GO}; sleep 10; printf 'a\\033]0;title\\007b'\n")).await;
    scene.started(&session).await;
    terminal.press(CTRL_C).await;
    assert_contains(terminal.exits(130).await, "To stop it:         hangar cancel");

    let mut terminal = laptop.open(&attach);
    terminal.shows("● Bash touch /tmp/started").await;
    terminal.press("run: echo steered-$((6 * 7))\n").await;
    terminal.shows(&format!("{MEMBER1}: run: echo steered")).await;
    scene.unblock_turn(&session).await;
    terminal.press(CTRL_D).await;
    let shown = terminal.exits(0).await;
    assert_contains(&shown, "steered-42");
    assert!(
        shown.contains("\x1b[36m●") && shown.contains("]0;title") && !shown.contains("\x1b]"),
        "{shown:?}"
    );
    assert_eq!(shown.matches("● Bash touch").count(), 1, "{shown}");
}
