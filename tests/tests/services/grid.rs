//! The authorization matrix: calls every route of the web port as every kind of actor, and compares the statuses with
//! the committed `grid.txt`.

use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, unique};
use serde_json::{Value, json};

use crate::harness::World;

/// A member of the fixture's private room.
const GUEST: &str = "member3@example.com";
/// The person whom the requests add to and remove from a room or the roster.
const SPARE: &str = "member4@example.com";
/// A person who is removed from the roster after signing in.
const LEAVER: &str = "member5@example.com";
/// A person who is on the roster but not on the repository's access list.
const BARRED: &str = "member6@example.com";
/// The grid's columns. [`fixture`] shows how each actor authenticates.
const ACTORS: [&str; 11] = [
    "nobody",
    "companion",
    "laptop",
    "agent",
    "removed",
    "barred",
    "member",
    "guest",
    "owner",
    "token",
    "admin",
];

/// An actor, and the ids of the objects that its requests name. Member 1 owns the objects. Each actor gets a fresh set,
/// since its requests may change or delete them.
struct Fixture {
    caller: Caller,
    private: String,
    shared: String,
    session: String,
    dispatch: String,
    job: String,
    pull_request: String,
    message: String,
    attachment: String,
    token: String,
    companion: String,
    schedule: String,
}

fn id(object: &Value) -> String {
    text(&object["id"]).into()
}

async fn fixture(world: &World, actor: &str) -> Fixture {
    let (owner, admin) = (world.caller(MEMBER1).await, world.caller(ADMIN).await);
    for email in [GUEST, SPARE, LEAVER, BARRED] {
        admin.post("/api/roster", json!({"email": email})).await;
    }
    let sandbox = world.joined(MEMBER1, "").await;
    let changed = json!({"path": "a", "status": "added", "added": 1, "removed": 0, "is_binary": false,
        "is_generated": false});
    let seed = format!("INSERT INTO diff_files VALUES ('{}', 1, '{changed}', '')", sandbox.session);
    world.database.read(&seed).await;
    let (private, shared) =
        (owner.room("private", &[GUEST, SPARE]).await, owner.room_of(sandbox.session).await);
    let issue = async || owner.create("/api/tokens", json!({"name": "ci"})).await;
    let companion = owner.create("/api/companions", json!({"name": actor, "allowed": [GUEST]})).await;
    let caller = match actor {
        "laptop" => owner.bearing(text(&companion["token"])),
        "nobody" => Caller::anonymous(&world.server.url(8080)),
        "companion" => owner.bearing(sandbox.token.expose()),
        "agent" => owner.bearing(sandbox.token.agent_token().expose()),
        "removed" => world.caller(LEAVER).await,
        "barred" => world.caller(BARRED).await,
        "member" => world.caller(MEMBER2).await,
        "guest" => world.caller(GUEST).await,
        "owner" => world.caller(MEMBER1).await,
        "token" => owner.bearing(text(&issue().await["token"])),
        _ => world.caller(ADMIN).await,
    };
    admin.delete(&format!("/api/roster/{LEAVER}")).await;
    let job = id(&owner.create("/api/jobs", body("jobs")).await);
    owner.post(&format!("/api/dispatches/{job}/cancel"), json!({})).await;
    let (_, file) = owner.upload("notes.txt", "notes").await;
    owner.create(&format!("{private}/messages"), json!({"body": "", "attachments": [file["id"]]})).await;
    Fixture {
        attachment: id(&file),
        caller,
        job,
        pull_request: world.database.give_pull_request(sandbox.session).await,
        session: sandbox.session.to_string(),
        dispatch: text(&owner.say(&shared, "@claude go").await["dispatch_id"]).into(),
        message: id(&owner.say(&private, "hello").await),
        token: id(&issue().await),
        companion: id(&companion),
        schedule: id(&owner.create("/api/schedules", body("schedules")).await),
        private: private.replace("/api/rooms/", ""),
        shared: shared.replace("/api/rooms/", ""),
    }
}

