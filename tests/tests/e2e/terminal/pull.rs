//! Tests moving a session to a laptop.

use hangar_tests::scene::{Scene, assert_remembered, caller};
use hangar_tests::{ADMIN, MEMBER1, assert_contains, setting, unique};
use serde_json::{Value, json};

use super::Laptop;

#[tokio::test]
async fn a_pulled_session_is_remembered_by_the_local_cli_and_overwrites_nothing() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({})).await;
    let (laptop, session) =
        (Laptop::new(&scene, MEMBER1, &repository).await, scene.session(&repository).await);
    let (id, earlier, later) = (scene.id("session", &session).await, unique("earlier"), unique("later"));
    let pull = format!("hangar pull {id}");
    assert_contains(laptop.exits(3, &pull).await, "no conversation");
    scene
        .turn(
            &session,
            &format!("echo theirs >new; mkdir .claude; echo {{}} >.claude/settings.json; echo {earlier}"),
        )
        .await;

    let admin = caller(ADMIN).await;
    assert_eq!(
        admin.post(&format!("/api/sessions/{id}/conversation"), Value::Null).await.1["reason"],
        "NotTheSessionsPerson"
    );
    assert_contains(Laptop::new(&scene, ADMIN, &repository).await.exits(3, &pull).await, "only the person");
    assert_contains(laptop.exits(2, &format!("cd ..; {pull}")).await, "run this in a clone");
    assert_contains(laptop.exits(3, &format!("echo mine >first; {pull} --yes")).await, "uncommitted changes");
    assert_contains(
        laptop.exits(3, &format!("git checkout -q first; {pull}")).await,
        "  .claude/settings.json",
    );
    let detached = format!("git checkout -q --detach; commit stray; {pull} --yes");
    assert_contains(laptop.exits(3, &detached).await, "commits that are on no branch");
    laptop.run("git checkout -q main").await;
    let ignored = format!("echo mine >new; echo new >.git/info/exclude; {pull} --yes");
    assert_contains(laptop.exits(3, &ignored).await, "would be overwritten");
    assert_eq!(laptop.run("cat new; rm new; git branch --show-current").await, "mine\nmain");

    let mut terminal = laptop.open(&pull);
    terminal.shows("Check it out anyway?").await;
    terminal.press("y\n").await;
    let shown = terminal.exits(0).await;
    let resume = regex::Regex::new("--resume [0-9a-f-]{36}").unwrap().find(&shown).unwrap().as_str();
    assert_eq!(laptop.run("cat new").await, "theirs");
    let model =
        format!("ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY={}", setting("MODEL_URL"), setting("MODEL_KEY"));
    let claude = format!("{model} CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 {}", setting("CLAUDE_CODE"));
    laptop.run(&format!("{claude} {resume} --print 'Go on: {later}' </dev/null")).await;
    assert_remembered(&earlier, &later).await;

    assert_contains(
        laptop.exits(3, "commit local; hangar pull --yes").await,
        "has commits that the session's lacks",
    );
    let audited = admin.items(&format!("/api/audit?action=session.pulled&session={id}")).await;
    assert!(!audited.is_empty() && audited.iter().all(|row| row["person"] == MEMBER1), "{audited:?}");
}
