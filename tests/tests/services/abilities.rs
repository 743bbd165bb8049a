//! Tests that a companion gets only the work that its declared abilities cover.

use hangar_domain::ability::Ability;
use hangar_domain::ids::SessionId;
use hangar_domain::token::CompanionToken;
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains};
use serde_json::{Value, json};

use crate::harness::{Sandbox, World};

async fn join(world: &World, session: SessionId, abilities: Value) -> Sandbox {
    let sandbox = world.launch(session, &Default::default()).await;
    assert_eq!(sandbox.call("join", json!({"isolated": true, "abilities": abilities})).await.0, 200);
    sandbox
}

/// Queues a turn, and returns its path in the API.
async fn queue(world: &World, session: impl std::fmt::Display) -> String {
    let path = format!("/api/sessions/{session}/dispatches");
    let turn = world.caller(MEMBER1).await.create(&path, json!({"prompt": "go"})).await;
    format!("/api/dispatches/{}", text(&turn["id"]))
}

/// Sends a claim, and returns the refusal that the turn gets. The claim itself keeps waiting for other work.
async fn refusal(world: &World, turn: &str, claim: impl Future) -> String {
    let member = world.caller(MEMBER1).await;
    let turn = member.get(turn).await;
    let ended = tokio::select! {
        ended = member.ended(&turn) => ended,
        _ = claim => panic!("the claim was answered"),
    };
    assert_eq!([&ended["phase"], &ended["cause"]["reason"]], ["Failed", "CompanionOutdated"]);
    text(&ended["cause"]["message"]).into()
}

#[tokio::test]
async fn a_companion_that_declares_nothing_or_more_than_is_known_gets_todays_work() {
    let world = World::new().await;
    for abilities in [Value::Null, json!(Ability::names()), json!(["turns", "time-travel"])] {
        let sandbox = join(&world, world.open(MEMBER1, "").await.unwrap().id, abilities).await;
        let turn = queue(&world, sandbox.session).await;
        assert_contains(turn, text(&sandbox.call("claim", Value::Null).await.1["id"]));
    }
    let sandbox = world.launch(world.open(MEMBER1, "").await.unwrap().id, &Default::default()).await;
    let (status, problem) = sandbox.call("join", json!({"isolated": true, "abilities": ["a\0b"]})).await;
    assert_eq!((status, text(&problem["reason"])), (422, "InvalidRequest"));
}

#[tokio::test]
async fn a_turn_that_a_pod_cannot_honour_gets_one_new_sandbox() {
    let world = World::new().await;
    for successor_is_able in [true, false] {
        let session = world.open(MEMBER1, "").await.unwrap().id;
        let (outdated, turn) = (join(&world, session, json!(["jobs"])).await, queue(&world, session).await);
        assert_eq!(outdated.call("claim", Value::Null).await.1["brief"], Value::Null);
        let why = format!("SELECT cause->>'reason' FROM sandboxes WHERE session_id = '{session}'");
        assert_eq!(world.database.read(&why).await, "SandboxOutdated");
        assert_eq!(world.caller(MEMBER1).await.get(&turn).await["phase"], "Queued");

        let successor =
            join(&world, session, json!([if successor_is_able { "turns" } else { "jobs" }])).await;
        let claim = successor.call("claim", Value::Null);
        if successor_is_able {
            assert_contains(turn, text(&claim.await.1["id"]));
        } else {
            assert_contains(
                refusal(&world, &turn, claim).await,
                "lacks (turns); a new sandbox lacks them too",
            );
        }
    }
}

#[tokio::test]
async fn a_pod_with_unpushed_work_is_kept_and_the_turn_is_refused() {
    let world = World::new().await;
    let sandbox = join(&world, world.open(MEMBER1, "").await.unwrap().id, json!([])).await;
    assert_eq!(sandbox.call("hold-work", json!(true)).await.0, 200);
    let turn = queue(&world, sandbox.session).await;
    assert_contains(
        refusal(&world, &turn, sandbox.call("claim", Value::Null)).await,
        "work that is not pushed",
    );
    assert_eq!(world.database.read("SELECT count(ended_at) FROM sandboxes").await, "0");
}

#[tokio::test]
async fn a_companion_on_a_persons_machine_is_asked_to_update() {
    let world = World::new().await;
    let owner = world.caller(MEMBER1).await;
    let companion = owner.create("/api/companions", json!({"name": "laptop"})).await;
    let session = owner.create("/api/sessions", json!({"repository": "app", "companion": "laptop"})).await;
    let (program, token) =
        (owner.bearing(text(&companion["token"])).at(&world.server.url(8081)), CompanionToken::generate());
    let attach = json!({"session": session["id"], "token": token.expose()});
    assert_eq!(program.post("/companion/v1/attach", attach).await.0, 200);
    let attached = program.bearing(token.expose());
    assert_eq!(attached.post("/companion/v1/join", json!({"isolated": false, "abilities": []})).await.0, 200);
    let turn = queue(&world, text(&session["id"])).await;
    let message = refusal(&world, &turn, attached.post("/companion/v1/claim", Value::Null)).await;
    assert_contains(message, "install the current hangar-companion on that machine");
}
