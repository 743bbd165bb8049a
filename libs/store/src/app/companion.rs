//! What the server does on a companion's behalf.

use hangar_domain::companion::{Assignment, EventBatch, EventReceipt, Finish, Join, OutsideChange, Turn};
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::token::TokenHash;
use sqlx::query_scalar;
use sqlx::types::Json;
use uuid::Uuid;

use super::AppStore;
use crate::{Decision, Result, storable, unless};

impl AppStore {
    pub async fn companion_session(&self, token: &TokenHash) -> Result<Option<SessionId>> {
        let query = query_scalar::<_, Option<Uuid>>("SELECT companion_session($1)").bind(token.as_bytes());
        Ok(query.fetch_one(&self.pool).await?.map(SessionId))
    }

    pub async fn join(&self, token: &TokenHash, join: Join) -> Result<Decision<Assignment>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_join($1, $2)");
        Ok(query.bind(token.as_bytes()).bind(join.isolated).fetch_one(&self.pool).await?.0)
    }

    pub async fn check_base(&self, token: &TokenHash) -> Result<Decision<()>> {
        let query = query_scalar("SELECT companion_check_base($1)").bind(token.as_bytes());
        Ok(unless(query.fetch_one(&self.pool).await?))
    }

    pub async fn fail_sandbox(&self, token: &TokenHash, cause: &Cause) -> Result<()> {
        let query = sqlx::query("SELECT companion_fail($1, $2)").bind(token.as_bytes()).bind(storable(cause));
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn claim(&self, token: &TokenHash) -> Result<Option<Turn>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT companion_claim($1)").bind(token.as_bytes());
        Ok(query.fetch_one(&self.pool).await?.map(|turn| turn.0))
    }

    pub async fn add_events(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        batch: &EventBatch,
    ) -> Result<Decision<EventReceipt>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_add_events($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(dispatch.0)
            .bind(i64::from(batch.first_number))
            .bind(storable(&batch.events));
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Gives the brief, with the news added.
    pub async fn note_change(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        change: &OutsideChange,
    ) -> Result<Decision<String>> {
        let query = query_scalar::<_, Json<_>>("SELECT companion_note_change($1, $2, $3, $4)")
            .bind(token.as_bytes())
            .bind(dispatch.0)
            .bind(storable(change))
            .bind(storable(&change.news()));
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    pub async fn finish(
        &self,
        token: &TokenHash,
        dispatch: DispatchId,
        report: &Finish,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT companion_finish($1, $2, $3)")
            .bind(token.as_bytes())
            .bind(dispatch.0)
            .bind(storable(report));
        Ok(unless(query.fetch_one(&self.pool).await?))
    }
}
