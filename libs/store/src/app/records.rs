//! The audit log, reports of model usage, and the list of branches with their creators and holders.

use hangar_domain::api::{
    AuditEntry, AuditFilter, Branch, BranchFilter, Page, Paging, UsageFilter, UsageReport,
};
use hangar_domain::branch::HEADS;

use super::Person;
use super::paging::{Order, Select, invalid, normalize_filter};
use crate::{Decision, Result};

const USAGE: &str = "WITH dates AS (SELECT (now() AT TIME ZONE 'UTC')::date - ago AS day FROM generate_series(0, $1 - 1) ago),
    seen AS (SELECT u.*, email FROM model_usage u LEFT JOIN people p ON p.id = person_id
        WHERE day >= (SELECT min(day) FROM dates) AND ($2::text IS NULL OR email = $2) AND ($3::text IS NULL OR repository = $3)
            AND ($4::uuid IS NULL OR session_id = $4) AND ($5::uuid IS NULL OR dispatch_id = $5)),
    sums AS (SELECT list, name, coalesce(sum(requests), 0) AS requests, coalesce(sum(input + cache_read + cache_write), 0) AS input_tokens,
            coalesce(sum(output), 0) AS output_tokens, coalesce(round(sum(cost), 6), 0) AS cost_usd,
            coalesce(sum(unpriced_requests), 0) AS unpriced_requests
        FROM dates LEFT JOIN seen USING (day),
            LATERAL (VALUES ('days', to_char(day, 'YYYY-MM-DD')), ('people', email), ('repositories', repository), ('models', model)) kinds(list, name)
        WHERE list = 'days' OR requests IS NOT NULL GROUP BY list, name)
    SELECT jsonb_object_agg(wanted, ARRAY(SELECT to_jsonb(s) FROM sums s WHERE list = wanted
        ORDER BY CASE WHEN list <> 'days' THEN cost_usd END DESC, name LIMIT CASE WHEN wanted <> 'days' THEN 100 END))
    FROM unnest(ARRAY['days', 'people', 'repositories', 'models']) wanted";

fn lowercase_filter(filter: &Option<String>) -> Option<String> {
    normalize_filter(filter.as_deref()?).map(|text| text.to_lowercase())
}

fn branch_filter(filter: &Option<String>) -> Option<String> {
    normalize_filter(filter.as_deref()?).map(|name| name.strip_prefix(HEADS).unwrap_or(&name).to_owned())
}

impl Person {
    /// Lists audit entries, newest first. The list is empty for anyone but an admin.
    pub async fn audit(&self, filter: &AuditFilter, paging: &Paging) -> Result<Decision<Page<AuditEntry>>> {
        let commit = lowercase_filter(&filter.commit);
        let is_commit =
            |digits: &str| digits.len() >= 7 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        if !commit.as_deref().is_none_or(is_commit) {
            return Ok(Err(invalid("commit takes seven or more hexadecimal digits")));
        }
        let select = Select::from("audit_log")
            .and("action = ?", lowercase_filter(&filter.action))
            .and("person = ?", lowercase_filter(&filter.person))
            .and("repository = ?", lowercase_filter(&filter.repository))
            .and("branch = ?", branch_filter(&filter.branch))
            .and("new_commit >= ? AND new_commit < ? || 'g'", commit)
            .and("session_id = ?", filter.session.map(|id| id.0))
            .and("dispatch_id = ?", filter.dispatch.map(|id| id.0));
        self.page(select, Order::Descending("id"), paging).await
    }

    /// Reports model usage. An admin sees all usage, and anyone else only that of the dispatches which they may see.
    pub async fn usage(&self, filter: &UsageFilter) -> Result<Decision<UsageReport>> {
        let days @ 1..=366 = filter.days.unwrap_or(30) else {
            return Ok(Err(invalid("days is from 1 to 366")));
        };
        let query = sqlx::query_scalar::<_, sqlx::types::Json<_>>(USAGE)
            .bind(i32::from(days))
            .bind(lowercase_filter(&filter.person))
            .bind(lowercase_filter(&filter.repository));
        Ok(Ok(self
            .call(query.bind(filter.session.map(|id| id.0)).bind(filter.dispatch.map(|id| id.0)))
            .await?
            .0))
    }

    pub async fn branches(&self, filter: &BranchFilter, paging: &Paging) -> Result<Decision<Page<Branch>>> {
        let select = Select::from("api_branches")
            .and(
                "repository_identity = (SELECT identity FROM repositories WHERE name = ?)",
                lowercase_filter(&filter.repository),
            )
            .and("branch = ?", branch_filter(&filter.branch))
            .and("? IN (creator->>'person', hold->>'person')", lowercase_filter(&filter.person))
            .and("(hold IS NOT NULL) = ?", filter.held);
        self.page(select, Order::Text("repository_identity, branch"), paging).await
    }
}
