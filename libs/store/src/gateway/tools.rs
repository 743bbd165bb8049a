//! The agent's tools for the forge: what they may do, and the record of each use.

use hangar_domain::token::TokenHash;
use serde::Deserialize;
use serde_json::Value;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::{AtWork, GatewayStore, TaskRepository};
use crate::{Decision, Result, into_decision, storable};

#[derive(Debug, Deserialize)]
pub struct ToolAccess {
    #[serde(flatten)]
    pub at: AtWork,
    pub repository: TaskRepository,
    pub may_read: bool,
    /// The number of the pull request of the sandbox's own branch.
    pub own_pull_request: Option<u64>,
}

impl GatewayStore {
    pub async fn tool_access(&self, token: &TokenHash) -> Result<Decision<ToolAccess>> {
        let query = query_scalar::<_, Json<_>>("SELECT gateway_tool_access($1)").bind(token.as_bytes());
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Allows and audits one use of a tool. `subject` goes to the audit log. `content` is what a write writes.
    pub async fn use_tool(
        &self,
        token: &TokenHash,
        tool: &str,
        subject: &Value,
        content: Option<&Value>,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT gateway_use_tool($1, $2, $3, $4)").bind(token.as_bytes()).bind(tool);
        Ok(into_decision(
            query.bind(storable(subject)).bind(content.map(storable)).fetch_one(&self.pool).await?,
        ))
    }
}
