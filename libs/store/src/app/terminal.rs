//! Signing in from a terminal, and pulling a session's conversation to one.

use std::time::Duration;

use hangar_domain::api::Token;
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::token::TokenHash;
use sqlx::types::Json;
use sqlx::{query, query_as, query_scalar};

use super::{AppStore, Person};
use crate::{Decision, Result, into_decision};

impl AppStore {
    pub async fn start_terminal_login(
        &self,
        code: &str,
        token: &TokenHash,
        lifetime: Duration,
    ) -> Result<()> {
        let query = query("SELECT app_start_terminal_login($1, $2, $3)").bind(code).bind(token.as_bytes());
        query.bind(lifetime.as_secs().cast_signed()).execute(&self.pool).await?;
        Ok(())
    }
}

impl Person {
    pub async fn approve_terminal_login(&self, code: &str, name: &str, days: u16) -> Result<Decision<Token>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_approve_terminal_login($1, $2, $3)").bind(code);
        Ok(self.call(query.bind(name).bind(i32::from(days))).await?.0)
    }

    /// Revokes the personal token with which this person authenticated.
    pub async fn revoke_presented_token(&self) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_revoke_presented_token($1)").bind(self.proof.token.as_bytes());
        Ok(into_decision(self.call(query).await?))
    }

    pub async fn is_unused_id(&self, id: DispatchId) -> Result<bool> {
        self.call(query_scalar("SELECT app_is_unused_id($1)").bind(id.0)).await
    }

    /// Returns the gzipped transcript of the person's own session, and audits that.
    pub async fn pull_conversation(&self, session: SessionId) -> Result<Decision<Vec<u8>>> {
        let mut transaction = self.begin().await?;
        let query = query_as("SELECT refusal, coalesce(transcript, '') FROM app_pull_conversation($1)")
            .bind(session.0);
        let (refusal, transcript) = query.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(into_decision(refusal).map(|()| transcript))
    }
}
