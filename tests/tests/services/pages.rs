//! Tests what the server writes into pages for each person. The end-to-end tests open the pages in Chromium.

use hangar_domain::ability::Ability;
use hangar_domain::ids::QuestionId;
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::World;

/// Returns the part of a page from the element with this id to the next `closing` tag, or nothing if the page lacks it.
fn element<'a>(page: &'a str, id: &str, closing: &str) -> &'a str {
    let from_there = page.split_once(&format!("id=\"{id}\"")).map_or("", |(_, rest)| rest);
    from_there.split(closing).next().unwrap()
}

#[tokio::test]
async fn home_shows_a_question_and_a_plan_to_their_own_person_for_as_long_as_they_wait() {
    let world = World::new().await;
    let (sandbox, owner, colleague) =
        (world.joined(MEMBER1, "").await, world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
    let request = json!({"prompt": "go", "plan": true, "interactive": true});
    let turn = owner.create(&format!("/api/sessions/{}/dispatches", sandbox.session), request).await;
    let (id, link) = (text(&turn["id"]), format!("/rooms/{}", text(&turn["room_id"])));
    let waiting = async || {
        assert_eq!(element(&colleague.page("/").await, "waiting", "</section>"), "");
        element(&owner.page("/").await, "waiting", "</section>").to_owned()
    };
    sandbox.call("claim", Value::Null).await;
    assert_eq!(waiting().await, "");

    let question = json!({"id": QuestionId::random(), "questions": [{"question": "Where?"}]});
    sandbox.call(&format!("dispatches/{id}/question"), question).await;
    let asking = waiting().await;
    assert!(asking.contains("Claude has a question") && asking.contains(&link), "{asking}");
    owner.post(&format!("/api/dispatches/{id}/answer"), json!({"answers": {"Where?": "here"}})).await;
    assert_eq!(waiting().await, "");

    sandbox.call(&format!("dispatches/{id}/read"), json!(1)).await;
    sandbox.answer(json!([]), "Step one.").await;
    let planned = waiting().await;
    assert!(planned.contains("A plan waits for your approval") && planned.contains(&link), "{planned}");
    owner.create(&format!("/api/dispatches/{id}/approve"), json!({})).await;
    assert_eq!(waiting().await, "");
}

#[tokio::test]
async fn the_jobs_list_offers_to_continue_an_ended_job_and_then_links_to_its_session() {
    let world = World::new().await;
    let (owner, colleague) = (world.caller(MEMBER1).await, world.caller(MEMBER2).await);
    let job = owner.create("/api/jobs", json!({"repository": "app", "prompt": "go"})).await;
    let id = text(&job["id"]);
    let offer = "Continue as a session";
    assert!(!owner.page("/jobs").await.contains(offer));
    owner.post(&format!("/api/dispatches/{id}/cancel"), json!({})).await;
    assert_contains(owner.page("/jobs").await, offer);
    assert!(!colleague.page("/jobs").await.contains(offer));

    let session = owner.create(&format!("/api/jobs/{id}/session"), json!({})).await;
    let link = format!("href=\"/rooms/{}\">Continued in a session", text(&session["room_id"]));
    for reader in [owner, colleague] {
        let page = reader.page("/jobs").await;
        assert!(page.contains(&link) && !page.contains(offer), "{page}");
    }
}

#[tokio::test]
async fn filters_suggest_only_the_values_that_the_reader_may_see() {
    let world = World::new().await;
    world.restrict("vault", &[MEMBER1], &[]).await;
    let insider = world.caller(MEMBER1).await;
    insider.create("/api/sessions", json!({"repository": "vault", "branch": "takeover"})).await;
    let suggested = async |email: &str, path: &str, field: &str| {
        let page = world.caller(email).await.page(path).await;
        let options = element(&page, &format!("known-{field}"), "</datalist>").split("value=\"").skip(1);
        Vec::from_iter(options.map(|option| option.split('"').next().unwrap())).join(" ")
    };
    for (email, repositories, branches) in [(MEMBER1, "app vault", "takeover"), (MEMBER2, "app", "")] {
        assert_eq!(suggested(email, "/usage", "repository").await, repositories);
        assert_eq!(suggested(email, "/branches", "branch").await, branches);
        assert_eq!(suggested(email, "/usage", "action").await, "");
    }
    assert_contains(suggested(ADMIN, "/admin/audit", "action").await, "session.opened");
    assert_eq!(suggested(ADMIN, "/admin/audit", "person").await, [ADMIN, MEMBER1, MEMBER2].join(" "));
}

#[tokio::test]
async fn companions_says_how_to_install_the_program_before_and_after_one_is_made() {
    let world = World::new().await;
    let member = world.caller(MEMBER1).await;
    let before = member.page("/companions").await;
    let made = member.create("/api/companions", json!({"name": "my-laptop"})).await;
    let after = member.page("/companions").await;
    for (page, is_empty) in [(before, true), (after, false)] {
        assert_contains(element(&page, "how-to", "</section>"), "cargo install --locked --git");
        assert_eq!(page.contains("You have no companions"), is_empty);
        assert!(!page.contains(text(&made["token"])));
    }
}
