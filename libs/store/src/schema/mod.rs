//! The database's code: the functions, views, triggers, policies and grants in `libs/store/schema`.
//!
//! Those files are edited in place. Together they are installed as the last migration, under the newest number in
//! `schema-versions.txt`, so one sequence of numbers covers both the tables and the code.

#[cfg(test)]
mod tests;

use sqlx::migrate::{Migration, MigrationType};
use sqlx::{AssertSqlSafe, SqlSafeStr};

const VERSIONS: &str = include_str!("../../schema-versions.txt");

const RETIRED: &str = include_str!("../../retired.txt");
pub(crate) const STOP_VACUUMS: &str = include_str!("stop_vacuums.sql");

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
    "agents",
    "branch_rules",
    "notifications",
    "local_companions",
    "pull_requests",
    "sessions",
    "sandboxes",
    "capacity",
    "rooms",
    "dispatches",
    "mentions",
    "messages",
    "search",
    "room_events",
    "abilities",
    "companion_api",
    "checkpoints",
    "work_reports",
    "closing",
    "repository_probes",
    "git_access",
    "pushes",
    "jobs",
    "continuing",
    "attachments",
    "options",
    "inbox",
    "turn_news",
    "plans",
    "undo",
    "retries",
    "revisions",
    "terminal",
    "forge_tasks",
    "forge_triggers",
    "descriptions",
    "follow_ups",
    "merges",
    "forge_tools",
    "schedules",
    "schedule_runs",
    "slack_tasks",
    "slack_requests",
    "slack_posts",
    "diffs",
    "previews",
    "agentless_jobs",
    "caches",
    "self_service",
    "egress",
    "spending",
    "budgets",
    "resources",
    "operations",
    "checkups",
];

/// The version of this build's schema. A service starts only on a database that has this version or a later one.
pub fn version() -> i64 {
    versions().last().map_or(0, |(version, _digest)| version)
}

/// The statements that replace a database's code with this build's. They must run in one transaction.
pub fn script() -> String {
    let topics = TOPICS.iter().map(|(_name, text)| *text).collect::<Vec<_>>().join("\n");
    let defined = set_names("defined", defined_functions());
    [
        &defined,
        &set_names("retired", retired_functions()),
        include_str!("before.sql"),
        &topics,
        include_str!("after.sql"),
    ]
    .join("\n")
}

/// The statements that drop the retired functions. They run in a transaction of their own, after [`script`].
pub(crate) fn drop_retired() -> String {
    set_names("retired", retired_functions()) + include_str!("drop_retired.sql")
}

fn defined_functions() -> impl Iterator<Item = &'static str> {
    TOPICS.iter().flat_map(|(_name, text)| text.lines()).filter_map(|line| {
        let (kind, rest) = line.strip_prefix("CREATE OR REPLACE ")?.split_once(' ')?;
        Some(rest.split_once('(').filter(|_| kind != "VIEW")?.0)
    })
}

fn retired_functions() -> impl Iterator<Item = &'static str> {
    RETIRED.lines().filter(|line| !line.starts_with('#'))
}

/// Builds a statement that passes a list of names to the SQL that follows it.
fn set_names(setting: &str, names: impl Iterator<Item = &'static str>) -> String {
    format!("SET LOCAL hangar.{setting} = '{}';", Vec::from_iter(names).join(" "))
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
