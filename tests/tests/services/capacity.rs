//! The line for sandboxes, and the pools of them.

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

async fn ask(world: &World, session: SessionId) -> String {
    let place = world.operator.ask_for_place(session, LIMITS).await.unwrap();
    place.map_or_else(|cause| cause.message, |()| "admitted".into())
}

#[tokio::test]
async fn the_oldest_goes_first_and_someone_at_their_own_limit_holds_up_no_one() {
    let world = World::new().await;
    let mut sessions = Vec::new();
    for person in [MEMBER1, MEMBER1, MEMBER2, ADMIN, ""] {
        sessions.push(open(&world, person).await);
    }
    let [first, greedy, second, third, fourth] = sessions[..] else { unreachable!() };
    assert_eq!(ask(&world, first).await, "admitted");
    assert_contains(ask(&world, greedy).await, "member1@example.com is at the limit of 1");
    assert_eq!(ask(&world, second).await, "admitted");
    assert_contains(ask(&world, fourth).await, "number 1 in line");
    assert_contains(ask(&world, third).await, "number 1 in line");
    assert_contains(ask(&world, fourth).await, "number 2 in line");

    world.operator.close_session(second, &Cause::new("Closed", "done")).await.unwrap();
    assert_contains(ask(&world, fourth).await, "in line");
    assert_eq!(ask(&world, third).await, "admitted");
}

#[tokio::test]
async fn sessions_that_ask_at_once_never_pass_the_limit() {
    let world = World::new().await;
    let mut sessions = Vec::new();
    for person in [MEMBER1, MEMBER2, ADMIN, ""].repeat(3) {
        sessions.push(open(&world, person).await);
    }
    let answers = futures::future::join_all(sessions.iter().map(|session| ask(&world, *session))).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "admitted").count(), 2, "{answers:?}");
}

#[tokio::test]
async fn a_warm_sandbox_is_given_once_and_only_when_checked_and_reaches_nothing_before() {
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
