//! Tests who may write and read the setup cache, and what the gateway keeps of it, on its disk and in a real bucket.

use std::path::Path;

use hangar_domain::ability::Ability;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::ids::SessionId;
use hangar_store::operator::{AccessList, RepositoryRow};
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually, eventually_equal};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::program::fresh_address;
use crate::harness::{Sandbox, World};

const MIB: usize = 1024 * 1024;

fn key(digit: char) -> String {
    digit.to_string().repeat(64)
}

async fn world_with(env: &[(&str, String)]) -> World {
    let mut world = World::new().await;
    let folder = [("HANGAR_CACHE_DIR", world.secrets.path().join("caches").display().to_string())];
    world.gateway = world.another_gateway(&[&folder, env].concat()).await;
    world
}

/// Makes a request to the gateway with the agent's token, and returns the status and the body.
async fn call(world: &World, sandbox: &Sandbox, method: Method, path: &str, body: String) -> (u16, String) {
    let request = sandbox.request(method, format!("{}/{path}", world.gateway.url(8080)));
    let response = request.header("content-type", "application/json").body(body).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn get(world: &World, sandbox: &Sandbox, digit: char) -> (u16, String) {
    call(world, sandbox, Method::GET, &format!("cache/setup/{}", key(digit)), String::new()).await
}

async fn put(world: &World, sandbox: &Sandbox, part: &str, digit: char, body: &str) -> (u16, String) {
    call(world, sandbox, Method::PUT, &format!("cache/{part}/{}", key(digit)), body.into()).await
}

/// Has a sandbox ask for a cache, and returns the id of the builder that is then open, or nothing.
async fn request(world: &World, sandbox: &Sandbox, digit: char, is_damaged: bool) -> String {
    let wanted = json!({"key": key(digit), "is_damaged": is_damaged}).to_string();
    assert_eq!(call(world, sandbox, Method::POST, "cache/requests", wanted).await, (204, String::new()));
    world.database.read("SELECT id FROM sessions WHERE agentless = 'builder' AND state = 'open'").await
}

/// Returns a builder that has joined, and whose scripts have not begun.
async fn builder(world: &World, asker: &Sandbox, digit: char) -> Sandbox {
    let id = SessionId(request(world, asker, digit, false).await.parse().unwrap());
    let builder = world.launch(id, &SandboxSettings::default()).await;
    let (_, assignment) =
        builder.call("join", json!({"isolated": true, "abilities": Ability::names()})).await;
    assert_eq!(
        json!([assignment["job"]["agentless"], assignment["base_branch"]]),
        json!(["builder", "main"])
    );
    builder
}

async fn finish(builder: &Sandbox, phase: &str, message: &str) {
    let report = json!({"phase": phase, "cause": {"reason": "CacheBuilt", "message": message}});
    assert_eq!(builder.call(&format!("dispatches/{}/finish", builder.session), report).await.0, 200);
}

async fn build(world: &World, digit: char, content: &str) {
    let builder = builder(world, &world.joined(MEMBER1, "").await, digit).await;
    builder.call("claim", Value::Null).await;
    assert_eq!(put(world, &builder, "setup", digit, content).await, (204, String::new()));
    finish(&builder, "Succeeded", "").await;
}

#[track_caller]
fn assert_refused((status, body): (u16, String), why: &str) {
    assert_eq!(status, 403, "{body}");
    assert_contains(body, why);
}

#[tokio::test]
async fn only_a_builder_writes_and_only_while_no_script_runs_and_only_starting_sandboxes_read() {
    let world = world_with(&[]).await;
    let reader = world.joined(MEMBER1, "").await;
    assert_eq!(get(&world, &reader, 'a').await.0, 404);
    assert_refused(put(&world, &reader, "clone", 'a', "poison").await, "only a builder may write");

    let builder = builder(&world, &reader, 'a').await;
    assert_eq!(put(&world, &builder, "clone", 'a', "the clone").await.0, 204);
    builder.call("setup", json!("")).await;
    for part in ["clone", "setup"] {
        assert_refused(put(&world, &builder, part, 'a', "poison").await, "while its scripts can run");
    }
    builder.call("claim", Value::Null).await;
    assert_eq!(put(&world, &builder, "setup", 'a', "the files").await.0, 204);
    let prompt = json!({"model": "claude-opus-5", "max_tokens": 1, "messages": []}).to_string();
    assert_refused(call(&world, &builder, Method::POST, "model/v1/messages", prompt).await, "has no agent");
    let grant = json!({"token": hangar_domain::token::GrantToken::generate().expose(), "old": "0".repeat(40), "new": "1".repeat(40)});
    assert_eq!(
        builder.call(&format!("dispatches/{}/grant", builder.session), grant).await.1["reason"],
        "NoAgent"
    );
    assert_eq!(get(&world, &reader, 'a').await.0, 404, "a cache counts once its builder has succeeded");

    finish(&builder, "Succeeded", "").await;
    assert_eq!(get(&world, &reader, 'a').await, (200, "the files".into()));
    assert_eq!(
        call(&world, &reader, Method::GET, "cache/clone", String::new()).await,
        (200, "the clone".into())
    );
    assert_eq!(get(&world, &reader, 'b').await.0, 404);
    assert_eq!(request(&world, &world.joined(MEMBER1, "").await, 'a', false).await, "");
    assert_eq!(request(&world, &reader, 'b', false).await, "", "a sandbox gets one builder at most");

    let member = world.caller(MEMBER1).await;
    member.create(&format!("/api/sessions/{}/dispatches", reader.session), json!({"prompt": "go"})).await;
    reader.call("claim", Value::Null).await;
    assert_refused(get(&world, &reader, 'a').await, "only a sandbox that is starting");
    assert_refused(put(&world, &reader, "setup", 'a', "poison").await, "only a builder may write");

    world.operator.put_repository(&RepositoryRow { name: "twin".into(), ..world.app.clone() }).await.unwrap();
    let session = member.create("/api/sessions", json!({"repository": "twin"})).await;
    let twin =
        world.launch(serde_json::from_value(session["id"].clone()).unwrap(), &Default::default()).await;
    twin.call("join", json!({"isolated": true})).await;
    assert_eq!(get(&world, &twin, 'a').await.0, 404);
    assert_ne!(
        request(&world, &world.joined(MEMBER1, "").await, 'a', true).await,
        "",
        "a damaged cache is built again"
    );
}

#[tokio::test]
async fn a_reader_must_be_allowed_all_that_the_builder_fetched() {
    let world = world_with(&[]).await;
    let url = world.backend.create_repository("library", "sha1").await;
    let access = Some(AccessList { people: vec![MEMBER1.parse().unwrap()], groups: Vec::new() });
    let library =
        RepositoryRow { name: "library".into(), url: url.parse().unwrap(), access, ..world.app.clone() };
    world.operator.put_repository(&library).await.unwrap();
    let (allowed, barred) = (world.joined(MEMBER1, "").await, world.joined(MEMBER2, "").await);
    let builder = builder(&world, &barred, 'a').await;
    builder.shell.run(&format!("git ls-remote {}", world.gateway.git("library"))).await;
    builder.call("claim", Value::Null).await;
    put(&world, &builder, "setup", 'a', "with the library").await;
    finish(&builder, "Succeeded", "").await;

    assert_refused(get(&world, &barred, 'a').await, "library");
    let outsider = world.caller(MEMBER2).await;
    let room = format!("/api/sessions/{}", allowed.session);
    assert_eq!(outsider.status(&room).await, 200);
    assert_eq!(get(&world, &allowed, 'a').await, (200, "with the library".into()));
    assert_eq!(outsider.status(&room).await, 404, "reading the cache counts as reading the library");
    assert_eq!(outsider.status(&format!("/api/dispatches/{}", builder.session)).await, 404);

    world
        .operator
        .put_repository(&RepositoryRow { also_read: Vec::new(), ..world.app.clone() })
        .await
        .unwrap();
    assert_eq!(get(&world, &world.joined(MEMBER1, "").await, 'a').await.0, 404);
}

#[tokio::test]
async fn a_failed_build_warns_the_room_and_is_neither_used_nor_repeated_at_once() {
    let world = world_with(&[("HANGAR_CACHE_MAX_ARCHIVE_MIB", "1".into())]).await;
    let asker = world.joined(MEMBER1, "").await;
    let builder = builder(&world, &asker, 'a').await;
    put(&world, &builder, "clone", 'a', "the clone").await;
    builder.call("claim", Value::Null).await;
    let (status, why) = put(&world, &builder, "setup", 'a', &"x".repeat(8 * MIB)).await;
    assert!(status == 413 && why.contains("limit of 1 MiB"), "{why}");
    finish(&builder, "Failed", "it is too large").await;

    let member = world.caller(MEMBER1).await;
    let said = member.transcript(&member.room_of(asker.session).await).await.join("\n");
    assert_contains(said, "setup runs in every sandbox: it is too large");
    assert_eq!(call(&world, &asker, Method::GET, "cache/clone", String::new()).await.0, 404);
    assert_eq!(request(&world, &world.joined(MEMBER1, "").await, 'a', false).await, "");
    assert_ne!(request(&world, &world.joined(MEMBER1, "").await, 'b', false).await, "");
}

#[tokio::test]
async fn old_caches_and_those_past_the_total_are_deleted_and_a_lost_one_is_built_again() {
    let world = world_with(&[("HANGAR_CACHE_MAX_TOTAL_MIB", "2".into())]).await;
    let (reader, folder) = (world.joined(MEMBER1, "").await, world.secrets.path().join("caches"));
    let files = || Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    for digit in ['a', 'b', 'c'] {
        build(&world, digit, &"x".repeat(MIB)).await;
    }
    assert_eq!(
        (get(&world, &reader, 'a').await.0, get(&world, &reader, 'b').await.0, files().len()),
        (404, 200, 2)
    );

    world.database.read("UPDATE cache_archives SET expires_at = now()").await;
    assert_eq!(get(&world, &reader, 'b').await.0, 404);
    build(&world, 'd', "small").await;
    assert_eq!(files().len(), 1);

    std::fs::remove_file(&files()[0]).unwrap();
    assert_eq!(get(&world, &reader, 'd').await.0, 404);
    assert_ne!(request(&world, &reader, 'd', false).await, "");
}

/// Starts SeaweedFS with the bucket `caches`, and returns its S3 endpoint.
async fn seaweedfs(folder: &Path) -> (String, Child) {
    let (ip, config) = (fresh_address(), folder.join("s3.json"));
    let keys = json!([{"accessKey": "key-id", "secretKey": "secret-key"}]);
    let identity =
        json!({"name": "hangar", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]});
    std::fs::write(&config, json!({"identities": [identity]}).to_string()).unwrap();
    let flags = format!(
        "server -dir={} -ip={ip} -ip.bind={ip} -master.volumeSizeLimitMB=64 -volume.max=20 -master.telemetry=false \
         -s3 -s3.config={}",
        folder.display(),
        config.display()
    );
    let log = std::fs::File::create(folder.join("log")).unwrap();
    let mut command = Command::new("weed");
    let server =
        command.args(flags.split_whitespace()).current_dir(folder).stderr(log).kill_on_drop(true).spawn();
    (format!("http://{ip}:8333"), server.unwrap())
}

