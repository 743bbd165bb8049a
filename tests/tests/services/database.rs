//! Tests the rules that Postgres itself enforces, by running SQL as each service's role.

use std::time::Duration;

use hangar_domain::token::SignInToken;
use hangar_store::app::{AppStore, Proof};
use hangar_tests::events::Events;
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use reqwest::Method;
use serde_json::{Value, json};

use crate::catalog::RELATIONS;
use crate::harness::World;
use crate::harness::database::{Database, ROLES};

const APP: &str = "hangar_app";
const DENIED: &str = "permission denied";
const AGAINST_POLICY: &str = "violates row-level security policy";

/// Starts an install with a row in every table that the admin may read, and removes member 1 from its roster. The
/// returned stream keeps the admin present in a room.
async fn populated() -> (World, Events) {
    let world = World::new().await;
    let (sandbox, admin) = (world.sandbox(MEMBER2, "topic").await, world.caller(ADMIN).await);
    let room = admin.room_of(sandbox.session).await;
    let request = admin.say(&room, "@claude go, and tell @member2").await;
    sandbox.answer(json!([{"kind": "text", "text": "hi"}]), "done").await;
    sandbox.shell.run("commit a; commit b; git push -q origin topic").await;
    let file = json!({"path": "a", "status": "added", "added": 1, "removed": 0, "is_binary": false, "is_generated": false});
    assert_eq!(sandbox.call("diff", json!({"files": [file]})).await.0, 200);
    world.database.give_pull_request(sandbox.session).await;
    let tokens = r#"{"input": 1, "output": 1, "cache_read": 0, "cache_write": 0}"#;
    world.database.read(&format!("SELECT gateway_meter(id, 'model', '{tokens}', 1) FROM dispatches")).await;
    admin
        .call(Method::PUT, &format!("/api/messages/{}/reactions/👍", text(&request["id"])), Value::Null)
        .await;
    admin.post(&format!("{room}/read"), json!({"number": 1})).await;
    let (_, file) = admin.upload("notes.txt", "notes").await;
    admin.create(&format!("{room}/messages"), json!({"body": "", "attachments": [file["id"]]})).await;
    admin.create("/api/tokens", json!({"name": "ci"})).await;
    admin.create("/api/companions", json!({"name": "laptop"})).await;
    admin.create("/api/jobs", json!({"repository": "app", "prompt": "go"})).await;
    let schedule =
        admin.create("/api/schedules", json!({"repository": "app", "cron": "@daily", "prompt": "go"})).await;
    admin.create(&format!("/api/schedules/{}/run", text(&schedule["id"])), Value::Null).await;
    admin.say(&admin.room("private", &[MEMBER1]).await, "secret").await;
    world.operator.offer_self_service(&Default::default()).await.unwrap();
    let mut events = Events::open(&admin, &room, None).await;
    events.until("presence").await;
    world.database.migrate("hangar_owner", &[MEMBER2]).await.unwrap();
    (world, events)
}

