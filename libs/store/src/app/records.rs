//! The audit log, reports of model usage, and the list of branches with their creators and holders.

use hangar_domain::api::{
    AuditEntry, AuditFilter, Branch, BranchFilter, BudgetReport, Page, Paging, UsageFilter, UsageReport,
};
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::filters::{branch_filter, instant, lowercase_filter};
use super::paging::{Order, Select, invalid};
use crate::{Decision, Result};

const USAGE: &str = "WITH dates AS (SELECT (now() AT TIME ZONE 'UTC')::date - ago AS day FROM generate_series(0, $1 - 1) ago),
    seen AS (SELECT u.*, email FROM model_usage u LEFT JOIN people p ON p.id = person_id
        WHERE day >= (SELECT min(day) FROM dates) AND ($2::text[] IS NULL OR email = ANY ($2)) AND ($3::text IS NULL OR repository LIKE $3)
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

const CONCERNS_PERSON: &str = "(person = ANY (?) OR asked_by = ANY (?) OR (action IN ('roster.set', 'roster.removed') AND detail->>'email' = ANY (?)))";
/// A commit is either a push's tip, or listed below one. No hexadecimal digit sorts after `g`.
const HAS_COMMIT: &str = "id = ANY (ARRAY(
    SELECT id FROM audit_log WHERE new_commit >= ? AND new_commit < ? || 'g'
    UNION SELECT id FROM pushed_commits c JOIN audit_log a ON (a.new_commit, a.sandbox_id) = (c.tip, c.sandbox_id)
    WHERE c.commit >= ? AND c.commit < ? || 'g'))";

/// Builds the part of an audit query that needs no other query.
fn audit_select(filter: &AuditFilter, partial: bool) -> Decision<Select> {
    let commit = lowercase_filter(&filter.commit);
    let is_commit = |digits: &str| digits.len() >= 7 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    if !commit.as_deref().is_none_or(is_commit) {
        return Err(invalid("the filter commit takes seven or more hexadecimal digits"));
    }
    Ok(on_branch(Select::from("audit_log"), &filter.branch, partial)
        .and(HAS_COMMIT, commit)
        .and("at >= ?::timestamptz", instant("from", &filter.from, 0)?)
        .and("at < ?::timestamptz", instant("to", &filter.to, 1)?)
        .and("session_id = ?", filter.session.map(|id| id.0))
        .and("dispatch_id = ?", filter.dispatch.map(|id| id.0)))
}

fn on_branch(select: Select, typed: &Option<String>, partial: bool) -> Select {
    let condition = if partial { "strpos(lower(branch), lower(?)) > 0" } else { "branch = ?" };
    select.and(condition, typed.as_deref().and_then(branch_filter))
}

impl Person {
    /// Lists audit entries, newest first. The list is empty for anyone but an admin.
    pub async fn audit(&self, filter: &AuditFilter, paging: &Paging) -> Result<Decision<Page<AuditEntry>>> {
        let partial = filter.partial.unwrap_or_default();
        let select = match audit_select(filter, partial) {
            Ok(select) => select,
            Err(cause) => return Ok(Err(cause)),
        };
        let select = select
            .and("action = ANY (?)", self.action_filter(&filter.action, partial).await?)
            .and(CONCERNS_PERSON, self.people_filter(&filter.person, partial).await?)
            .and("repository LIKE ?", self.repository_filter(&filter.repository, partial).await?);
        self.page(select, Order::Descending("id"), paging).await
    }

    /// Reports model usage. An admin sees all usage, and anyone else only that of the dispatches which they may see.
    pub async fn usage(&self, filter: &UsageFilter) -> Result<Decision<UsageReport>> {
        let days @ 1..=366 = filter.days.unwrap_or(30) else {
            return Ok(Err(invalid("days is from 1 to 366")));
        };
        let partial = filter.partial.unwrap_or_default();
        let query = query_scalar::<_, Json<_>>(USAGE)
            .bind(i32::from(days))
            .bind(self.people_filter(&filter.person, partial).await?)
            .bind(self.repository_filter(&filter.repository, partial).await?)
            .bind(filter.session.map(|id| id.0))
            .bind(filter.dispatch.map(|id| id.0));
        Ok(Ok(self.call(query).await?.0))
    }

    pub async fn budgets(&self) -> Result<BudgetReport> {
        Ok(self.call(query_scalar::<_, Json<_>>("SELECT app_budgets()")).await?.0)
    }

    pub async fn branches(&self, filter: &BranchFilter, paging: &Paging) -> Result<Decision<Page<Branch>>> {
        let partial = filter.partial.unwrap_or_default();
        let select = on_branch(Select::from("api_branches"), &filter.branch, partial)
            .and(
                "repository_identity = ANY (ARRAY(SELECT identity FROM repositories WHERE name LIKE ?))",
                self.repository_filter(&filter.repository, partial).await?,
            )
            .and(
                "ARRAY[creator->>'person', hold->>'person'] && ?",
                self.people_filter(&filter.person, partial).await?,
            )
            .and("(hold IS NOT NULL) = ?", filter.held);
        self.page(select, Order::Text("repository_identity, branch"), paging).await
    }
}
