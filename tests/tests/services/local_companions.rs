//! Tests who may use a companion that runs on a person's own machine, and what that companion's token can reach.

use hangar_domain::ids::ProcessId;
use hangar_domain::token::CompanionToken;
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::World;

/// A companion that member 1 has registered, with one session assigned to it.
struct Laptop {
    owner: Caller,
    /// A caller that authenticates with the companion's token, as the companion program does.
    program: Caller,
    /// The companion's path in the web API.
    path: String,
    session: Value,
    room: String,
}

async fn laptop(world: &World) -> Laptop {
    let owner = world.caller(MEMBER1).await;
    let made = owner.create("/api/companions", json!({"name": " My-Laptop "})).await;
    let session = owner.create("/api/sessions", json!({"repository": "app", "companion": "MY-laptop"})).await;
    Laptop {
        program: owner.bearing(text(&made["token"])),
        path: format!("/api/companions/{}", text(&made["id"])),
        room: format!("/api/rooms/{}", text(&session["room_id"])),
        session: session["id"].clone(),
        owner,
    }
}

impl Laptop {
    /// Attaches the companion to a session. Returns a caller with the token for that session, or the refusal's reason.
    async fn attach(&self, session: &Value) -> Result<Caller, Value> {
        let token = CompanionToken::generate();
        let wanted = json!({"session": session, "token": token.expose()});
        match self.program.post("/companion/v1/attach", wanted).await {
            (200, _) => Ok(self.program.bearing(token.expose())),
            (_, problem) => Err(problem["reason"].clone()),
        }
    }

    async fn allow(&self, people: &[&str]) {
        assert_eq!(self.owner.call(Method::PUT, &self.path, json!({"allowed": people})).await.0, 200);
    }
}

#[tokio::test]
async fn only_those_allowed_may_dispatch_and_only_their_words_reach_the_brief() {
    let world = World::new().await;
    let (laptop, other) = (laptop(&world).await, world.caller(MEMBER2).await);
    let dispatches = format!("/api/sessions/{}/dispatches", text(&laptop.session));
    let on_it = || json!({"repository": "app", "companion": "my-laptop"});
    for stranger in [&other, &world.caller(ADMIN).await] {
        let (status, problem) = stranger.post(&dispatches, json!({"prompt": "go"})).await;
        assert_eq!((status, &problem["reason"]), (403, &json!("CompanionNotShared")));
        assert_eq!(stranger.post("/api/sessions", on_it()).await.1["reason"], "CompanionNotFound");
    }
    let brief = async |asker: &Caller| {
        other.say(&laptop.room, "a colleague's words").await;
        laptop.owner.say(&laptop.room, "the owner's words").await;
        let asked = asker.say(&laptop.room, "@claude go").await;
        asker.get(&format!("/api/dispatches/{}", text(&asked["dispatch_id"]))).await["brief"].to_string()
    };
    let private = brief(&laptop.owner).await;
    assert!(private.contains("the owner's words") && !private.contains("colleague"), "{private}");

    laptop.allow(&["Member2@Example.com"]).await;
    assert_contains(brief(&other).await, "a colleague's words");
    other.create("/api/sessions", on_it()).await;
    laptop.allow(&[]).await;
    let phases = "SELECT email_of(person_id), phase FROM dispatches ORDER BY position";
    assert_eq!(world.database.read(phases).await, format!("{MEMBER1} Queued\n{MEMBER2} Cancelled"));
}

#[tokio::test]
async fn a_local_companion_attaches_only_to_its_own_sessions_and_cannot_use_the_gateway() {
    let world = World::new().await;
    let (laptop, elsewhere) = (laptop(&world).await, world.open(MEMBER1, "").await.unwrap().id);
    assert_eq!(laptop.attach(&json!(elsewhere)).await.err().unwrap(), "NotWanted");
    let serving = laptop.attach(&laptop.session).await.ok().unwrap();
    assert_eq!(laptop.attach(&laptop.session).await.err().unwrap(), "NotWanted");
    assert_eq!(
        serving.post("/companion/v1/join", json!({"isolated": false})).await.1["session"],
        laptop.session
    );
    for bearer in [&laptop.program, &serving] {
        let gateway = bearer.at(&world.gateway.git("app"));
        assert_eq!(gateway.status("/info/refs?service=git-upload-pack").await, 401);
    }

    assert_eq!(laptop.owner.delete(&laptop.path).await.0, 204);
    for bearer in [&laptop.program, &serving] {
        assert_eq!(bearer.post("/companion/v1/claim", Value::Null).await.1["reason"], "Revoked");
    }
    assert_contains(
        laptop.owner.transcript(&laptop.room).await.concat(),
        "the companion my-laptop was revoked",
    );
}

#[tokio::test]
async fn a_second_process_takes_over_and_the_turn_in_flight_is_not_run_again() {
    let world = World::new().await;
    let laptop = laptop(&world).await;
    let [old, new] = [(); 2].map(|()| json!({"process": ProcessId::random()}));
    laptop.program.post("/companion/v1/hello", old.clone()).await;
    laptop.owner.say(&laptop.room, "@claude go").await;
    let (_, sessions) = laptop.program.post("/companion/v1/sessions", old.clone()).await;
    let serving = laptop.attach(&sessions["wanted"][0]).await.ok().unwrap();
    serving.post("/companion/v1/join", json!({"isolated": false})).await;
    serving.post("/companion/v1/claim", Value::Null).await;

    assert_eq!(laptop.program.post("/companion/v1/hello", new).await.1["name"], "my-laptop");
    assert_eq!(laptop.program.post("/companion/v1/sessions", old).await.1["reason"], "Replaced");
    let ending = "SELECT phase, cause->>'reason' FROM dispatches";
    assert_eq!(world.database.read(ending).await, "Failed CompanionStopped");
}

#[tokio::test]
async fn a_bad_name_or_a_stranger_is_refused_and_leaving_the_roster_revokes() {
    let world = World::new().await;
    let laptop = laptop(&world).await;
    for (wanted, reason) in [
        (json!({"name": "my-laptop"}), "NameTaken"),
        (json!({"name": "my laptop"}), "InvalidName"),
        (json!({"name": "desk", "allowed": ["outsider@example.com"]}), "InvalidPerson"),
    ] {
        assert_eq!(laptop.owner.post("/api/companions", wanted).await.1["reason"], reason);
    }
    let hello =
        async || laptop.program.post("/companion/v1/hello", json!({"process": ProcessId::random()})).await.0;
    assert_eq!(hello().await, 200);
    world.caller(ADMIN).await.delete(&format!("/api/roster/{MEMBER1}")).await;
    assert_eq!(hello().await, 401);
}
