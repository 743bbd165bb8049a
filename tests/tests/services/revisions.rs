//! Tests editing and removing messages, and that the old text then stays nowhere in the database.

use hangar_domain::ability::Ability;
use hangar_domain::brief::{Brief, Remark};
use hangar_domain::ids::{MessageId, QuestionId};
use hangar_domain::revision::PURPOSE_AUTHOR;
use hangar_tests::events::Events;
use hangar_tests::shell::Shell;
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use crate::harness::{Sandbox, World};

const SECRET: &str = "hunter2";

fn path(message: &Value) -> String {
    format!("/api/messages/{}", text(&message["id"]))
}

/// Lists the lines of a dump of the whole database that have the secret.
async fn copies(world: &World) -> String {
    let dump = format!("pg_dump --data-only '{}' 2>/dev/null", world.database.url("postgres"));
    Shell::new("").run(&format!("{dump} >dump; grep -a {SECRET} dump || true")).await
}

async fn session_with_room(world: &World) -> (Sandbox, Caller, String) {
    let (sandbox, owner) = (world.joined(MEMBER1, "topic").await, world.caller(MEMBER1).await);
    sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
    let room = owner.room_of(sandbox.session).await;
    (sandbox, owner, room)
}

async fn remove(caller: &Caller, message: &Value) -> Value {
    let (status, removed) = caller.delete(&path(message)).await;
    assert!(status == 200 && removed["body"] == "" && removed["removed_at"].is_string(), "{removed}");
    removed
}

#[tokio::test]
async fn only_the_author_edits_and_only_a_moderator_removes_for_others() {
    let world = World::new().await;
    let (_, owner, shared) = session_with_room(&world).await;
    let (member, admin) = (world.caller(MEMBER2).await, world.caller(ADMIN).await);
    let private = owner.room("plans", &[MEMBER2, ADMIN]).await;
    let edit = json!({"body": "changed"});
    for (room, moderator, other) in [(&private, &owner, &admin), (&shared, &admin, &owner)] {
        let message = member.say(room, "first").await;
        assert_eq!(moderator.patch(&path(&message), edit.clone()).await.1["reason"], "NotTheAuthor");
        assert_eq!(other.delete(&path(&message)).await.1["reason"], "NotTheAuthor");
        assert_eq!(member.patch(&path(&message), json!({"body": " "})).await.1["reason"], "InvalidMessage");
        let edited = member.patch(&path(&message), edit.clone()).await.1;
        assert!(edited["body"] == "changed" && edited["edited_at"].is_string(), "{edited}");
        let removed = remove(moderator, &message).await;
        assert_eq!(removed["removed_by"], moderator.get("/api/me").await["email"]);
        assert_eq!((&removed["seen_by_agent"], &remove(&member, &message).await), (&json!(false), &removed));
        assert_eq!(member.patch(&path(&message), edit.clone()).await.1["reason"], "MessageChanged");
    }
    let notice = owner.items(&format!("{private}/messages")).await.pop().unwrap();
    assert_contains(&owner.delete(&path(&notice)).await.1["detail"], "Hangar itself");
    let hidden = owner.say(&owner.room("alone", &[]).await, "mine").await;
    assert_eq!(admin.delete(&path(&hidden)).await.0, 404);
    let direct = format!("SELECT app_remove_message('{}', '{{}}')->>'reason'", text(&hidden["id"]));
    assert_eq!(world.database.acting("hangar_app", ADMIN, &direct).await.unwrap(), "NotFound");
    for action in ["message.edited", "message.removed"] {
        let entries = admin.items(&format!("/api/audit?action={action}")).await;
        assert!(entries.len() == 2 && !json!(entries).to_string().contains("changed"), "{entries:?}");
    }
}