/// A valid request body for a route.
fn body(path: &str) -> Value {
    if path == "/api/terminal-logins/approve" {
        return json!({"code": "BBBB-BBBB"});
    }
    match path.rsplit('/').next().unwrap() {
        "login" | "roster" | "members" => json!({"email": SPARE}),
        "rooms" | "tokens" => json!({"name": "x"}),
        "sessions" => json!({"repository": "app"}),
        "jobs" => json!({"repository": "app", "prompt": "x"}),
        "schedules" => json!({"repository": "app", "cron": "@daily", "prompt": "x"}),
        "repositories" => json!({"url": "https://git.example.com/acme/app"}),
        "answer" => json!({"answers": {}}),
        "dispatches" | "steer" => json!({"prompt": "x"}),
        "messages" => json!({"body": "x"}),
        "read" => json!({"number": 1}),
        "companions" => json!({"name": unique("laptop")}),
        "{id}" => json!({"allowed": []}),
        _ => json!({}),
    }
}

/// Sends the request for one `METHOD PATH` row of the grid, and returns the status. Also checks the response's content
/// security policy.
async fn attempt(fixture: &Fixture, row: &str) -> u16 {
    let (method, pattern) = row.split_once(' ').unwrap();
    let kind = pattern.split("/{id}").next().unwrap().rsplit('/').next().unwrap();
    let id = match kind {
        "sessions" => &fixture.session,
        "dispatches" | "turns" => &fixture.dispatch,
        "jobs" => &fixture.job,
        "pull-requests" => &fixture.pull_request,
        "messages" => &fixture.message,
        "attachments" => &fixture.attachment,
        "companions" => &fixture.companion,
        "schedules" => &fixture.schedule,
        _ => &fixture.token,
    };
    let substitutions = [
        ("{private}", &*fixture.private),
        ("{shared}", &fixture.shared),
        ("{id}", id),
        ("{email}", SPARE),
        ("{emoji}", "👍"),
        ("{name}", "page.js"),
        ("{port}", "5173"),
        ("{repository}", "app"),
        ("{credential}", "acme"),
        ("/search", "/search?q=hello"),
        ("/changes/file", "/changes/file?path=a"),
    ];
    let path = substitutions
        .iter()
        .fold(pattern.to_owned(), |path, (placeholder, value)| path.replace(placeholder, value));
    let path = if row == "POST /api/attachments" { path + "?name=x" } else { path };
    let request = fixture.caller.request(method.parse().unwrap(), &path);
    let request = match method {
        "POST" | "PUT" => request.json(&body(pattern)),
        "PATCH" if kind == "messages" => request.json(&body(kind)),
        "PATCH" if kind == "sessions" => request.json(&json!({"title": "x"})),
        "PATCH" if kind == "schedules" => request.json(&json!({"prompt": "y"})),
        "PATCH" => request.json(&body("rooms")),
        _ => request,
    };
    let response = request.send().await.unwrap();
    assert!(
        response.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
    );
    response.status().as_u16()
}

#[tokio::test]
async fn slow_each_actor_gets_what_the_committed_grid_says_on_every_route() {
    let world = World::new().await;
    world.restrict("app", &[ADMIN, MEMBER1, MEMBER2, GUEST], &[]).await;
    let mut rows: Vec<_> = hangar_server::route_list()
        .iter()
        .flat_map(|route| ["rooms/{private}", "rooms/{shared}"].map(|room| route.replace("rooms/{id}", room)))
        .collect();
    // Requests that delete part of the fixture, or sign the actor out, go last.
    rows.sort_by_key(|row| {
        (
            row.contains("logout") || row.ends_with("me/token"),
            row.starts_with("DELETE"),
            row.contains("roster/"),
            row.clone(),
        )
    });
    rows.dedup();
    let mut lines: Vec<_> =
        ["ROUTE"].into_iter().chain(rows.iter().map(String::as_str)).map(|row| format!("{row:46}")).collect();
    for actor in ACTORS {
        let fixture = fixture(&world, actor).await;
        lines[0] += &format!(" {actor}");
        for (row, line) in rows.iter().zip(&mut lines[1..]) {
            *line += &format!(" {:width$}", attempt(&fixture, row).await, width = actor.len());
        }
    }
    let found = lines.join("\n");
    assert!(found == include_str!("grid.txt").trim_end(), "the answers differ from grid.txt:\n{found}\n");
}
