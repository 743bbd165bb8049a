//! Tests the two promises against each recorded release: what it offered is still there, and what it stored still opens.

use std::path::Path;

use hangar_tests::released::surface::{self, Build};
use hangar_tests::released::{Release, losses};
use hangar_tests::scene::in_checkout;
use hangar_tests::web::Caller;
use hangar_tests::{MEMBER1, MEMBER2};

use crate::harness::database::Database;
use crate::harness::program::programs_folder;
use crate::harness::start_server;

#[tokio::test]
async fn no_part_of_a_combined_schema_in_the_apis_description_forbids_the_others_fields() {
    let database = Database::new().await;
    let server = start_server(&database).await;
    let openapi = Caller::anonymous(&server.url(8080)).get("/api/openapi.json").await;
    let schemas = openapi["components"]["schemas"].as_object().unwrap();
    let parts = Vec::from_iter(schemas.values().filter_map(|schema| schema["allOf"].as_array()).flatten());
    assert!(!parts.is_empty());
    for part in parts {
        let resolved = part["$ref"].as_str().map_or(part, |target| openapi.pointer(&target[1..]).unwrap());
        assert_ne!(resolved["additionalProperties"], false, "{part}");
    }
}

#[tokio::test]
async fn no_released_route_field_flag_chart_value_or_function_is_gone() {
    let database = Database::new().await;
    let server = start_server(&database).await;
    let openapi = Caller::anonymous(&server.url(8080)).get("/api/openapi.json").await;
    let tree = in_checkout("");
    let build = Build { tree: Path::new(&tree), programs: programs_folder(), openapi };
    let today = surface::of(&build, async |query| database.read(query).await).await;
    for release in Release::all() {
        let released = release.text("surface.txt");
        let gone: Vec<_> = released.lines().filter(|line| !today.contains(*line)).collect();
        assert!(gone.is_empty(), "programs may depend on these, so they must stay: {gone:#?}");
    }
}

#[tokio::test]
async fn migrating_a_released_database_keeps_every_row_and_gives_the_schema_of_a_new_install() {
    let fresh = Database::new().await.definitions().await;
    for release in Release::all() {
        let database = Database::restored(&release).await;
        let tables = database.read("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").await;
        database.read("CREATE SCHEMA earlier").await;
        for table in tables.lines() {
            database
                .read(&format!("CREATE TABLE earlier.{table} AS SELECT to_jsonb(t) AS row FROM {table} t"))
                .await;
            assert_ne!(database.read(&format!("SELECT count(*) FROM earlier.{table}")).await, "0", "{table}");
        }
        database.migrate("hangar_owner", &[MEMBER1, MEMBER2]).await.unwrap();
        for table in tables.lines() {
            let lost = format!(
                "SELECT row::text FROM earlier.{table} WHERE NOT EXISTS (SELECT FROM {table} t WHERE to_jsonb(t) @> row)"
            );
            assert_eq!(database.read(&lost).await, "", "{table} has lost these rows");
        }
        let migrated = database.definitions().await;
        assert_eq!(migrated.lines().zip(fresh.lines()).find(|(migrated, fresh)| migrated != fresh), None);
        assert_eq!(migrated.len(), fresh.len());
    }
}

#[tokio::test]
async fn the_api_gives_the_answers_that_the_release_gave_and_accepts_its_tokens() {
    for release in Release::all() {
        let database = Database::restored(&release).await;
        database.migrate("hangar_owner", &[MEMBER1, MEMBER2]).await.unwrap();
        let server = start_server(&database).await;
        for (email, answers) in release.json("answers.json").as_object().unwrap() {
            let person = Caller::sign_in(&server.url(8080), email).await;
            for (path, answer) in answers.as_object().unwrap() {
                assert_eq!(losses(path, answer, &person.get(path).await), [""; 0]);
            }
        }

        // The token has been ageing ever since it was recorded.
        database.read("UPDATE personal_tokens SET expires_at = now() + interval '1 day'").await;
        let script = Caller::anonymous(&server.url(8080)).bearing(release.text("personal-token.txt").trim());
        assert_eq!(script.get("/api/me").await["email"], MEMBER1);
    }
}