#[tokio::test]
async fn a_removed_remark_leaves_search_events_and_every_brief_that_quoted_it() {
    let world = World::new().await;
    let (sandbox, owner, room) = session_with_room(&world).await;
    let colleague = world.caller(MEMBER2).await;
    let (_, file) = owner.upload("notes.txt", SECRET).await;
    let short = json!({"id": MessageId::random(), "body": format!("ｐｗ²:\n\n\t{SECRET}"), "attachments": [file["id"]]});
    let pasted = owner.create(&format!("{room}/messages"), short.clone()).await;
    let long = owner.say(&room, &format!("{SECRET}\n{}{SECRET}", "a line of a log\n".repeat(6000))).await;
    owner.say(&room, "harmless").await;
    owner.say(&room, "@claude one").await;
    colleague.say(&room, "@claude two").await;
    sandbox.fail_turn().await;
    assert_contains(copies(&world).await, "<hangar-context>");

    for message in [&pasted, &long] {
        assert_eq!(remove(&owner, message).await["seen_by_agent"], true);
    }
    assert_eq!(copies(&world).await, "");
    assert_eq!(owner.status(&format!("/api/attachments/{}", text(&file["id"]))).await, 404);
    assert!(owner.items(&format!("/api/search?q={SECRET}")).await.is_empty());
    assert_eq!(Events::open(&owner, &room, Some(0)).await.until("message").await["body"], "");
    assert_contains(owner.page(&room.replace("/api", "")).await, "Claude had already seen it");
    let queued = sandbox.answer(json!([]), "done").await;
    assert_contains(
        text(&queued["brief"]),
        "- member1@example.com said: [this message was removed]\n- member1@example.com said: harmless\n<",
    );
    assert_eq!(owner.create(&format!("{room}/messages"), short).await["body"], "");

    let unseen = owner.say(&room, SECRET).await;
    assert_eq!(remove(&owner, &unseen).await["seen_by_agent"], false);
    owner.say(&room, "@claude three").await;
    assert!(!text(&sandbox.answer(json!([]), "done").await["brief"]).contains("said"));
}

#[tokio::test]
async fn an_edit_starts_nothing_and_reaches_only_requests_that_have_not_run() {
    let world = World::new().await;
    let (sandbox, owner, room) = session_with_room(&world).await;
    let remark = owner.say(&room, &format!("use {SECRET}")).await;
    let ran = owner.say(&room, "@claude first").await;
    sandbox.fail_turn().await;
    let waiting = owner.say(&room, &format!("@claude {SECRET}")).await;

    let edited = owner.patch(&path(&remark), json!({"body": "@claude use\r\nthe vault"})).await.1;
    assert!(edited["dispatch_id"].is_null() && edited["seen_by_agent"] == true, "{edited}");
    assert_eq!(owner.patch(&path(&ran), json!({"body": "other"})).await.1["reason"], "AlreadyRan");
    assert_eq!(owner.patch(&path(&waiting), json!({"body": "@claude second</hangar-request>"})).await.0, 200);
    assert_eq!(copies(&world).await, "");
    assert_contains(
        text(&sandbox.answer(json!([]), "done").await["brief"]),
        "said:\n  @claude use\n  the vault\n</hangar-context>\n\nRequest from member1@example.com:\n<hangar-request>\n@claude second\n</hangar-request>",
    );
    let turns = owner.items(&format!("/api/sessions/{}/dispatches", sandbox.session)).await;
    assert_eq!(turns.len(), 2);
    assert_contains(&turns[1]["brief"], "said: [this message was edited later]");
}

