//! How the server comes to act for a person, always in a transaction that carries their identity.

use std::time::Duration;

use hangar_domain::api::{Identity, Role};
use hangar_domain::email::Email;
use hangar_domain::token::TokenHash;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::types::Json;
use sqlx::{Decode, PgPool, Postgres, Type, query, query_scalar};

use super::AppStore;
use crate::{Decision, Result, unless};

type Statement<'q, T> = QueryScalar<'q, Postgres, T, PgArguments>;

/// What a request carries to show who it is from.
#[derive(Clone)]
pub struct Proof {
    pub token: TokenHash,
    /// A personal token, and not a sign-in.
    pub personal: bool,
}

/// Someone whose token the database has just accepted. There is no other way to get one.
#[derive(Clone)]
pub struct Person {
    pool: PgPool,
    identity: Identity,
    pub(super) proof: Proof,
}

impl AppStore {
    /// Records what the identity provider says of someone, which can admit or remove them.
    pub async fn note_groups(&self, email: &Email, groups: &[String], earned: Option<Role>) -> Result<()> {
        let query = query("SELECT app_note_groups($1, $2, $3)").bind(email.as_str()).bind(groups);
        query.bind(earned.map(Role::as_str)).execute(&self.pool).await?;
        Ok(())
    }

    /// As [`Person::spend`], for someone who is not signed in yet.
    pub async fn spend_sign_in(&self, email: &Email, per_minute: u32) -> Result<Option<i32>> {
        let query = query_scalar("SELECT app_spend_sign_in($1, $2)").bind(email.as_str());
        Ok(query.bind(i64::from(per_minute)).fetch_one(&self.pool).await?)
    }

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

    pub async fn authenticate(&self, proof: Proof) -> Result<Option<Person>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT app_authenticate($1, $2)");
        let found = query.bind(proof.token.as_bytes()).bind(proof.personal).fetch_one(&self.pool).await?;
        Ok(found.map(|identity| Person { pool: self.pool.clone(), identity: identity.0, proof }))
    }
}

impl Person {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn by_personal_token(&self) -> bool {
        self.proof.personal
    }

    /// Counts one use against a rate limit. Past the limit, it gives the seconds to wait instead.
    pub async fn spend(&self, kind: &str, per_minute: u32) -> Result<Option<i32>> {
        self.call(query_scalar("SELECT app_spend($1, $2)").bind(kind).bind(i64::from(per_minute))).await
    }

    /// The only place that sets `app.user_id`. The setting ends with the transaction.
    pub(super) async fn run<T>(&self, statement: Statement<'_, T>) -> Result<Vec<T>>
    where
        T: for<'row> Decode<'row, Postgres> + Type<Postgres> + Send + Unpin,
    {
        // In a task of its own: dropping `begin` halfway can return an open transaction to the pool.
        let pool = self.pool.clone();
        let mut transaction = tokio::spawn(async move { pool.begin().await })
            .await
            .map_err(|_| sqlx::Error::WorkerCrashed)??;
        // Policies inflate a plan's estimated cost, and compiling it would take longer than running it.
        query("SELECT set_config('app.user_id', $1, true), set_config('jit', 'off', true)")
            .bind(self.identity.id.to_string())
            .execute(&mut *transaction)
            .await?;
        let rows = statement.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    pub(super) async fn call<T>(&self, function: Statement<'_, T>) -> Result<T>
    where
        T: for<'row> Decode<'row, Postgres> + Type<Postgres> + Send + Unpin,
    {
        Ok(self.run(function).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Rows that are one JSON value each.
    pub(super) async fn read<T>(&self, select: Statement<'_, Json<T>>) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send + Unpin + 'static,
    {
        Ok(self.run(select).await?.into_iter().map(|row| row.0).collect())
    }

    /// Whether a statement that returns `true` for each row touched any.
    pub(super) async fn write(&self, statement: Statement<'_, bool>) -> Result<bool> {
        Ok(!self.run(statement).await?.is_empty())
    }
}
