//! Tests the queue of sessions that wait for sandbox capacity, and the pools of warm sandboxes.

use hangar_domain::companion::SandboxSettings;
use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::token::CompanionToken;
use hangar_store::operator::{Capacity, Destination, NewSandbox};
use hangar_tests::web::Caller;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal};
use serde_json::json;

use crate::harness::World;

const LIMITS: Capacity = Capacity { per_install: 2, per_person: 1 };

async fn open(world: &World, person: &str) -> SessionId {
    world.open(person, "").await.unwrap().id
}

/// Asks for capacity for a session. Returns "admitted", or the message that says why the session must wait.
async fn request_capacity(world: &World, session: SessionId) -> String {
    let place = world.operator.ask_for_place(session, LIMITS).await.unwrap();
    place.map_or_else(|cause| cause.message, |()| "admitted".into())
}

#[tokio::test]
async fn the_oldest_session_is_admitted_first_and_a_person_at_their_limit_blocks_no_one() {
    let world = World::new().await;
    let mut sessions = Vec::new();
    for person in [MEMBER1, MEMBER1, MEMBER2, ADMIN, ""] {
        sessions.push(open(&world, person).await);
    }
    let [first, greedy, second, third, fourth] = sessions[..] else { unreachable!() };
    assert_eq!(request_capacity(&world, first).await, "admitted");
    assert_contains(request_capacity(&world, greedy).await, "member1@example.com is at the limit of 1");
    assert_eq!(request_capacity(&world, second).await, "admitted");
    assert_contains(request_capacity(&world, fourth).await, "number 1 in line");
    assert_contains(request_capacity(&world, third).await, "number 1 in line");
    assert_contains(request_capacity(&world, fourth).await, "number 2 in line");

    world.operator.close_session(second, &Cause::new("Closed", "done")).await.unwrap();
    assert_contains(request_capacity(&world, fourth).await, "in line");
    assert_eq!(request_capacity(&world, third).await, "admitted");
}

#[tokio::test]
async fn concurrent_admissions_never_exceed_the_limit() {
    let world = World::new().await;
    let mut sessions = Vec::new();
    for person in [MEMBER1, MEMBER2, ADMIN, ""].repeat(3) {
        sessions.push(open(&world, person).await);
    }
    let answers =
        futures::future::join_all(sessions.iter().map(|session| request_capacity(&world, *session))).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "admitted").count(), 2, "{answers:?}");
}

#[tokio::test]
async fn a_warm_sandbox_is_assigned_once_after_its_isolation_check_and_has_no_access_until_then() {
    let world = World::new().await;
    let (token, settings) = (&CompanionToken::generate(), &SandboxSettings::default());
    let destination = Destination::Pool { class: "small", recipe: "new" };
    let warm = NewSandbox { id: SandboxId::random(), destination, pod_name: "pod", token, settings };
    world.operator.add_sandbox(&warm).await.unwrap();
    let (one, other) = (open(&world, MEMBER1).await, open(&world, MEMBER2).await);
    let take = async |session, recipe| world.operator.take_warm(session, "small", recipe).await.unwrap();
    let fetch = async || {
        let url = format!("{}/info/refs?service=git-upload-pack", world.gateway.git("app"));
        reqwest::Client::new()
            .get(url)
            .bearer_auth(token.agent_token().expose())
            .send()
            .await
            .unwrap()
            .status()
    };
    assert!(!take(one, "new").await);

    let companion = Caller::anonymous(&world.server.url(8081)).bearing(token.expose());
    let ((_, assignment), winner) =
        tokio::join!(companion.post("/companion/v1/join", json!({"isolated": true})), async {
            eventually_equal("enforced", async || {
                world.database.read("SELECT isolation FROM sandboxes").await
            })
            .await;
            assert_eq!(fetch().await, 401);
            assert!(!take(one, "old").await);
            let taken = tokio::join!(take(one, "new"), take(other, "new"));
            assert_ne!(taken.0, taken.1);
            if taken.0 { one } else { other }
        });
    assert_eq!(assignment["session"], json!(winner));
    assert_eq!(fetch().await, 200);
    world.operator.close_session(winner, &Cause::new("Closed", "done")).await.unwrap();
    assert!(!take(open(&world, ADMIN).await, "new").await);
}