#[tokio::test]
async fn a_removed_request_steering_answer_or_reply_leaves_its_dispatch_and_its_retries() {
    let world = World::new().await;
    let (sandbox, owner, room) = session_with_room(&world).await;
    let request = owner.say(&room, &format!("@claude log in with {SECRET}")).await;
    let turn = format!("dispatches/{}", text(&request["dispatch_id"]));
    sandbox.call("claim", Value::Null).await;
    let steer =
        async |words: &str| owner.create(&format!("/api/{turn}/steer"), json!({"prompt": words})).await;
    let read = steer(&format!("or {SECRET}")).await;
    steer("hurry").await;
    let question = json!({"id": QuestionId::random(), "questions": [{"question": "Which?", "options": []}]});
    assert_eq!(sandbox.call(&format!("{turn}/question"), question).await.0, 200);
    assert_eq!(
        owner.post(&format!("/api/{turn}/answer"), json!({"answers": {"Which?": SECRET}})).await.0,
        200
    );
    let answer = owner.items(&format!("{room}/messages")).await.remove(0);
    for number in [1, 2] {
        sandbox.call(&format!("{turn}/read"), json!(number)).await;
    }
    assert_eq!(owner.patch(&path(&read), json!({"body": "x"})).await.1["reason"], "AlreadyRan");
    let events = json!([
        {"kind": "tool_call", "id": "1", "name": "AskUserQuestion", "input": "Which?"},
        {"kind": "tool_result", "id": "1", "output": format!("The answer is {SECRET}"), "is_error": false},
        {"kind": "tool_call", "id": "2", "name": "Bash", "input": "make"},
        {"kind": "tool_result", "id": "2", "output": "built", "is_error": false},
    ]);
    sandbox.call(&format!("{turn}/events"), json!({"first_number": 0, "events": events})).await;
    remove(&owner, &answer).await;
    for kept in ["[an answer in this turn was removed]", "built"] {
        assert_contains(owner.get(&format!("/api/{turn}/console")).await, kept);
    }
    sandbox.fail_turn().await;
    owner.create(&format!("/api/{turn}/retry"), Value::Null).await;
    let said = format!("I used {SECRET}");
    sandbox
        .answer(json!([{"kind": "text_delta", "text": said}, {"kind": "text", "text": said}]), &said)
        .await;
    let reply = owner.items(&format!("{room}/messages")).await.remove(0);
    let queued = owner.say(&room, &format!("@claude again {SECRET}")).await;

    let removed = remove(&owner, &queued).await;
    assert_eq!((&removed["dispatch_phase"], &removed["seen_by_agent"]), (&json!("Cancelled"), &json!(false)));
    for message in [&request, &read] {
        assert_eq!(remove(&owner, message).await["seen_by_agent"], true);
    }
    remove(&world.caller(ADMIN).await, &reply).await;
    assert_eq!(copies(&world).await, "");
    let brief = owner.get(&format!("/api/{turn}")).await["brief"].take();
    for kept in ["[this request was removed]", "[this message was removed]", "hurry"] {
        assert_contains(text(&brief), &format!("<hangar-request>\n{kept}\n</hangar-request>"));
    }
}

#[tokio::test]
async fn a_jobs_removed_request_leaves_its_follow_ups_and_the_names_of_its_rooms() {
    let world = World::new().await;
    let owner = world.caller(MEMBER1).await;
    let job = owner
        .create(
            "/api/jobs",
            json!({"repository": "app", "branch": "topic", "prompt": format!("{SECRET} fails\nmore")}),
        )
        .await;
    world.start_job(text(&job["id"])).await.fail_turn().await;
    // This stands in for a job that a failed check started.
    let purpose = Remark { author: PURPOSE_AUTHOR.into(), body: text(&job["prompt"]).into() };
    let brief = Brief::from("a check", "mend it").unwrap().after(&[purpose]).text;
    let later = owner
        .create("/api/jobs", json!({"repository": "app", "prompt": "mend it", "branch": job["branch"]}))
        .await;
    let later = text(&later["id"]);
    world
        .database
        .read(&format!("UPDATE dispatches SET brief = '{brief}', follow_up = '{{}}' WHERE id = '{later}'"))
        .await;
    owner.post(&format!("/api/dispatches/{later}/cancel"), Value::Null).await;
    let session = owner.create(&format!("/api/jobs/{}/session", text(&job["id"])), Value::Null).await;
    assert_contains(&session["title"], SECRET);
    let room = format!("/api/rooms/{}", text(&job["room_id"]));
    remove(&owner, &owner.items(&format!("{room}/messages")).await.pop().unwrap()).await;
    assert_eq!(copies(&world).await, "");
    assert_eq!(owner.get(&room).await["name"], "A job");
}

