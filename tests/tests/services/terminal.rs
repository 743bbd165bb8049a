//! Tests what the `hangar` command relies on: signing in with a code, safe retries, and a stream that resumes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use hangar_client::{Client, Event, Request};
use hangar_domain::api::WorkFilter;
use hangar_domain::reason::Reason;
use hangar_tests::shell::Shell;
use hangar_tests::terminal::Terminal;
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal};
use serde_json::json;
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::harness::World;
use crate::harness::program::programs_folder;

fn client_at(url: &str, token: &str) -> Client {
    Client::new(url.parse().unwrap(), token, |_| {}).unwrap()
}

async fn token(world: &World, email: &str) -> String {
    text(&world.caller(email).await.create("/api/tokens", json!({"name": "terminal"})).await["token"]).into()
}

async fn client(world: &World, email: &str) -> Client {
    client_at(&world.server.url(8080), &token(world, email).await)
}

/// Relays to the server, and cuts each connection after as many bytes of its answers as `limit` gives for its number.
/// Returns the relay's address, and the count of its connections.
async fn lossy_relay(world: &World, limit: fn(usize) -> u64) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, server) = (format!("http://{}", listener.local_addr().unwrap()), world.server.url(8080));
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    tokio::spawn(async move {
        loop {
            let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
            let (from_server, mut to_server) =
                TcpStream::connect(server.replace("http://", "")).await.unwrap().into_split();
            let mut from_server = from_server.take(limit(counter.fetch_add(1, Ordering::SeqCst)));
            tokio::spawn(async move {
                tokio::select! {
                    _ = copy(&mut from_client, &mut to_server) => {}
                    _ = copy(&mut from_server, &mut to_client) => {}
                }
            });
        }
    });
    (url, connections)
}

fn start_command(url: &str, token: &str, arguments: &[&str]) -> Terminal {
    let mut command = Command::new(programs_folder().join("hangar"));
    Terminal::start(command.args(arguments).env_clear().envs([("HANGAR_URL", url), ("HANGAR_TOKEN", token)]))
}

#[tokio::test]
async fn a_terminals_token_works_only_between_its_approval_and_its_revocation() {
    let world = World::new().await;
    let (url, member) = (world.server.url(8080), world.caller(MEMBER1).await);
    let login = client_at(&url, "").start_login().await.unwrap();
    let terminal = client_at(&url, &login.token);
    assert_eq!(terminal.me().await.unwrap_err().reason(), Some(Reason::NotSignedIn));

    let (approve, typed) =
        ("/api/terminal-logins/approve", json!({"code": format!(" {}\n", login.code.to_lowercase())}));
    let by_token = member.bearing(&token(&world, MEMBER1).await);
    assert_eq!(by_token.post(approve, typed.clone()).await.1["reason"], "NeedsSignIn");
    assert_eq!(member.create(approve, typed.clone()).await["name"], "The hangar command");
    assert_eq!(world.caller(MEMBER2).await.post(approve, typed).await.1["reason"], "NotFound");
    assert_eq!(terminal.me().await.unwrap().email.as_str(), MEMBER1);

    terminal.revoke_token().await.unwrap();
    assert_eq!(terminal.me().await.unwrap_err().reason(), Some(Reason::NotSignedIn));
    assert_eq!(by_token.status("/api/me").await, 200);

    let late = client_at(&url, "").start_login().await.unwrap();
    world.database.read("UPDATE terminal_logins SET expires_at = now()").await;
    assert_eq!(member.post(approve, json!({"code": late.code})).await.1["reason"], "NotFound");
}

#[tokio::test]
async fn copies_of_a_request_start_it_once_and_its_id_serves_no_other_request() {
    let world = World::new().await;
    let (owner, colleague) = (client(&world, MEMBER1).await, client(&world, MEMBER2).await);
    let session = world.open(MEMBER1, "").await.unwrap().id;
    let (job, turn) = (Request::new("a job"), Request::new("a turn"));
    for started in join_all((0..4).map(|_| owner.submit_job("app", Some("named"), &job))).await {
        assert_eq!(started.unwrap().id, job.id);
    }
    for started in join_all((0..4).map(|_| owner.queue_turn(session, &turn, false))).await {
        assert_eq!(started.unwrap().id, turn.id);
    }
    assert_eq!(world.database.read("SELECT count(*) FROM dispatches").await, "2");
    assert_eq!(world.database.read("SELECT count(*) FROM messages WHERE body = 'a turn'").await, "1");

    // A job's branch is named after the first and the last eight digits of its id.
    let generated = Request::new("another job");
    owner.submit_job("app", None, &generated).await.unwrap();
    let lookalike =
        hangar_domain::ids::DispatchId(uuid::Uuid::from_u128(generated.id.0.as_u128() ^ (1 << 40)));
    for refused in [
        colleague.submit_job("app", None, &job).await,
        colleague.submit_job("app", None, &Request { id: lookalike, ..Request::new("take over") }).await,
        owner.submit_job("app", None, &Request { id: job.id, ..Request::new("something else") }).await,
        owner.submit_job("app", None, &turn).await,
        owner.queue_turn(session, &job, false).await,
    ] {
        assert_eq!(refused.unwrap_err().reason(), Some(Reason::IdTaken));
    }
}