#[tokio::test]
async fn slow_the_server_reads_nothing_without_a_person_and_no_other_service_reads_at_all() {
    let (World { database, server: _running, .. }, _present) = populated().await;
    let closed = [
        "_sqlx_migrations",
        "sign_ins",
        "terminal_logins",
        "rate_limits",
        "access_lists",
        "checkpoints",
        "waiting_line",
        "delivery_grants",
        "forge_tasks",
        "forge_triggers",
        "own_commits",
        "repository_probes",
        "checkups",
        "inbox",
        "pull_request_events",
        "gateway_authority",
        "preview_passes",
        "preview_calls",
        "cache_requests",
        "cache_archives",
        "web_repositories",
        "install_budgets",
        "budget_warnings",
        "slack_threads",
        "slack_tasks",
        "notification_choices",
        "pod_counts",
        "daily_spending",
    ];
    let admins_own = [
        "audit_log",
        "pushed_commits",
        "personal_tokens",
        "api_tokens",
        "read_marks",
        "room_members",
        "api_members",
        "companions",
        "api_companions",
        "schedules",
        "schedule_runs",
        "api_schedules",
        "self_service_offer",
        "api_repository_details",
    ];
    let id = database.read(&format!("SELECT id FROM people WHERE email = '{ADMIN}'")).await;
    let reused = format!("RESET app.user_id; BEGIN; SET LOCAL app.user_id = '{id}'; COMMIT;");
    for relation in
        database.read(&format!("SELECT relname {RELATIONS} AND relkind IN ('r', 'v')")).await.lines()
    {
        let any = format!("SELECT count(*) > 0 FROM {relation}");
        for role in ROLES.iter().filter(|role| **role != APP || closed.contains(&relation)) {
            assert_contains(database.acting(role, ADMIN, &any).await.unwrap_err(), DENIED);
        }
        if closed.contains(&relation) {
            continue;
        }
        assert_eq!(database.acting(APP, ADMIN, &any).await.unwrap(), "t", "{relation}");
        assert_eq!(
            database.acting(APP, MEMBER2, &any).await.unwrap() == "f",
            admins_own.contains(&relation),
            "{relation}"
        );
        assert_eq!(database.acting(APP, MEMBER1, &any).await.unwrap(), "f", "{relation}");
        assert_eq!(database.acting(APP, ADMIN, &format!("{reused} {any}")).await.unwrap(), "f", "{relation}");
        assert_eq!(database.sql(APP, &any).await.unwrap(), "f", "{relation}");
    }
}

#[tokio::test]
async fn no_service_writes_the_record_directly() {
    let database = Database::new().await;
    for role in ROLES {
        for statement in [
            "UPDATE audit_log SET action = 'x'",
            "DELETE FROM audit_log",
            "TRUNCATE audit_log",
            "INSERT INTO audit_log (action) VALUES ('x')",
            "DELETE FROM creator_records",
            "UPDATE creator_records SET person_id = NULL",
            "INSERT INTO creator_records DEFAULT VALUES",
            "UPDATE people SET given_role = 'admin'",
            "INSERT INTO people (email) VALUES ('a@example.com')",
            "DELETE FROM people",
            "DELETE FROM messages",
            "UPDATE messages SET body = ''",
            "INSERT INTO messages (dispatch_id) VALUES (NULL)",
            "INSERT INTO console_events DEFAULT VALUES",
            "INSERT INTO room_events DEFAULT VALUES",
            "INSERT INTO room_members DEFAULT VALUES",
            "UPDATE rooms SET session_id = NULL",
            "DELETE FROM rate_limits",
            "SELECT companion_token_hash FROM sandboxes",
            "SELECT token_hash FROM personal_tokens",
            "SELECT sync_roster('{}', '{}')",
            "SELECT tell(NULL, 'x')",
        ] {
            assert_contains(database.acting(role, ADMIN, statement).await.unwrap_err(), DENIED);
        }
        let swept = database.acting(role, ADMIN, "SELECT retention_sweep(1, 1)").await;
        assert_eq!(swept.is_ok(), role == "hangar_retention", "{swept:?}");
    }
    let open = "SELECT app_open_session('app', NULL, NULL, false, NULL, NULL)";
    assert_contains(database.sql(APP, open).await.unwrap_err(), "names no one on the roster");
    let promote = format!("SELECT app_set_role('{MEMBER1}', 'admin')");
    assert_contains(database.acting(APP, MEMBER1, &promote).await.unwrap(), "NotAnAdmin");
}

