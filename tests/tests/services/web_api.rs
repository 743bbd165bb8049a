//! Tests the web API: signing in, who may do what, error messages, and the list endpoints.

use hangar_store::operator::RepositoryRow;
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::program::Program;
use crate::harness::{TRUSTED, World};

#[tokio::test]
async fn trusted_login_takes_exact_settings_and_admits_only_the_roster() {
    let world = World::new().await;
    let anonymous = Caller::anonymous(&world.server.url(8080));
    assert_eq!(
        anonymous.post("/api/login", json!({"email": "outsider@example.com"})).await.1["reason"],
        "NotOnRoster"
    );
    assert_contains(
        anonymous.request(Method::GET, "/").send().await.unwrap().text().await.unwrap(),
        "Trusted login is on",
    );
    let caller = world.caller(" Member1@Example.com ").await;
    assert_eq!(caller.get("/api/me").await["email"], MEMBER1);
    let cross_site = caller.request(Method::POST, "/api/logout").header("sec-fetch-site", "cross-site");
    assert_eq!(cross_site.send().await.unwrap().status(), 403);
    assert_eq!(caller.post("/api/logout", Value::Null).await.0, 204);
    assert_eq!(caller.call(Method::GET, "/api/me", Value::Null).await.0, 401);

    let database = ("HANGAR_DATABASE_URL", world.database.url("hangar_app"));
    let off = Program::start("hangar-server", std::slice::from_ref(&database)).await;
    assert_eq!(
        Caller::anonymous(&off.url(8080)).post("/api/login", json!({"email": ADMIN})).await.1["detail"],
        "trusted login is off"
    );
    Program::spawn("hangar-server", &[database.clone(), (TRUSTED.0, "true".into())])
        .logs("invalid value")
        .await;
    let everywhere = [database, (TRUSTED.0, TRUSTED.1.into()), ("HANGAR_LISTEN", "0.0.0.0:0".into())];
    Program::spawn("hangar-server", &everywhere)
        .logs("also takes HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK")
        .await;
}