#[tokio::test]
async fn slow_replicas_share_a_bucket_and_leave_the_rest_of_it_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (endpoint, _server) = seaweedfs(folder.path()).await;
    let write_keys = |secret: &str| {
        std::fs::write(folder.path().join("accessKeyId"), "key-id\n").unwrap();
        std::fs::write(folder.path().join("secretAccessKey"), secret).unwrap();
    };
    write_keys("secret-key\r\n");
    let env = [
        ("HANGAR_CACHE_BUCKET", "s3://caches/hangar/".into()),
        ("HANGAR_CACHE_ENDPOINT", format!("{endpoint}/")),
        ("HANGAR_CACHE_KEYS_DIR", folder.path().display().to_string()),
    ];
    let mut world = world_with(&env).await;
    let s3 = format!(
        "curl -fsS -m 20 --aws-sigv4 aws:amz:us-east-1:s3 -u key-id:secret-key -H x-amz-content-sha256:UNSIGNED-PAYLOAD {endpoint}/caches"
    );
    eventually(async || world.laptop.attempt(&format!("{s3} -X PUT")).await).await;
    eventually(async || world.laptop.attempt(&format!("{s3}/hangar/theirs -X PUT -d theirs")).await).await;

    let content = String::from_iter((0..12 * MIB / 8).map(|number| format!("{number:8}")));
    build(&world, 'a', &content).await;
    world.gateway = world.another_gateway(&env).await;
    let reader = world.joined(MEMBER1, "").await;
    assert!(get(&world, &reader, 'a').await == (200, content));

    write_keys("wrong");
    let (status, why) = get(&world, &reader, 'a').await;
    assert!(status == 502 && why.contains("bucket failed") && !why.contains("key-id"), "{why}");
    write_keys("secret-key");
    world.database.read("UPDATE cache_archives SET expires_at = now()").await;
    world.gateway = world.another_gateway(&env).await;
    let names = format!("{s3} | grep -o '<Key>[^<]*' | cut -c6-");
    eventually_equal("hangar/theirs", async || world.laptop.run(&names).await).await;
}
