//! Opens every page on a laptop and on a phone, and checks it with axe-core, with the keyboard, and for its words.

use hangar_tests::browser::{Browser, ENTER, TAB};
use hangar_tests::scene::{Scene, browser, caller};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, setting};
use serde_json::json;

/// How many presses of Tab may lead from the start of a page's content to its main control.
const MAX_TABS: usize = 4;
const CONTROLS_FIT: &str = "[...document.querySelectorAll('main :is(a, button, input, select)')]
    .filter(control => control.checkVisibility() && control.getBoundingClientRect().right > innerWidth).map(control => control.outerHTML)";
const JARGON: &str =
    r"document.body.innerText.match(/Failed to deserialize|take_?branch|spec\.suspend|web-[0-9a-f]{16}/i)";

async fn reach_with_keyboard(page: &Browser, control: &str) {
    page.evaluate("document.querySelector('.skip').focus()").await;
    page.press(ENTER).await;
    for _ in 0..MAX_TABS {
        page.press(TAB).await;
        if page.evaluate(&format!("document.activeElement.matches({})", json!(control))).await == true {
            return;
        }
    }
    panic!("{control} is more than {MAX_TABS} presses of Tab away");
}

#[tokio::test]
async fn every_page_is_accessible_in_plain_words_and_keeps_its_buttons_in_view() {
    let scene = Scene::new().await;
    let (admin, long) = (caller(ADMIN).await, "n".repeat(200));
    let repository = scene.repository("true", json!({})).await;
    let token = admin.create("/api/tokens", json!({"name": long})).await;
    let companion = admin.create("/api/companions", json!({"name": format!("{:n<63}", scene.label)})).await;
    let wanted = json!({"repository": repository, "cron": "@yearly", "prompt": long, "suspend": true});
    let schedule = admin.create("/api/schedules", wanted).await;
    let private = admin.room(&long, &[]).await;
    admin.say(&private, &format!("{long} https://example.com/{long}")).await;
    let session = admin.create("/api/sessions", json!({"repository": repository, "branch": long})).await;
    let shared = format!("/rooms/{}", text(&session["room_id"]));
    let page = browser(ADMIN, "/jobs").await;
    for (prompt, shown) in [("error: the model is away", "the model is away"), ("run: true", "No changes")] {
        let job = admin.create("/api/jobs", json!({"repository": repository, "prompt": prompt})).await;
        page.sees(&format!("#job-{} :is(.reason, td:not(.long))", text(&job["id"])), shown).await;
    }
    page.go("/new/job").await;
    page.click(&format!("option[value={repository}]")).await;
    page.write("[name=prompt]", "go").await;
    page.write("[name=branch]", &format!("{long}{ENTER}")).await;
    page.sees(
        "form .error",
        "is held by a session of admin@example.com; an admin can close that session, or take the branch",
    )
    .await;
    assert_eq!(page.evaluate(JARGON).await, json!(null));

    let private = private.replace("/api", "");
    let pages = [
        ("/", "/".to_owned(), "main a"),
        ("/new/session", "/new/session".into(), "[name=title]"),
        ("/notifications", "/notifications".into(), "[name=turn_ends]"),
        ("/terminal", "/terminal".into(), "[name=code]"),
        ("/new/room", "/new/room".into(), "[name=name]"),
        ("/new/job", "/new/job".into(), "[name=prompt]"),
        ("/new/repository", "/new/repository".into(), ""),
        ("/jobs", "/jobs".into(), "[href='/new/job']"),
        ("/new/schedule", "/new/schedule".into(), "[name=prompt]"),
        ("/schedules", "/schedules".into(), "[href='/new/schedule']"),
        ("/schedules/{id}", format!("/schedules/{}", text(&schedule["id"])), "[data-api$='/run']"),
        ("/search", "/search?q=nnnn".into(), "[name=q]"),
        ("/companions", "/companions".into(), "[name=name]"),
        ("/tokens", "/tokens".into(), "[name=name]"),
        ("/rooms/{id}", shared, "[data-skip=chat]"),
        ("/rooms/{id}/members", format!("{private}/members"), "[name=email]"),
        // Each running request has a link among the budgets, which come before the filter.
        ("/usage", "/usage?days=1".into(), "[href='#cost']"),
        ("/branches", "/branches".into(), "[name=repository]"),
        ("/admin/repositories", "/admin/repositories".into(), ".primary"),
        (
            "/admin/repositories/{repository}",
            format!("/admin/repositories/{repository}"),
            "main :is(a, button)",
        ),
        ("/admin/roster", "/admin/roster".into(), "[name=email]"),
        ("/admin/audit", format!("/admin/audit?repository={repository}"), "[name=action]"),
    ];
    let is_page = |path: &&str| {
        !["/api/", "/parts/", "/assets/", "/auth/", "/sessions/", "/jobs/"]
            .iter()
            .any(|other| path.starts_with(other))
    };
    let routes = hangar_server::route_list();
    for route in routes.iter().filter_map(|route| route.strip_prefix("GET ")).filter(is_page) {
        let (_, path, control) =
            pages.iter().find(|(listed, ..)| *listed == route).unwrap_or_else(|| panic!("add {route}"));
        page.resize(1360, 820).await;
        page.go(path).await;
        page.assert_accessible().await;
        assert_eq!(page.evaluate(JARGON).await, json!(null), "{route}");
        if !control.is_empty() {
            reach_with_keyboard(&page, control).await;
        }
        for (device, width) in [("laptop", 1360), ("phone", 390)] {
            page.resize(width, 820).await;
            assert_eq!(page.evaluate(CONTROLS_FIT).await, json!([]), "{route} on a {device}");
            page.screenshot(&format!("{device}{}", route.replace(['/', '{', '}'], "-"))).await;
        }
    }
    page.go("/rooms/cut-short").await;
    page.sees("main", "This address is mistyped").await;
    page.assert_accessible().await;
    let visitor = Browser::start(&setting("HANGAR_URL")).await;
    visitor.go("/").await;
    visitor.assert_accessible().await;

    for (kind, made) in [("tokens", token), ("companions", companion), ("sessions", session)] {
        assert_eq!(admin.delete(&format!("/api/{kind}/{}", text(&made["id"]))).await.0, 204);
    }
    tokio::join!(page.close(), visitor.close());
}