#[tokio::test]
async fn anyone_may_dispatch_and_cancel_but_only_the_owner_or_an_admin_may_close_a_session() {
    let world = World::new().await;
    let (owner, colleague, admin) =
        (world.caller(MEMBER1).await, world.caller(MEMBER2).await, world.caller(ADMIN).await);
    for closer in [&owner, &admin] {
        let session = owner
            .create("/api/sessions", json!({"repository": " App ", "branch": "", "title": "Fix\r\nit"}))
            .await;
        assert!(text(&session["branch"]).starts_with("hangar/session/") && session["room_id"].is_string());
        assert_eq!((text(&session["title"]), text(&session["phase"])), ("Fix it", "Pending"));
        let path = format!("/api/sessions/{}", text(&session["id"]));
        let ask = async || colleague.post(&format!("{path}/dispatches"), json!({"prompt": "a\r\nb\0"})).await;
        let (first, second) = (ask().await.1, ask().await.1);
        assert_contains(text(&first["brief"]), "from member2@example.com:\n<hangar-request>\na\nb\n");
        assert_eq!(
            owner.post(&format!("/api/dispatches/{}/cancel", text(&first["id"])), Value::Null).await.1["phase"],
            "Cancelled"
        );

        assert_eq!(colleague.call(Method::DELETE, &path, Value::Null).await.0, 403);
        assert_eq!(closer.call(Method::DELETE, &path, Value::Null).await.0, 204);
        assert_eq!(colleague.get(&path).await["phase"], "Closed");
        assert_eq!(
            owner.get(&format!("/api/dispatches/{}", text(&second["id"]))).await["phase"],
            "Cancelled"
        );
        assert_eq!(ask().await.1["reason"], "SessionClosed");
        world.server.logs(&format!(r#"\"session_id\": \"{}\""#, text(&session["id"]))).await;
    }
}

#[tokio::test]
async fn bad_requests_name_their_cause() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    let turns = format!("/api/sessions/{}/dispatches", world.open(ADMIN, "").await.unwrap().id);
    let absent = uuid::Uuid::nil();
    for (path, body, status, cause) in [
        ("/api/sessions", json!({"repository": "abs\0ent"}), 404, "no usable Repository named"),
        ("/api/sessions", json!({"repository": "app", "branch": "a..b"}), 422, "git does not allow it"),
        (
            "/api/sessions",
            json!({"repository": "app", "takeBranch": true}),
            422,
            "unknown field `takeBranch`",
        ),
        ("/api/sessions", json!({"repository": "app", "title": "x".repeat(201)}), 422, "at most 200"),
        (&turns, json!({"prompt": " "}), 422, "no visible text"),
        (&turns, json!({"prompt": "x".repeat(200_000)}), 422, "128 KiB"),
        (&format!("/api/sessions/{absent}/dispatches"), json!({"prompt": "x"}), 404, "no such session"),
        (&format!("/api/dispatches/{absent}"), Value::Null, 404, "no such dispatch"),
        ("/api/sessions/7", Value::Null, 400, "UUID"),
        ("/api/audit?comit=abcdef0", Value::Null, 422, "is not one of"),
        ("/api/audit?commit=abc", Value::Null, 422, "seven or more"),
        ("/api/audit?limit=501", Value::Null, 422, "from 1 to 500"),
        ("/api/branches?cursor=zz", Value::Null, 422, "cursor"),
    ] {
        let (found, problem) =
            admin.call(if body.is_null() { Method::GET } else { Method::POST }, path, body).await;
        assert_eq!(found, status, "{path}: {problem}");
        assert_contains(text(&problem["detail"]), cause);
    }
}

#[tokio::test]
async fn a_second_repository_resource_cannot_lift_a_protection() {
    let world = World::new().await;
    let twin = RepositoryRow { name: "twin".into(), protected_branches: vec![], ..world.app.clone() };
    world.operator.put_repository(&twin).await.unwrap();
    let open = async |branch| {
        world.caller(ADMIN).await.post("/api/sessions", json!({"repository": "twin", "branch": branch})).await
    };
    assert_eq!(open("release/1").await.1["reason"], "BranchProtected");
    assert_eq!(open("topic").await.0, 201);
    assert_eq!(world.open(MEMBER1, "topic").await.unwrap_err().reason, "BranchHeld");
}

#[tokio::test]
async fn one_query_says_who_asked_for_a_commit_and_the_lists_page_and_filter() {
    let world = World::new().await;
    let (sandbox, admin, colleague) =
        (world.sandbox(MEMBER1, "topic").await, world.caller(ADMIN).await, world.caller(MEMBER2).await);
    let turn = colleague
        .create(&format!("/api/sessions/{}/dispatches", sandbox.session), json!({"prompt": "go"}))
        .await;
    sandbox.call("claim", Value::Null).await;
    let first = sandbox
        .shell
        .run("commit a; git push -q origin topic topic:hangar/a topic:hangar/b; git rev-parse HEAD")
        .await;
    let second = sandbox.shell.run("commit b; git push -q origin topic; git rev-parse HEAD").await;
    sandbox.shell.fail("commit c; git push origin HEAD:main").await;
    world.open(MEMBER2, "held").await.unwrap();

    let found = admin.items(&format!("/api/audit?commit={}", second[..7].to_uppercase())).await;
    let fields = ["action", "person", "asked_by", "dispatch_id", "ref", "old_commit", "new_commit"]
        .map(|name| text(&found[0][name]));
    assert_eq!(
        fields,
        ["push.accepted", MEMBER1, MEMBER2, text(&turn["id"]), "refs/heads/topic", &first, &second]
    );
    assert!(found.len() == 1 && found[0]["sandbox_id"].is_string());
    let refused = admin
        .items("/api/audit?action=push.refused&person=Member1@example.com&repository=app&branch=main")
        .await;
    assert_eq!((refused.len(), text(&refused[0]["detail"]["reason"])), (1, "BranchProtected"));
    assert_eq!(colleague.call(Method::GET, "/api/audit", Value::Null).await.0, 403);
    for row in found.iter().chain(&refused) {
        world.gateway.logs(&format!(r#"\"id\": {},"#, row["id"])).await;
    }

    for list in ["/api/audit", "/api/branches"] {
        let (mut paged, mut cursor) = (Vec::new(), json!(""));
        while let Some(after) = cursor.as_str() {
            let page = admin.get(&format!("{list}?limit=3&cursor={after}")).await;
            paged.extend(page["items"].as_array().unwrap().clone());
            cursor = page["next"].clone();
        }
        assert!(paged.len() > 3 && paged == admin.items(list).await, "{list}");
    }
    let names = async |filter: &str| {
        let items = colleague.items(&format!("/api/branches?{filter}")).await;
        items.iter().map(|item| text(&item["branch"])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names("repository=app&held=true").await, "held topic");
    assert_eq!(names("person=member1@example.com&held=false").await, "hangar/a hangar/b");
    assert_eq!(names("repository=other").await, "");
    let topic = &colleague.items("/api/branches?branch=topic").await[0];
    assert_eq!(
        [&topic["creator"]["first_commit"], &topic["last_commit"], &topic["hold"]["person"]].map(text),
        [&first, &second, MEMBER1]
    );
}
