//! Turns what a person typed into a filter of the audit log, the branches or the usage, and suggests what to type.

use hangar_domain::api::WorkFilter;
use hangar_domain::branch::HEADS;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::paging::{Select, invalid, normalize_filter};
use crate::{Decision, Result};

/// Values that a filter's fields can offer, each limited to what the person may see.
#[derive(Deserialize)]
pub struct Suggestions {
    /// Each person's address, and their name if it is known.
    pub people: Vec<(String, Option<String>)>,
    pub repositories: Vec<String>,
    pub branches: Vec<String>,
    pub actions: Vec<String>,
}

/// The recursion steps through the index from one action to the next, and so does not read the whole log.
const SUGGESTIONS: &str = "
    WITH RECURSIVE actions (name) AS (
      SELECT min(action) FROM audit_log
      UNION ALL SELECT (SELECT min(action) FROM audit_log WHERE action > name) FROM actions WHERE name IS NOT NULL)
    SELECT jsonb_build_object(
      'people', ARRAY(SELECT jsonb_build_array(email, full_name) FROM people ORDER BY role IS NULL, email LIMIT 500),
      'repositories', ARRAY(SELECT name FROM repositories ORDER BY name LIMIT 500),
      'branches', ARRAY(SELECT DISTINCT branch FROM (
        SELECT branch FROM rooms r JOIN sessions s ON s.id = r.session_id ORDER BY r.position DESC LIMIT 200) recent),
      'actions', ARRAY(SELECT name FROM actions WHERE name IS NOT NULL))";

pub(super) fn lowercase_filter(filter: &Option<String>) -> Option<String> {
    normalize_filter(filter.as_deref()?).map(|text| text.to_lowercase())
}

pub(super) fn branch_filter(filter: &str) -> Option<String> {
    normalize_filter(filter).map(|name| name.strip_prefix(HEADS).unwrap_or(&name).to_owned())
}

/// Builds a pattern for LIKE that matches `text` itself or, if `partial` is set, anything that contains it.
fn pattern(text: &str, partial: bool) -> String {
    let wildcard = if partial { "%" } else { "" };
    format!("{wildcard}{}{wildcard}", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
}

/// Reads one end of a period, and returns it as RFC 3339. A day without a time starts at midnight UTC, and is then
/// moved on by `days_later`.
pub(super) fn instant(field: &str, typed: &Option<String>, days_later: i32) -> Decision<Option<String>> {
    let parse = |text: String| {
        let of_day = |_| {
            Ok(text.parse::<Date>()?.checked_add(days_later.days())?.to_zoned(TimeZone::UTC)?.timestamp())
        };
        let at = text.parse::<Timestamp>().or_else::<jiff::Error, _>(of_day);
        // Postgres reads no year before the first in this form, and nothing in Hangar is older than this.
        at.map(|at| at.max(Timestamp::UNIX_EPOCH).to_string()).map_err(|_| {
            invalid(&format!(
                "the filter {field} takes a day such as 2030-01-31, or a time such as 2030-01-31T09:00:00Z"
            ))
        })
    };
    typed.as_deref().and_then(normalize_filter).map(parse).transpose()
}

impl Select {
    /// Narrows a list of sessions or jobs. `is_open` compares whether one has not ended with its `?`.
    pub(super) fn of_work(self, filter: &WorkFilter, is_open: &'static str) -> Self {
        self.and("person = ?", lowercase_filter(&filter.person))
            .and("repository = ?", lowercase_filter(&filter.repository))
            .and("branch = ?", filter.branch.as_deref().and_then(branch_filter))
            .and("starts_with(id::text, ?)", lowercase_filter(&filter.id))
            .and(is_open, filter.open)
    }
}

impl Person {
    pub async fn suggestions(&self) -> Result<Suggestions> {
        Ok(self.call(query_scalar::<_, Json<_>>(SUGGESTIONS)).await?.0)
    }

    /// Lists the addresses that a filter on people stands for. It includes the text itself, which may name a forge's
    /// user.
    pub(super) async fn people_filter(
        &self,
        typed: &Option<String>,
        partial: bool,
    ) -> Result<Option<Vec<String>>> {
        let Some(typed) = lowercase_filter(typed) else { return Ok(None) };
        let query = query_scalar(
            "SELECT email FROM people WHERE strpos(folded(concat_ws(' ', email, full_name)), folded($1)) > 0
               AND NOT EXISTS (SELECT FROM people WHERE email = $1)",
        );
        let similar = if partial { self.run(query.bind(&typed)).await? } else { Vec::new() };
        Ok(Some([similar, vec![typed]].concat()))
    }

    /// Lists the actions that a filter stands for. Under row-level security, a pattern could not use the log's index.
    pub(super) async fn action_filter(
        &self,
        typed: &Option<String>,
        partial: bool,
    ) -> Result<Option<Vec<String>>> {
        let Some(typed) = lowercase_filter(typed) else { return Ok(None) };
        let mut actions = if partial { self.suggestions().await?.actions } else { vec![typed.clone()] };
        actions.retain(|action| action.contains(&typed));
        Ok(Some(actions))
    }

    /// Builds the pattern for a filter on repositories.
    pub(super) async fn repository_filter(
        &self,
        typed: &Option<String>,
        partial: bool,
    ) -> Result<Option<String>> {
        let Some(typed) = lowercase_filter(typed) else { return Ok(None) };
        let is_unknown =
            query_scalar("SELECT NOT EXISTS (SELECT FROM repositories WHERE name = $1)").bind(&typed);
        Ok(Some(pattern(&typed, partial && self.call(is_unknown).await?)))
    }
}
