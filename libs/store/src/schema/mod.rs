//! The database's code: the functions, views, triggers, policies and grants in `libs/store/schema`.
//!
//! Those files are edited in place. Together they are installed as the last migration, under the newest number in
//! `schema-versions.txt`, so one sequence of numbers covers both the tables and the code.

#[cfg(test)]
mod tests;

use sqlx::migrate::{Migration, MigrationType};
use sqlx::{AssertSqlSafe, SqlSafeStr};

const VERSIONS: &str = include_str!("../../schema-versions.txt");

/// Drops the functions that [`script`] no longer defines. It runs in a transaction of its own, afterwards.
pub(crate) const DROP_UNUSED: &str = include_str!("drop_unused.sql");

macro_rules! topics {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../schema/", $name, ".sql")))),*]
    };
}

/// Each topic's name and text, in the order in which they are applied. A view, a policy or a trigger must come after
/// the functions and views that it uses.
const TOPICS: &[(&str, &str)] = topics![
    "basics",
    "people",
    "audit",
    "sign_in",
    "rate_limits",
    "repositories",
    "branch_rules",
    "notifications",
    "local_companions",
    "sessions",
    "sandboxes",
    "capacity",
    "rooms",
    "dispatches",
    "messages",
    "room_events",
    "abilities",
    "companion_api",
    "git_access",
    "pushes",
    "jobs",
    "forge_tasks",
    "forge_triggers",
    "egress",
    "spending",
    "resources",
    "operations",
];

/// The version of this build's schema. A service starts only on a database that has this version or a later one.
pub fn version() -> i64 {
    versions().last().map_or(0, |(version, _digest)| version)
}

/// The statements that replace a database's code with this build's. They must run in one transaction.
pub fn script() -> String {
    let topics = TOPICS.iter().map(|(_name, text)| *text).collect::<Vec<_>>().join("\n");
    [include_str!("before.sql"), &topics, include_str!("after.sql")].join("\n")
}

pub(crate) fn migration() -> Migration {
    let script = AssertSqlSafe(script()).into_sql_str();
    Migration::new(version(), "schema".into(), MigrationType::Simple, script, false)
}

fn versions() -> impl Iterator<Item = (i64, &'static str)> {
    VERSIONS.lines().filter_map(|line| {
        let (version, digest) = line.split_once(' ')?;
        Some((version.parse().ok()?, digest))
    })
}
