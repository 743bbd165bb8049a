//! The rules for changing the schema that can be checked without a database.

use std::collections::BTreeSet;

use hangar_domain::ability::Ability;
use hangar_domain::reason::Reason;
use regex::Regex;
use sha2::{Digest, Sha256};

use super::{TOPICS, defined_functions, retired_functions, script, versions};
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
    let folder = std::fs::read_dir("schema").unwrap();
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

#[test]
fn every_reason_in_the_schema_is_in_the_enum() {
    // A reason can reach `cause` through a variable, so this takes every literal that is written in CamelCase.
    let other_words =
        ["Ok", "Err", "Pending", "Ready", "Failed", "Refused", "Plain", "Skipped", "ClaudeCode", "Codex"];
    let (sql, literal) = (without_comments(&script()), Regex::new("'((?:[A-Z]+[a-z]+)+)'").unwrap());
    let words: BTreeSet<_> =
        literal.captures_iter(&sql).map(|found| found.get(1).unwrap().as_str()).collect();
    assert!(words.contains("BranchHeld") && words.contains("BranchPushedByAnother"), "{words:?}");
    let unknown: Vec<_> =
        words.iter().filter(|word| word.parse::<Reason>().is_err() && !other_words.contains(word)).collect();
    assert!(unknown.is_empty(), "add {unknown:?} to libs/domain/src/reason.rs");
}

#[test]
fn every_ability_that_work_can_need_is_one_that_this_companion_declares() {
    let sql = script();
    let rules = sql.split_once("FUNCTION needed_abilities").unwrap().1.split_once("END $$").unwrap().0;
    let needed: Vec<_> = Regex::new(r"\('([a-z-]+)',")
        .unwrap()
        .captures_iter(rules)
        .map(|found| found[1].to_owned())
        .collect();
    assert!(!needed.is_empty() && needed.iter().all(|name| Ability::names().contains(name)), "{needed:?}");
}

#[test]
fn every_insert_names_its_columns() {
    // An insert without names breaks when a column is added, and a whole row skips the new column's default.
    let unnamed = Regex::new(r"(?i)INSERT INTO \w+( AS \w+)?\s+(VALUES|SELECT|WITH|TABLE)\b").unwrap();
    let whole_row = Regex::new(r"(?i)INSERT INTO \w+( AS \w+)?\s*\([^)]*\)\s*SELECT\s+[\w.()]*\*").unwrap();
    assert!(unnamed.is_match("INSERT INTO sessions SELECT s.*"));
    assert!(
        whole_row.is_match("INSERT INTO people (id) SELECT * FROM jsonb_populate_record(NULL::people, p)")
    );
    for (name, text) in TOPICS {
        assert_eq!(unnamed.find(text).or(whole_row.find(text)), None, "name the columns in {name}.sql");
    }
}

#[test]
fn no_function_is_both_defined_and_retired() {
    assert!(defined_functions().any(|name| name == "open_session"));
    assert_eq!(retired_functions().find(|retired| defined_functions().any(|name| name == *retired)), None);
}
