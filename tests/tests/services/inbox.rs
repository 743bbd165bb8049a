//! Tests the rules on steering, answering and approving, with a simulated companion.

use hangar_domain::ability::Ability;
use hangar_domain::ids::{MessageId, QuestionId};
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::{Sandbox, World};

/// A turn that a companion with every ability has claimed.
struct Running {
    sandbox: Sandbox,
    owner: Caller,
    id: String,
}

impl Running {
    async fn start(world: &World, request: Value) -> Self {
        let (sandbox, owner) = (world.sandbox(MEMBER1, "topic").await, world.caller(MEMBER1).await);
        sandbox.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
        owner.create(&format!("/api/sessions/{}/dispatches", sandbox.session), request).await;
        let id = text(&sandbox.call("claim", Value::Null).await.1["id"]).into();
        Self { sandbox, owner, id }
    }

    fn path(&self, action: &str) -> String {
        format!("/api/dispatches/{}{action}", self.id)
    }

    async fn report(&self, action: &str, body: Value) -> Value {
        let (status, answer) = self.sandbox.call(&format!("dispatches/{}/{action}", self.id), body).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    async fn inbox(&self) -> Vec<Value> {
        let receipt = self.report("events", json!({"first_number": 0, "events": []})).await;
        receipt["inbox"].as_array().cloned().unwrap_or_default()
    }
}

#[tokio::test]
async fn steering_is_delivered_until_it_is_read_and_what_is_unread_becomes_the_next_turn() {
    let world = World::new().await;
    let turn = Running::start(&world, json!({"prompt": "go", "effort": "low"})).await;
    let room = turn.owner.room_of(turn.sandbox.session).await;
    turn.owner.say(&room, "@claude queued").await;
    let (colleague, first) =
        (world.caller(MEMBER2).await, json!({"prompt": "first", "id": MessageId::random()}));
    let other_server = world.another_server(&[]).await;
    for caller in [colleague.at(&other_server.url(8080)), colleague.clone()] {
        assert_eq!(caller.create(&turn.path("/steer"), first.clone()).await["delivery"], "sent");
    }
    colleague.create(&turn.path("/steer"), json!({"prompt": "second"})).await;
    assert_eq!(turn.inbox().await.len(), 2);
    turn.report("read", json!(1)).await;
    assert_eq!(turn.inbox().await[0]["number"], 2);

    turn.sandbox.answer(json!([]), "done").await;
    let next = turn.sandbox.answer(json!([]), "done too").await;
    assert_eq!([&next["asker"], &next["options"]["effort"]], [MEMBER2, "low"]);
    assert_contains(&next["brief"], "second");
    let late = colleague.create(&turn.path("/steer"), json!({"prompt": "third"})).await;
    assert_eq!(turn.sandbox.answer(json!([]), "done again").await["id"], late["dispatch_id"]);
    let messages = turn.owner.items(&format!("{room}/messages")).await;
    let deliveries = Vec::from_iter(messages.iter().rev().filter_map(|message| message["delivery"].as_str()));
    assert_eq!(deliveries, ["read", "requeued", "requeued"]);
    let audited = world.caller(ADMIN).await.items("/api/audit?action=dispatch.steered").await;
    assert!(audited.len() == 3 && audited.iter().all(|entry| entry["person"] == MEMBER2), "{audited:?}");
}

#[tokio::test]
async fn only_its_person_steers_a_job_and_steering_counts_as_a_turn_for_also_read() {
    let world = World::new().await;
    let (turn, colleague) =
        (Running::start(&world, json!({"prompt": "go"})).await, world.caller(MEMBER2).await);
    let job = turn.owner.create("/api/jobs", json!({"repository": "app", "prompt": "go"})).await;
    let job = format!("/api/dispatches/{}", text(&job["id"]));
    let steer = async |caller: &Caller| caller.post(&format!("{job}/steer"), json!({"prompt": "more"})).await;
    assert_eq!(steer(&colleague).await.1["reason"], "NotTheJobsPerson");
    let (status, message) = steer(&turn.owner).await;
    assert_eq!(status, 201);
    turn.owner.post(&format!("{job}/cancel"), json!({})).await;
    assert_eq!(steer(&turn.owner).await.1["reason"], "SessionClosed");
    let messages = turn.owner.items(&format!("/api/rooms/{}/messages", text(&message["room_id"]))).await;
    assert!(messages.iter().any(|found| found["id"] == message["id"] && found["delivery"] == "missed"));

    colleague.create(&turn.path("/steer"), json!({"prompt": "more"})).await;
    world.restrict("library", &[MEMBER1], &[]).await;
    let fetch = format!("git ls-remote {}", world.gateway.git("library"));
    assert_contains(
        turn.sandbox.shell.attempt(&fetch).await.unwrap_err(),
        "does not include member2@example.com",
    );
    world.restrict("library", &[MEMBER1, MEMBER2], &[]).await;
    turn.sandbox.shell.run(&fetch).await;
}

#[tokio::test]
async fn the_first_whole_answer_wins_and_a_repeated_question_stays_answered() {
    let world = World::new().await;
    let turn = Running::start(&world, json!({"prompt": "go", "interactive": true})).await;
    let question =
        json!({"id": QuestionId::random(), "questions": [{"question": "Where?"}, {"question": "How?"}]});
    turn.report("question", question.clone()).await;
    let asking = turn.owner.get(&turn.path("")).await;
    assert_eq!([&asking["phase"], &asking["question"]["questions"][1]["question"]], ["Running", "How?"]);
    let answer = async |answers| turn.owner.post(&turn.path("/answer"), json!({"answers": answers})).await.1;
    assert_eq!(answer(json!({"Where?": "here"})).await["reason"], "InvalidAnswer");
    assert_eq!(answer(json!({"Where?": "here", "How?": "so"})).await["phase"], "Running");
    turn.report("question", question).await;
    assert_eq!(answer(json!({"Where?": "there", "How?": "so"})).await["reason"], "NoQuestion");
    let quoted = "Request from member1@example.com:\n<hangar-request>\nhere\n</hangar-request>";
    assert_eq!(turn.inbox().await[0]["answer"]["texts"][0], quoted);
}

#[tokio::test]
async fn the_gateway_refuses_a_plans_push_and_a_plan_is_approved_once() {
    let world = World::new().await;
    let turn = Running::start(&world, json!({"prompt": "go", "plan": true})).await;
    let push = "commit a; git push -q origin topic";
    assert_contains(turn.sandbox.shell.attempt(push).await.unwrap_err(), "this turn only plans");
    let approve = async || turn.owner.post(&turn.path("/approve"), json!({})).await.1;
    assert_eq!(approve().await["reason"], "NoPlan");
    turn.sandbox.answer(json!([]), "Step one.").await;
    let approved = approve().await;
    assert_eq!(approved["plan"], false);
    assert_contains(&approved["brief"], "Step one.");
    assert_eq!(approve().await["reason"], "NoPlan");
    turn.sandbox.call("claim", Value::Null).await;
    turn.sandbox.shell.run("git push -q origin topic").await;
}

#[tokio::test]
async fn replies_keep_revising_a_plan_and_an_older_server_never_gets_one_to_run() {
    let world = World::new().await;
    let turn = Running::start(&world, json!({"prompt": "go"})).await;
    let room = turn.owner.room_of(turn.sandbox.session).await;
    turn.owner.create(&format!("{room}/messages"), json!({"body": "@claude plan it", "plan": true})).await;
    let reply = turn.owner.say(&room, "@claude also this").await;
    turn.owner.create(&turn.path("/steer"), json!({"prompt": "late"})).await;
    for expected in [turn.id.as_str(), "late"] {
        assert_contains(turn.sandbox.answer(json!([]), "done").await, expected);
    }
    let old_claim = "SELECT companion_claim(companion_token_hash) IS NULL FROM sandboxes";
    assert_eq!(world.database.read(old_claim).await, "t");
    for _ in 0..2 {
        assert_eq!(turn.sandbox.answer(json!([]), "A plan.").await["options"]["plan"], true);
    }
    turn.owner.create(&format!("/api/dispatches/{}/approve", text(&reply["dispatch_id"])), json!({})).await;
    assert_eq!(world.database.read(old_claim).await, "f");
}