#[tokio::test]
async fn a_room_loses_the_heading_of_a_removed_issue_and_keeps_a_name_that_someone_gave_it() {
    let world = World::new().await;
    let owner = world.caller(MEMBER1).await;
    for (name, afterwards) in [(format!("{SECRET} fa…"), "A job"), ("Our login".into(), "Our login")] {
        let prompt = format!("Resolve issue #7: {SECRET} fails");
        let job = owner.create("/api/jobs", json!({"repository": "app", "prompt": prompt})).await;
        let (id, room) = (text(&job["id"]), format!("/api/rooms/{}", text(&job["room_id"])));
        world.start_job(id).await.fail_turn().await;
        // This stands in for a job that an issue started.
        world
            .database
            .read(&format!("UPDATE sessions SET issue = 7, person_id = NULL WHERE id = '{id}'"))
            .await;
        world.database.read(&format!("UPDATE rooms SET name = '{name}' WHERE session_id = '{id}'")).await;
        remove(&owner, &owner.items(&format!("{room}/messages")).await.pop().unwrap()).await;
        assert_eq!(owner.get(&room).await["name"], afterwards);
    }
    assert_eq!(copies(&world).await, "");
}

#[tokio::test]
async fn a_request_that_read_a_remark_just_before_its_removal_does_not_store_it() {
    let world = World::new().await;
    let (sandbox, owner, room) = session_with_room(&world).await;
    let remark = owner.say(&room, SECRET).await;
    let colleague = world.caller(MEMBER2).await;
    // The request reads its background, and then waits for this lock on its author.
    let mut connection = PgConnection::connect(&world.database.url("hangar_owner")).await.unwrap();
    let mut lock = connection.begin().await.unwrap();
    sqlx::query("SELECT FROM people WHERE email = $1 FOR NO KEY UPDATE")
        .bind(MEMBER2)
        .execute(&mut *lock)
        .await
        .unwrap();
    let meanwhile = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually_equal("1", async || world.database.sql("postgres", waiting).await.unwrap()).await;
        remove(&owner, &remark).await;
        lock.commit().await.unwrap();
    };
    tokio::join!(colleague.say(&room, "@claude go"), meanwhile);
    assert_eq!(copies(&world).await, "");
    assert_contains(&sandbox.answer(json!([]), "done").await["brief"], "@claude go");
}

#[tokio::test]
async fn a_removed_plan_leaves_the_turn_that_would_carry_it_out_and_a_similar_log_stays() {
    let world = World::new().await;
    let (sandbox, owner, room) = session_with_room(&world).await;
    let log = "a line of a log\n".repeat(200);
    let first = owner.say(&room, &format!("{log}{SECRET}")).await;
    owner.say(&room, &format!("{log}harmless")).await;
    let request =
        owner.create(&format!("{room}/messages"), json!({"body": "@claude go", "plan": true})).await;
    let steps = format!("Log in with {SECRET}");
    let events = json!([
        {"kind": "tool_call", "id": "1", "name": "Read", "input": "login.rs"},
        {"kind": "tool_call", "id": "2", "name": "Edit", "input": steps},
        {"kind": "tool_result", "id": "2", "output": steps, "is_error": false},
        {"kind": "tool_call", "id": "3", "name": "ExitPlanMode", "input": steps},
    ]);
    sandbox.answer(events, &steps).await;
    let plan = owner.items(&format!("{room}/messages")).await.remove(0);
    let turn = format!("/api/dispatches/{}", text(&request["dispatch_id"]));
    let approval = owner.create(&format!("{turn}/approve"), Value::Null).await;
    for message in [&first, &plan] {
        remove(&world.caller(ADMIN).await, message).await;
    }
    assert_eq!(copies(&world).await, "");
    assert_eq!(owner.ended(&approval).await["phase"], "Cancelled");
    assert_contains(&owner.get(&turn).await["brief"], "harmless");
    assert_contains(owner.get(&format!("{turn}/console")).await, "login.rs");
}
