//! The rules for changing the schema that can be checked without a database.

use std::collections::BTreeSet;

use regex::Regex;
use sha2::{Digest, Sha256};

use super::{TOPICS, script, versions};
use crate::migrate::MIGRATOR;

/// Up to here, the migrations also hold functions, views, triggers, policies and grants.
const LAST_MIGRATION_WITH_CODE: i64 = 22;

/// The version is part of the digest, so that a changed schema cannot keep its number.
fn digest(version: i64) -> String {
    hex::encode(&Sha256::digest(format!("{version}\n{}", script()))[..8])
}

fn without_comments(sql: &str) -> String {
    Regex::new("--.*").unwrap().replace_all(sql, "").into_owned()
}

#[test]
fn every_change_to_the_schema_or_the_tables_raises_the_version() {
    let (version, recorded) = versions().last().unwrap_or_default();
    let last_migration = MIGRATOR.iter().map(|migration| migration.version).max().unwrap();
    let next = version.max(last_migration) + 1;
    assert!(
        version > last_migration && recorded == digest(version),
        "the schema has changed; add this line to libs/store/schema-versions.txt:\n{next} {}\n",
        digest(next)
    );
}

#[test]
fn no_version_is_used_twice() {
    let listed: Vec<_> = versions().map(|(version, _)| version).collect();
    assert!(listed.is_sorted_by(|earlier, later| earlier < later), "{listed:?}");
    for migration in MIGRATOR.iter() {
        let version = migration.version;
        assert!(
            !listed.contains(&version),
            "give the migration {version} a number above those in {listed:?}"
        );
    }
}

#[test]
fn every_file_in_the_folder_is_installed() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/schema")).unwrap();
    let files: BTreeSet<_> = folder.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(files, TOPICS.iter().map(|(name, _)| format!("{name}.sql")).collect());
}

#[test]
fn code_is_in_the_topics_and_tables_are_in_the_migrations() {
    let code = Regex::new(
        r"(?i)\b((CREATE( OR REPLACE)?|ALTER|DROP) (FUNCTION|PROCEDURE|VIEW|TRIGGER|POLICY)|GRANT|REVOKE|expose)\b",
    )
    .unwrap();
    for migration in MIGRATOR.iter().filter(|migration| migration.version > LAST_MIGRATION_WITH_CODE) {
        let sql = without_comments(migration.sql.as_str());
        assert_eq!(code.find(&sql), None, "move this from the migration {} to schema/", migration.version);
    }
    let tables = Regex::new(r"(?im)^(CREATE|ALTER|DROP) (UNLOGGED |UNIQUE )?(TABLE|INDEX)\b").unwrap();
    for (name, text) in TOPICS {
        assert_eq!(tables.find(text), None, "move this from {name}.sql to a new migration");
    }
}
