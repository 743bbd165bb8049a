//! Authenticates people, and runs each person's queries in a transaction that carries their identity, so that row-level
//! security applies.

use std::time::Duration;

use hangar_domain::api::{Identity, Role};
use hangar_domain::email::Email;
use hangar_domain::token::TokenHash;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::types::Json;
use sqlx::{Decode, PgPool, PgTransaction, Postgres, Type, query, query_scalar};

use super::AppStore;
use crate::{Decision, Result, into_decision};

type Statement<'q, T> = QueryScalar<'q, Postgres, T, PgArguments>;

/// The credential with which a request authenticates.
#[derive(Clone)]
pub struct Proof {
    pub token: TokenHash,
    /// True for a personal API token, and false for a browser's sign-in.
    pub personal: bool,
}

/// An authenticated person. The only way to get one is [`AppStore::authenticate`], in which the database checks their
/// token.
#[derive(Clone)]
pub struct Person {
    pool: PgPool,
    identity: Identity,
    pub(super) proof: Proof,
}

impl AppStore {
    /// Records the groups that the identity provider reports for someone, and the role `earned` through them. This can
    /// add the person to the roster or remove them from it.
    pub async fn note_groups(&self, email: &Email, groups: &[String], earned: Option<Role>) -> Result<()> {
        let query = query("SELECT app_note_groups($1, $2, $3)").bind(email.as_str()).bind(groups);
        query.bind(earned.map(Role::as_str)).execute(&self.pool).await?;
        Ok(())
    }

    /// Records the name that the identity provider reports for someone on the roster.
    pub async fn note_name(&self, email: &Email, name: Option<&str>) -> Result<()> {
        query("SELECT app_note_name($1, $2)").bind(email.as_str()).bind(name).execute(&self.pool).await?;
        Ok(())
    }

    /// Counts a sign-in attempt against its rate limit, as [`Person::spend`] does for someone who is signed in.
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
        Ok(into_decision(query.bind(lifetime.as_secs().cast_signed()).fetch_one(&self.pool).await?))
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

    /// Asks the database, since [`Self::identity`] is as of the request's start.
    pub async fn is_still_admin(&self) -> Result<bool> {
        self.call(query_scalar("SELECT current_is_admin()")).await
    }

    /// Counts one use against a rate limit. If the limit is reached, nothing is counted and the seconds to wait are
    /// returned.
    pub async fn spend(&self, kind: &str, per_minute: u32) -> Result<Option<i32>> {
        self.call(query_scalar("SELECT app_spend($1, $2)").bind(kind).bind(i64::from(per_minute))).await
    }

    /// Begins a transaction as this person. This is the only place that sets `app.user_id`, and the setting ends with
    /// the transaction.
    pub(super) async fn begin(&self) -> Result<PgTransaction<'static>> {
        // `begin` runs in a task of its own, because cancelling it halfway can return an open transaction to the pool.
        let pool = self.pool.clone();
        let mut transaction = tokio::spawn(async move { pool.begin().await })
            .await
            .map_err(|_| sqlx::Error::WorkerCrashed)??;
        // JIT is turned off: row-level security inflates a plan's estimated cost, so Postgres would compile queries
        // that take less time to run than to compile.
        query("SELECT set_config('app.user_id', $1, true), set_config('jit', 'off', true)")
            .bind(self.identity.id.to_string())
            .execute(&mut *transaction)
            .await?;
        Ok(transaction)
    }

    /// Runs a statement as this person.
    pub(super) async fn run<T>(&self, statement: Statement<'_, T>) -> Result<Vec<T>>
    where
        T: for<'row> Decode<'row, Postgres> + Type<Postgres> + Send + Unpin,
    {
        let mut transaction = self.begin().await?;
        let rows = statement.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    /// Calls an SQL function and returns its single result.
    pub(super) async fn call<T>(&self, function: Statement<'_, T>) -> Result<T>
    where
        T: for<'row> Decode<'row, Postgres> + Type<Postgres> + Send + Unpin,
    {
        Ok(self.run(function).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Runs a query whose rows are one JSON value each, and deserializes them.
    pub(super) async fn read<T>(&self, select: Statement<'_, Json<T>>) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send + Unpin + 'static,
    {
        Ok(self.run(select).await?.into_iter().map(|row| row.0).collect())
    }

    /// Runs a statement that ends in `RETURNING true`, and returns whether it changed any row.
    pub(super) async fn write(&self, statement: Statement<'_, bool>) -> Result<bool> {
        Ok(!self.run(statement).await?.is_empty())
    }
}
