//! The rules that hold even if every service were rewritten.

use hangar_store::app::AppStore;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::json;

use crate::harness::World;
use crate::harness::database::Database;

const ROLES: [&str; 3] = ["hangar_app", "hangar_gateway", "hangar_operator"];
const RELATIONS: &str = "FROM pg_class WHERE relnamespace = 'public'::regnamespace";

#[tokio::test]
async fn every_table_forces_row_security_and_no_view_or_function_leads_round_it() {
    let database = Database::new().await;
    let forced = format!(
        "SELECT DISTINCT relrowsecurity AND relforcerowsecurity {RELATIONS} AND relkind IN ('r', 'p')"
    );
    assert_eq!(database.read(&forced).await, "t");
    assert_eq!(
        database.read(&format!("SELECT DISTINCT reloptions {RELATIONS} AND relkind = 'v'")).await,
        "{security_invoker=true}"
    );
    assert_eq!(
        database.read(&format!("SELECT DISTINCT relowner::regrole {RELATIONS}")).await,
        "hangar_owner"
    );
    let paths =
        "SELECT DISTINCT proconfig[1] FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND prosecdef";
    assert_eq!(database.read(paths).await, "search_path=public, pg_temp");
    let powers = "SELECT DISTINCT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname LIKE 'hangar%'";
    assert_eq!(database.read(powers).await, "f");
}

#[tokio::test]
async fn the_grants_are_those_on_the_committed_list() {
    let grants = "
        SELECT line FROM (
          SELECT relname::text AS object, relowner AS owner, relacl AS acl FROM pg_class WHERE relnamespace = 'public'::regnamespace
          UNION ALL SELECT relname || '.' || attname, relowner, attacl FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
            WHERE relnamespace = 'public'::regnamespace
          UNION ALL SELECT proname || CASE WHEN prosecdef THEN '' ELSE ' (invoker)' END, proowner, coalesce(proacl, acldefault('f', proowner))
            FROM pg_proc WHERE pronamespace = 'public'::regnamespace
        ) objects, aclexplode(acl), concat_ws(' ', grantee::regrole, privilege_type, object) line
        WHERE grantee <> owner ORDER BY line COLLATE \"C\"";
    let found = Database::new().await.read(grants).await;
    assert!(found == include_str!("grants.txt").trim(), "the grants differ from grants.txt:\n{found}\n");
}

#[tokio::test]
async fn the_server_reads_nothing_without_a_person_and_no_service_writes_directly() {
    let world = World::new().await;
    let sandbox = world.sandbox(MEMBER2, "topic").await;
    let turn = world
        .caller(ADMIN)
        .await
        .create(&format!("/api/sessions/{}/dispatches", sandbox.session), json!({"prompt": "go"}))
        .await;
    sandbox.call("claim", json!(null)).await;
    let events = json!({"first_number": 0, "events": [{"kind": "text", "text": "hi"}]});
    sandbox.call(&format!("dispatches/{}/events", turn["id"].as_str().unwrap()), events).await;
    sandbox.shell.run("commit a; git push -q origin topic").await;
    let database = &world.database;
    database.migrate("hangar_owner", &[MEMBER2]).await.unwrap();

    let as_person = async |email: &str| {
        format!(
            "SET app.user_id = '{}';",
            database.read(&format!("SELECT id FROM people WHERE email = '{email}'")).await
        )
    };
    let (admin, member, removed) =
        (as_person(ADMIN).await, as_person(MEMBER2).await, as_person(MEMBER1).await);
    let reused = format!("BEGIN; {} COMMIT;", admin.replace("SET", "SET LOCAL"));
    for relation in
        database.read(&format!("SELECT relname {RELATIONS} AND relkind IN ('r', 'v')")).await.lines()
    {
        let any = async |role, prelude: &str| {
            database.sql(role, &format!("{prelude} SELECT count(*) > 0 FROM {relation}")).await
        };
        for role in ["hangar_gateway", "hangar_operator"] {
            assert_contains(any(role, &admin).await.unwrap_err(), "permission denied");
        }
        if ["_sqlx_migrations", "sign_ins"].contains(&relation) {
            assert_contains(any("hangar_app", &admin).await.unwrap_err(), "permission denied");
            continue;
        }
        assert_eq!(any("hangar_app", &admin).await.unwrap(), "t", "{relation}");
        assert_eq!(any("hangar_app", &member).await.unwrap() == "t", relation != "audit_log", "{relation}");
        for nobody in ["", &removed, &reused] {
            assert_eq!(any("hangar_app", nobody).await.unwrap(), "f", "{relation} after {nobody:?}");
        }
    }
    for role in ROLES {
        for statement in [
            "UPDATE audit_log SET action = 'x'",
            "DELETE FROM audit_log",
            "TRUNCATE audit_log",
            "DELETE FROM creator_records",
            "UPDATE people SET role = 'admin'",
            "SELECT companion_token_hash FROM sandboxes",
            "SELECT sync_roster('{}', '{}')",
        ] {
            assert_contains(
                database.sql(role, &format!("{admin} {statement}")).await.unwrap_err(),
                "permission denied",
            );
        }
    }
    let open = format!("{removed} SELECT app_open_session('app', NULL, NULL, false, NULL)");
    assert_contains(database.sql("hangar_app", &open).await.unwrap_err(), "names no one on the roster");
}

#[tokio::test]
async fn a_role_that_escapes_the_policies_is_refused() {
    let database = Database::new().await;
    AppStore::connect(&database.url("hangar_app")).await.unwrap();
    for role in ["postgres", "hangar_owner"] {
        assert_contains(
            AppStore::connect(&database.url(role)).await.err().unwrap(),
            "not subject to row-level security",
        );
    }
    assert_contains(database.migrate("postgres", &[]).await.unwrap_err(), "must not run as a superuser");
}

#[tokio::test]
async fn leaving_the_roster_ends_sign_ins_and_sessions_and_keeps_records() {
    let world = World::new().await;
    let (leaver, stayer) = (world.sandbox(MEMBER1, "one").await, world.sandbox(MEMBER2, "two").await);
    leaver.shell.run("commit a; git push -q origin one").await;
    let caller = world.caller(MEMBER1).await;
    world.database.migrate("hangar_owner", &[" Member2@Example.com ", MEMBER2]).await.unwrap();

    assert_eq!(caller.call(reqwest::Method::GET, "/api/me", json!(null)).await.0, 401);
    assert_eq!(leaver.call("claim", json!(null)).await.1["reason"], "Revoked");
    stayer.shell.run("git fetch").await;
    assert_eq!(world.open(MEMBER1, "new").await.unwrap_err().reason, "NotOnRoster");
    assert_eq!(world.open(MEMBER2, "one").await.unwrap_err().reason, "BranchCreatedByAnother");
    let changes = "SELECT action, count(*) FROM audit_log WHERE action LIKE 'roster%' GROUP BY 1 ORDER BY 1";
    assert_eq!(world.database.read(changes).await, "roster.removed 1\nroster.set 3");
}