#[tokio::test]
async fn a_person_writes_only_as_themselves_and_only_where_they_can_read() {
    let (World { database, .. }, _) = populated().await;
    let find = async |table: &str, condition: &str| {
        database.read(&format!("SELECT id FROM {table} WHERE {condition}")).await
    };
    let (open, private) =
        (find("rooms", "name LIKE 'session%'").await, find("rooms", "name = 'private'").await);
    let (seen, unseen) = (find("messages", "body = 'done'").await, find("messages", "body = 'secret'").await);
    let (me, other) =
        ("current_person()", format!("'{}'", find("people", &format!("email = '{ADMIN}'")).await));
    for (insert, allowed, forbidden) in [
        (
            "messages (room_id, author_id, author_kind, body) VALUES ('PLACE', WHO, 'user', 'x')",
            &open,
            &private,
        ),
        ("reactions (message_id, person_id, emoji) VALUES ('PLACE', WHO, 'x')", &seen, &unseen),
        ("read_marks VALUES ('PLACE', WHO, 1)", &open, &private),
        (
            "presence (room_id, person_id, stream_id, until) VALUES ('PLACE', WHO, gen_random_uuid(), now())",
            &open,
            &private,
        ),
    ] {
        let attempt = async |email, place: &str, who: &str| {
            database
                .acting(
                    APP,
                    email,
                    &format!("INSERT INTO {}", insert.replace("PLACE", place).replace("WHO", who)),
                )
                .await
        };
        attempt(MEMBER2, allowed, me).await.unwrap();
        assert_contains(attempt(MEMBER2, forbidden, me).await.unwrap_err(), AGAINST_POLICY);
        assert_contains(attempt(MEMBER2, allowed, &other).await.unwrap_err(), AGAINST_POLICY);
        assert_contains(attempt(MEMBER1, allowed, me).await.unwrap_err(), AGAINST_POLICY);
    }
    for (kind, author) in [("agent", "NULL"), ("system", "NULL"), ("user", "NULL"), ("agent", me)] {
        let forged = format!(
            "INSERT INTO messages (room_id, author_kind, author_id, body) VALUES ('{open}', '{kind}', {author}, 'x')"
        );
        assert_contains(database.acting(APP, ADMIN, &forged).await.unwrap_err(), AGAINST_POLICY);
    }
    assert_eq!(database.acting(APP, MEMBER2, "DELETE FROM reactions RETURNING emoji").await.unwrap(), "x");

    // SECURITY DEFINER functions see every row, so they must enforce the same rules themselves.
    let intrusion = format!(
        "SELECT app_mention(gen_random_uuid(), '{private}', gen_random_uuid(), 'x', 'x');
         SELECT app_set_member('{private}', '{MEMBER2}', 'owner')->>'reason';
         SELECT count(*) FROM app_search('secret', NULL, NULL, 10)"
    );
    assert_eq!(database.acting(APP, MEMBER2, &intrusion).await.unwrap(), "\nNotFound\n0");
    assert_eq!(
        database
            .read(&format!("SELECT count(*) FROM messages WHERE room_id = '{private}' AND body = 'x'"))
            .await,
        "0"
    );
    let opening =
        format!("UPDATE rooms SET session_id = (SELECT id FROM sessions LIMIT 1) WHERE id = '{private}'");
    assert_contains(
        database.sql("hangar_owner", &opening).await.unwrap_err(),
        "never becomes a session room",
    );
}

#[tokio::test]
async fn a_role_that_escapes_the_policies_is_refused_by_the_services_and_by_this_suite() {
    let database = Database::new().await;
    AppStore::connect(&database.url(APP)).await.unwrap();
    for role in ["postgres", "hangar_owner"] {
        assert_contains(
            AppStore::connect(&database.url(role)).await.err().unwrap(),
            "not subject to row-level security",
        );
        assert_contains(
            database.acting(role, ADMIN, "SELECT 1").await.unwrap_err(),
            "escapes row-level security",
        );
    }
    assert_contains(database.migrate("postgres", &[]).await.unwrap_err(), "must not run as a superuser");
}

#[tokio::test]
async fn a_request_that_is_dropped_at_any_point_leaves_no_identity_on_its_connection() {
    let database = Database::new().await;
    let store = AppStore::connect(&database.url(APP)).await.unwrap();
    let token = SignInToken::generate().hash();
    store.sign_in(&ADMIN.parse().unwrap(), &token, Duration::from_secs(600)).await.unwrap().unwrap();
    let person = store.authenticate(Proof { token, personal: false }).await.unwrap().unwrap();
    let mut dropped = 0;
    for polls in (1..12).cycle().take(110) {
        let mut request = Box::pin(person.overview());
        let mut finished = false;
        for _ in 0..polls {
            finished = finished || futures::poll!(&mut request).is_ready();
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        dropped += usize::from(!finished);
    }
    assert!(dropped >= 20, "only {dropped} requests were cut short");
    // The identity is local to a transaction, so it can linger only in one that is left open.
    let open = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = 'hangar_app' AND state <> 'idle'";
    hangar_tests::eventually_equal("0", async || database.sql("postgres", open).await.unwrap()).await;
}
