//! What the server does for a person, always in a transaction that carries their identity.

use std::time::Duration;

use hangar_domain::api::{Dispatch, Identity, Session};
use hangar_domain::branch::BranchName;
use hangar_domain::brief::Brief;
use hangar_domain::email::Email;
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::token::TokenHash;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::types::Json;
use sqlx::{Decode, PgPool, Postgres, Type, query, query_scalar};

use super::AppStore;
use crate::{Decision, Result, unless};

/// Someone whose token the database has just accepted. There is no other way to get one.
pub struct Person {
    pool: PgPool,
    identity: Identity,
}

pub struct SessionRequest {
    pub repository: String,
    pub branch: Option<BranchName>,
    pub base_branch: Option<BranchName>,
    pub take_branch: bool,
    pub title: Option<String>,
}

impl AppStore {
    pub async fn sign_in(
        &self,
        email: &Email,
        token: &TokenHash,
        lifetime: Duration,
    ) -> Result<Decision<()>> {
        let query =
            query_scalar("SELECT app_sign_in($1, $2, $3)").bind(email.as_str()).bind(token.as_bytes());
        Ok(unless(query.bind(lifetime.as_secs().cast_signed()).fetch_one(&self.pool).await?))
    }

    pub async fn sign_out(&self, token: &TokenHash) -> Result<()> {
        query("SELECT app_sign_out($1)").bind(token.as_bytes()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn authenticate(&self, token: &TokenHash) -> Result<Option<Person>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT app_authenticate($1)").bind(token.as_bytes());
        Ok(query
            .fetch_one(&self.pool)
            .await?
            .map(|identity| Person { pool: self.pool.clone(), identity: identity.0 }))
    }
}

impl Person {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The only place that sets `app.user_id`. The setting ends with the transaction.
    pub(super) async fn run<T>(&self, statement: QueryScalar<'_, Postgres, T, PgArguments>) -> Result<Vec<T>>
    where
        T: for<'row> Decode<'row, Postgres> + Type<Postgres> + Send + Unpin,
    {
        // In a task of its own: dropping `begin` halfway can return an open transaction to the pool.
        let pool = self.pool.clone();
        let mut transaction = tokio::spawn(async move { pool.begin().await })
            .await
            .map_err(|_| sqlx::Error::WorkerCrashed)??;
        query("SELECT set_config('app.user_id', $1, true)")
            .bind(self.identity.id.to_string())
            .execute(&mut *transaction)
            .await?;
        let rows = statement.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    async fn call<T>(&self, function: QueryScalar<'_, Postgres, T, PgArguments>) -> Result<T>
    where
        T: for<'row> Decode<'row, Postgres> + Type<Postgres> + Send + Unpin,
    {
        Ok(self.run(function).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn open_session(&self, request: &SessionRequest) -> Result<Decision<SessionId>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_open_session($1, $2, $3, $4, $5)")
            .bind(&request.repository)
            .bind(request.branch.as_ref().map(BranchName::as_str))
            .bind(request.base_branch.as_ref().map(BranchName::as_str))
            .bind(request.take_branch)
            .bind(&request.title);
        Ok(self.call(query).await?.0)
    }

    /// Whether a push of the branch's last holder is still on its way.
    pub async fn awaits_push(&self, session: SessionId) -> Result<bool> {
        self.call(query_scalar("SELECT app_awaits_push($1)").bind(session.0)).await
    }

    pub async fn session(&self, session: SessionId) -> Result<Option<Session>> {
        let query = query_scalar::<_, Json<_>>("SELECT to_jsonb(s) FROM api_sessions s WHERE id = $1")
            .bind(session.0);
        Ok(self.run(query).await?.pop().map(|row| row.0))
    }

    pub async fn close_session(&self, session: SessionId) -> Result<Decision<()>> {
        Ok(unless(self.call(query_scalar("SELECT app_close_session($1)").bind(session.0)).await?))
    }

    pub async fn queue_dispatch(&self, session: SessionId, brief: &Brief) -> Result<Decision<DispatchId>> {
        let id = DispatchId::random();
        let query = query_scalar("SELECT app_queue_dispatch($1, $2, $3, $4)").bind(id.0).bind(session.0);
        Ok(unless(self.call(query.bind(&brief.request).bind(&brief.text)).await?).map(|()| id))
    }

    pub async fn dispatch(&self, dispatch: DispatchId) -> Result<Option<Dispatch>> {
        let query = query_scalar::<_, Json<_>>("SELECT to_jsonb(d) FROM api_dispatches d WHERE id = $1")
            .bind(dispatch.0);
        Ok(self.run(query).await?.pop().map(|row| row.0))
    }

    pub async fn cancel_dispatch(&self, dispatch: DispatchId) -> Result<()> {
        self.call(query_scalar("SELECT app_cancel_dispatch($1)").bind(dispatch.0)).await
    }
}
