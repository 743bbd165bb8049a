//! Checks Postgres's catalog, so that no new table, view or grant can bypass row-level security unnoticed.

use std::collections::BTreeSet;

use hangar_tests::released::surface::EXPOSED_FUNCTIONS;

use crate::harness::database::Database;

pub const RELATIONS: &str = "FROM pg_class WHERE relnamespace = 'public'::regnamespace";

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
async fn the_exposed_functions_are_those_on_the_committed_list() {
    let found = Database::new().await.read(EXPOSED_FUNCTIONS).await;
    let listed =
        include_str!("../../../libs/store/exposed.txt").lines().filter(|line| !line.starts_with('#'));
    let (found, listed) = (BTreeSet::from_iter(found.lines()), BTreeSet::from_iter(listed));
    let gone = Vec::from_iter(listed.difference(&found).copied());
    assert!(gone.is_empty(), "older services call these during an upgrade, so they must stay: {gone:#?}");
    let new = Vec::from_iter(found.difference(&listed).copied());
    assert!(new.is_empty(), "add these lines to libs/store/exposed.txt:\n{}\n", new.join("\n"));
}
