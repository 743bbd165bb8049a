//! The passes that let a browser into a preview, and the calls that ask a companion for a connection.

use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::preview::Call;
use hangar_domain::token::TokenHash;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{AppStore, Person};
use crate::{Decision, Result, into_decision};

/// One port of one session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preview {
    pub session: SessionId,
    pub port: u16,
}

impl Person {
    pub async fn issue_preview_ticket(&self, preview: Preview, ticket: &TokenHash) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_issue_preview_ticket($1, $2, $3)").bind(preview.session.0);
        Ok(into_decision(self.call(query.bind(i32::from(preview.port)).bind(ticket.as_bytes())).await?))
    }
}

impl AppStore {
    /// Returns false if the ticket is unknown, used or expired, or is for another preview.
    pub async fn redeem_preview_ticket(
        &self,
        preview: Preview,
        ticket: &TokenHash,
        pass: &TokenHash,
    ) -> Result<bool> {
        let query = query_scalar("SELECT app_redeem_preview_ticket($1, $2, $3, $4)").bind(preview.session.0);
        let query = query.bind(i32::from(preview.port)).bind(ticket.as_bytes()).bind(pass.as_bytes());
        Ok(query.fetch_one(&self.pool).await?)
    }

    pub async fn preview_access(&self, preview: Preview, pass: &TokenHash) -> Result<Decision<SandboxId>> {
        let query =
            query_scalar::<_, Json<_>>("SELECT app_preview_access($1, $2, $3)").bind(preview.session.0);
        Ok(query.bind(i32::from(preview.port)).bind(pass.as_bytes()).fetch_one(&self.pool).await?.0)
    }

    pub async fn call_sandbox(&self, sandbox: SandboxId, call: Call) -> Result<()> {
        query("SELECT app_call_sandbox($1, $2)").bind(sandbox.0).bind(Json(call)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn take_calls(&self, token: &TokenHash) -> Result<Vec<Call>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_take_calls($1)").bind(token.as_bytes());
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    pub async fn list_ports(&self, token: &TokenHash, ports: &[u16]) -> Result<()> {
        let ports = Vec::from_iter(ports.iter().copied().map(i32::from));
        query("SELECT companion_list_ports($1, $2)")
            .bind(token.as_bytes())
            .bind(ports)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
