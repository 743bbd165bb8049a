//! Lists, paged by key so that a late page costs what the first does.

use hangar_domain::api::{AuditEntry, AuditFilter, Branch, BranchFilter, ConsoleEntry, Page, Paging};
use hangar_domain::branch::HEADS;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use serde::de::DeserializeOwned;
use sqlx::types::Json;
use sqlx::{Encode, Postgres, QueryBuilder, Type};

use super::Person;
use crate::{Decision, Result};

const DEFAULT_LIMIT: u16 = 50;
const MAX_LIMIT: u16 = 500;

struct Select(QueryBuilder<Postgres>);

impl Select {
    fn from(relation: &'static str) -> Self {
        Self(QueryBuilder::new(format!("SELECT to_jsonb(item) FROM {relation} item WHERE true")))
    }

    /// If there is a value, adds the condition with the value bound in the place of each `?`.
    fn and<'v, T: Encode<'v, Postgres> + Type<Postgres> + Clone>(
        mut self,
        condition: &'static str,
        value: Option<T>,
    ) -> Self {
        if let Some(value) = value {
            self.0.push(" AND ");
            for (index, piece) in condition.split('?').enumerate() {
                if index > 0 {
                    self.0.push_bind(value.clone());
                }
                self.0.push(piece);
            }
        }
        self
    }
}

fn invalid(message: &str) -> Cause {
    Cause::new("InvalidRequest", message)
}

fn cursor<T>(paging: &Paging, read: impl Fn(&str) -> Option<T>) -> Decision<Option<T>> {
    let cursor = paging.cursor.as_deref().filter(|cursor| !cursor.is_empty());
    cursor
        .map(|cursor| read(cursor).ok_or_else(|| invalid("cursor is not the next of an earlier page")))
        .transpose()
}

/// A filter as people type it. Postgres cannot take NUL, and no stored value holds what replaces it.
fn typed(filter: &Option<String>) -> Option<String> {
    filter.as_ref().map(|text| text.trim().replace('\0', "\u{fffd}")).filter(|text| !text.is_empty())
}

fn lower(filter: &Option<String>) -> Option<String> {
    typed(filter).map(|text| text.to_lowercase())
}

fn branch(filter: &Option<String>) -> Option<String> {
    typed(filter).map(|name| name.strip_prefix(HEADS).unwrap_or(&name).to_owned())
}

fn audit_select(filter: &AuditFilter, paging: &Paging) -> Decision<Select> {
    let commit = lower(&filter.commit);
    if commit
        .as_ref()
        .is_some_and(|digits| digits.len() < 7 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    {
        return Err(invalid("commit takes seven or more hexadecimal digits"));
    }
    Ok(Select::from("audit_log")
        .and("id < ?", cursor(paging, |id| id.parse::<i64>().ok())?)
        .and("action = ?", lower(&filter.action))
        .and("person = ?", lower(&filter.person))
        .and("repository = ?", lower(&filter.repository))
        .and("branch = ?", branch(&filter.branch))
        .and("new_commit >= ? AND new_commit < ? || 'g'", commit)
        .and("session_id = ?", filter.session.map(|id| id.0))
        .and("dispatch_id = ?", filter.dispatch.map(|id| id.0)))
}

fn branch_select(filter: &BranchFilter, paging: &Paging) -> Decision<Select> {
    let key = |cursor: &str| {
        let text = String::from_utf8(hex::decode(cursor).ok()?).ok().filter(|text| !text.contains('\0'))?;
        text.split_once(' ').map(|(identity, branch)| [identity.to_owned(), branch.to_owned()])
    };
    Ok(Select::from("api_branches")
        .and("(repository_identity, branch) > ((?)[1], (?)[2])", cursor(paging, key)?)
        .and(
            "repository_identity = (SELECT identity FROM repositories WHERE name = ?)",
            lower(&filter.repository),
        )
        .and("branch = ?", branch(&filter.branch))
        .and("? IN (creator->>'person', hold->>'person')", lower(&filter.person))
        .and("(hold IS NOT NULL) = ?", filter.held))
}

impl Person {
    /// Newest first. It is empty for anyone but an admin.
    pub async fn audit(&self, filter: &AuditFilter, paging: &Paging) -> Result<Decision<Page<AuditEntry>>> {
        self.page(audit_select(filter, paging), "id DESC", paging, |last: &AuditEntry| last.id.to_string())
            .await
    }

    pub async fn branches(&self, filter: &BranchFilter, paging: &Paging) -> Result<Decision<Page<Branch>>> {
        let next = |last: &Branch| hex::encode(format!("{} {}", last.repository_identity, last.branch));
        self.page(branch_select(filter, paging), "repository_identity, branch", paging, next).await
    }

    pub async fn console(
        &self,
        dispatch: DispatchId,
        paging: &Paging,
    ) -> Result<Decision<Page<ConsoleEntry>>> {
        let select = cursor(paging, |number| number.parse::<i32>().ok()).map(|after| {
            Select::from("console_events").and("dispatch_id = ?", Some(dispatch.0)).and("number > ?", after)
        });
        self.page(select, "number", paging, |last: &ConsoleEntry| last.number.to_string()).await
    }

    async fn page<T: DeserializeOwned + Send + Unpin + 'static>(
        &self,
        select: Decision<Select>,
        order: &'static str,
        paging: &Paging,
        cursor_after: impl Fn(&T) -> String,
    ) -> Result<Decision<Page<T>>> {
        let (mut query, limit) = match (select, paging.limit.unwrap_or(DEFAULT_LIMIT)) {
            (Ok(Select(query)), limit @ 1..=MAX_LIMIT) => (query, usize::from(limit)),
            (Ok(_), _) => return Ok(Err(invalid("limit must be from 1 to 500"))),
            (Err(cause), _) => return Ok(Err(cause)),
        };
        // One more than asked for shows whether there is a next page.
        query.push(format_args!(" ORDER BY {order} LIMIT ")).push_bind(limit as i64 + 1);
        let rows: Vec<Json<T>> = self.run(query.build_query_scalar()).await?;
        let next = (rows.len() > limit).then(|| cursor_after(&rows[limit - 1]));
        Ok(Ok(Page { items: rows.into_iter().take(limit).map(|row| row.0).collect(), next }))
    }
}
