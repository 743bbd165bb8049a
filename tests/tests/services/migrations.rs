//! Tests how a migration behaves beside running services, other builds and objects that are not Hangar's.

use std::collections::BTreeSet;
use std::time::Duration;

use hangar_store::schema;
use hangar_tests::released::Release;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually_equal};
use sqlx::{Connection, PgConnection};

use crate::harness::TRUSTED;
use crate::harness::database::Database;
use crate::harness::program::Program;

const OWNER: &str = "hangar_owner";

async fn migrate(database: &Database) {
    database.migrate(OWNER, &[MEMBER1, MEMBER2]).await.unwrap();
}

/// Makes the database look as if an earlier build had installed its functions, so that a migration replaces them.
async fn forget_schema_version(database: &Database) {
    database.read(&format!("DELETE FROM _sqlx_migrations WHERE version = {}", schema::version())).await;
}

async fn wait_until_blocked(database: &Database, sessions: usize) {
    let blocked = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually_equal(&sessions.to_string(), async || database.sql("postgres", blocked).await.unwrap()).await;
}

#[tokio::test]
async fn an_older_build_leaves_a_newer_schema_alone_and_still_applies_its_roster() {
    let database = Database::new().await;
    let newer_function =
        "CREATE OR REPLACE FUNCTION web_name(id uuid) RETURNS text LANGUAGE sql AS $$ SELECT 'newer' $$";
    let call = "SELECT web_name('00000000-0000-0000-0000-000000000000')";
    database.read(newer_function).await;
    forget_schema_version(&database).await;
    migrate(&database).await;
    assert_contains(database.read(call).await, "web-");

    database.read(newer_function).await;
    database
        .read(&format!("UPDATE _sqlx_migrations SET version = 9999 WHERE version = {}", schema::version()))
        .await;
    database.migrate(OWNER, &["new@example.com"]).await.unwrap();
    assert_eq!(database.read(&format!("{call}, schema_version()")).await, "newer 9999");
    // Every release's migration Job makes this call after a rollback, so its signature must never change.
    assert_eq!(database.read("SELECT to_regprocedure('sync_roster(text[], text[])') IS NULL").await, "f");
    assert_contains(database.read("SELECT email FROM people").await, "new@example.com");
}

#[tokio::test]
async fn a_service_waits_until_the_schema_has_its_version() {
    let database = Database::restored(&Release::of("fce93a2")).await;
    let env = [("HANGAR_DATABASE_URL", database.url("hangar_app")), (TRUSTED.0, TRUSTED.1.into())];
    let server = Program::spawn("hangar-server", &env);
    server.logs(&format!("its schema is at version 22, and this release needs {}", schema::version())).await;
    assert!(!server.log().contains(r#""message":"ready""#));
    migrate(&database).await;
    server.logs(r#""message":"ready""#).await;
}

#[tokio::test]
async fn a_migration_that_waits_for_a_long_transaction_does_not_hold_up_other_queries() {
    let database = Database::new().await;
    forget_schema_version(&database).await;
    let mut connection = PgConnection::connect(&database.url(OWNER)).await.unwrap();
    let mut backup = connection.begin().await.unwrap();
    sqlx::query("LOCK TABLE sessions IN ACCESS SHARE MODE").execute(&mut *backup).await.unwrap();
    let meanwhile = async {
        wait_until_blocked(&database, 1).await;
        let query =
            tokio::time::timeout(Duration::from_secs(20), database.read("SELECT count(*) FROM sessions"));
        assert_eq!(query.await.expect("the query waits behind the migration"), "0");
        assert_ne!(database.read("SELECT schema_version()").await, schema::version().to_string());
        backup.commit().await.unwrap();
    };
    tokio::join!(migrate(&database), meanwhile);
    assert_eq!(database.read("SELECT schema_version()").await, schema::version().to_string());
}

#[tokio::test]
async fn a_retired_function_is_dropped_only_after_the_calls_in_flight() {
    let database = Database::new().await;
    forget_schema_version(&database).await;
    database.read("CREATE FUNCTION see_off() RETURNS int LANGUAGE sql AS 'SELECT 7'; CREATE SCHEMA other; CREATE TABLE other.t ()").await;
    let mut connection = PgConnection::connect(&database.url(OWNER)).await.unwrap();
    let mut call = connection.begin().await.unwrap();
    sqlx::query("LOCK TABLE other.t").execute(&mut *call).await.unwrap();
    let in_flight = async {
        eventually_equal(&schema::version().to_string(), async || {
            database.read("SELECT schema_version()").await
        })
        .await;
        assert_eq!(sqlx::query_scalar::<_, i32>("SELECT see_off()").fetch_one(&mut *call).await.unwrap(), 7);
        call.commit().await.unwrap();
    };
    tokio::join!(migrate(&database), in_flight);
    assert_contains(database.sql(OWNER, "SELECT see_off()").await.unwrap_err(), "does not exist");
}

#[tokio::test]
async fn a_migration_removes_stray_grants_and_policies_and_keeps_what_an_administrator_added() {
    let database = Database::new().await;
    let added = "CREATE FUNCTION dba_report() RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE VIEW dba_view AS SELECT 1 AS one; GRANT SELECT ON dba_view TO hangar_app;
        GRANT SELECT ON audit_log TO pg_monitor; CREATE POLICY monitor ON audit_log TO pg_monitor USING (true)";
    database.sql("postgres", added).await.unwrap();
    let by_the_owner =
        "CREATE FUNCTION dba_hook() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER dba_hook AFTER INSERT ON audit_log EXECUTE FUNCTION dba_hook()";
    database.read(by_the_owner).await;
    let expected = database.definitions().await;
    database.read("GRANT SELECT ON checkpoints TO hangar_app; CREATE POLICY stray ON checkpoints TO hangar_app USING (true)").await;
    assert!(database.definitions().await != expected);
    forget_schema_version(&database).await;
    migrate(&database).await;
    let sorted = |text: &str| BTreeSet::from_iter(text.lines().map(str::to_owned));
    let (found, expected) = (sorted(&database.definitions().await), sorted(&expected));
    assert_eq!(Vec::from_iter(found.symmetric_difference(&expected)), [""; 0]);
}
