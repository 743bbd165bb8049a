//! The audit log, and who created and holds each branch.

use hangar_domain::api::{AuditEntry, AuditFilter, Branch, BranchFilter, Page, Paging};
use hangar_domain::branch::HEADS;

use super::Person;
use super::paging::{Order, Select, invalid, typed};
use crate::{Decision, Result};

fn lower(filter: &Option<String>) -> Option<String> {
    typed(filter.as_deref()?).map(|text| text.to_lowercase())
}

fn branch(filter: &Option<String>) -> Option<String> {
    typed(filter.as_deref()?).map(|name| name.strip_prefix(HEADS).unwrap_or(&name).to_owned())
}

impl Person {
    /// Newest first. It is empty for anyone but an admin.
    pub async fn audit(&self, filter: &AuditFilter, paging: &Paging) -> Result<Decision<Page<AuditEntry>>> {
        let commit = lower(&filter.commit);
        let is_commit =
            |digits: &str| digits.len() >= 7 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        if !commit.as_deref().is_none_or(is_commit) {
            return Ok(Err(invalid("commit takes seven or more hexadecimal digits")));
        }
        let select = Select::from("audit_log")
            .and("action = ?", lower(&filter.action))
            .and("person = ?", lower(&filter.person))
            .and("repository = ?", lower(&filter.repository))
            .and("branch = ?", branch(&filter.branch))
            .and("new_commit >= ? AND new_commit < ? || 'g'", commit)
            .and("session_id = ?", filter.session.map(|id| id.0))
            .and("dispatch_id = ?", filter.dispatch.map(|id| id.0));
        self.page(select, Order::Falling("id"), paging).await
    }

    pub async fn branches(&self, filter: &BranchFilter, paging: &Paging) -> Result<Decision<Page<Branch>>> {
        let select = Select::from("api_branches")
            .and(
                "repository_identity = (SELECT identity FROM repositories WHERE name = ?)",
                lower(&filter.repository),
            )
            .and("branch = ?", branch(&filter.branch))
            .and("? IN (creator->>'person', hold->>'person')", lower(&filter.person))
            .and("(hold IS NOT NULL) = ?", filter.held);
        self.page(select, Order::Text("repository_identity, branch"), paging).await
    }
}