#[tokio::test]
async fn a_lost_answer_or_a_cut_stream_loses_and_doubles_nothing() {
    let world = World::new().await;
    let (member, token) = (world.caller(MEMBER1).await, token(&world, MEMBER1).await);
    let (url, connections) = lossy_relay(&world, |number| if number == 0 { 1 } else { 4000 }).await;
    let client = client_at(&url, &token);
    let job = client.submit_job("app", None, &Request::new("once")).await.unwrap();
    assert!(connections.load(Ordering::SeqCst) > 1);
    assert_eq!(client.jobs(&WorkFilter::default(), 10).await.unwrap().len(), 1);

    let mut events = client.events(&client.room(job.room_id).await.unwrap());
    let sent = Vec::from_iter((0..20).map(|number| format!("message {number}")));
    for body in &sent {
        member.say(&format!("/api/rooms/{}", job.room_id), body).await;
    }
    let (mut received, before) = (Vec::new(), connections.load(Ordering::SeqCst));
    while received.len() < sent.len() {
        if let Event::Message(message) = events.next().await.unwrap() {
            received.push(message.body);
        }
    }
    assert_eq!(received, sent);
    assert!(connections.load(Ordering::SeqCst) > before + 1, "the stream was never cut");
}

#[tokio::test]
async fn the_command_prints_each_console_line_once_although_its_connection_is_cut() {
    let world = World::new().await;
    let (url, connections) = lossy_relay(&world, |_| 8000).await;
    let job =
        client(&world, MEMBER1).await.submit_job("app", Some("topic"), &Request::new("go")).await.unwrap();
    let id = job.id.to_string();
    let sandbox = world.start_job(&id).await;
    let run = start_command(&url, &token(&world, MEMBER1).await, &["attach", &id]);
    let lines = Vec::from_iter((0..30).map(|number| format!("line {number} {}", "x".repeat(1000))));
    for (number, line) in lines.iter().enumerate() {
        let batch = json!({"first_number": number, "events": [{"kind": "text", "text": line}]});
        assert_eq!(sandbox.call(&format!("dispatches/{id}/events"), batch).await.0, 200);
        run.shows(line).await;
    }
    sandbox.deliver("topic", "Done.").await;
    let console = run.exits(0).await;
    assert_eq!(Vec::from_iter(console.lines().filter(|line| line.starts_with("line "))), lines);
    assert!(connections.load(Ordering::SeqCst) > 3, "the stream was never cut");
}

#[tokio::test]
async fn ctrl_c_before_the_answer_names_the_job_that_may_have_started() {
    let world = World::new().await;
    let (url, _) = lossy_relay(&world, |_| 1).await;
    let run = start_command(&url, &token(&world, MEMBER1).await, &["run", "--repository", "app", "go"]);
    eventually_equal("1", async || world.database.read("SELECT count(*) FROM dispatches").await).await;
    Shell::new("").run(&format!("kill -INT {}", run.process_id())).await;
    let console = run.exits(130).await;
    let id = world.database.read("SELECT id FROM dispatches").await;
    assert_contains(console, &format!("Before you send it again, try: hangar view {id}"));
}

#[tokio::test]
async fn lists_of_work_are_filtered() {
    let world = World::new().await;
    let (owner, admin) = (client(&world, MEMBER1).await, client(&world, ADMIN).await);
    let (open, closed) =
        (world.open(MEMBER1, "one").await.unwrap().id, world.open(MEMBER1, "two").await.unwrap().id);
    let others = world.open(MEMBER2, "three").await.unwrap().id;
    owner.close_session(closed).await.unwrap();
    for (filter, expected) in [
        (json!({"person": "Member1@Example.com"}), vec![closed, open]),
        (json!({"open": true, "repository": "app"}), vec![others, open]),
        (json!({"branch": "two"}), vec![closed]),
        (json!({"id": others.short()}), vec![others]),
        (json!({"repository": "other"}), vec![]),
    ] {
        let found = admin.sessions(&serde_json::from_value(filter.clone()).unwrap(), 10).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|session| session.id)), expected, "{filter}");
    }
}
