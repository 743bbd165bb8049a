//! Sandboxes, the queue of sessions that wait for one, and the warm pools.

use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::outcome::Cause;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{Capacity, Destination, NewSandbox, OperatorStore, Pool};
use crate::{Decision, Result, into_decision, storable};

impl OperatorStore {
    /// Asks whether the limits on capacity let the session have a sandbox. A refused session stays in the queue. An
    /// admitted session's slot is reserved for a minute, while its sandbox is created.
    pub async fn ask_for_place(&self, session: SessionId, capacity: Capacity) -> Result<Decision<()>> {
        let query = query_scalar("SELECT operator_ask_for_place($1, $2, $3)").bind(session.0);
        let query = query.bind(i64::from(capacity.per_install)).bind(i64::from(capacity.per_person));
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }

    /// Removes the session from the queue for capacity.
    pub async fn leave_line(&self, session: SessionId) -> Result<()> {
        query("SELECT operator_leave_line($1)").bind(session.0).execute(&self.pool).await?;
        Ok(())
    }

    /// Records a new sandbox. Returns false if its session has closed or already has a sandbox.
    pub async fn add_sandbox(&self, sandbox: &NewSandbox<'_>) -> Result<bool> {
        let query = match sandbox.destination {
            Destination::Session(session) => {
                query_scalar("SELECT operator_add_sandbox($2, $1, $3, $4, $5, $6)").bind(session.0)
            }
            Destination::Pool { class, recipe } => {
                query_scalar("SELECT true FROM operator_add_warm($3, $1, $2, $4, $5, $6, $7)")
                    .bind(class)
                    .bind(recipe)
            }
        };
        Ok(query
            .bind(sandbox.id.0)
            .bind(sandbox.pod_name)
            .bind(sandbox.token.hash().as_bytes())
            .bind(sandbox.token.agent_token().hash().as_bytes())
            .bind(storable(sandbox.settings))
            .fetch_one(&self.pool)
            .await?)
    }

    pub async fn end_sandbox(&self, sandbox: SandboxId, cause: &Cause) -> Result<()> {
        self.end("SELECT operator_end_sandbox($1, $2)", sandbox, cause).await
    }

    /// Ends an idle sandbox, unless it holds unsaved work or a dispatch has arrived since the operator looked.
    pub async fn suspend(&self, sandbox: SandboxId, cause: &Cause) -> Result<()> {
        self.end("SELECT operator_suspend($1, $2)", sandbox, cause).await
    }

    /// Ends a warm sandbox, unless a session has taken it since the operator looked.
    pub async fn end_warm(&self, sandbox: SandboxId, cause: &Cause) -> Result<()> {
        self.end("SELECT operator_end_warm($1, $2)", sandbox, cause).await
    }

    async fn end(&self, statement: &'static str, sandbox: SandboxId, cause: &Cause) -> Result<()> {
        query(statement).bind(sandbox.0).bind(storable(cause)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn warm_pool(&self, class: &str) -> Result<Pool> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_pool($1)").bind(class).fetch_one(&self.pool).await?.0)
    }

    /// Like [`Self::warm_pool`], but [`Pool::given`] lists only names that are among `pods`.
    pub async fn warm_pool_among(&self, class: &str, pods: &[String]) -> Result<Pool> {
        let query = query_scalar::<_, Json<_>>("SELECT operator_pool($1, $2)").bind(class).bind(pods);
        Ok(query.fetch_one(&self.pool).await?.0)
    }

    /// Gives the session a warm sandbox. Returns false if the pool has none of that recipe that has finished its
    /// isolation check.
    pub async fn take_warm(&self, session: SessionId, class: &str, recipe: &str) -> Result<bool> {
        let query = query_scalar("SELECT operator_take_warm($1, $2, $3)").bind(session.0);
        Ok(query.bind(class).bind(recipe).fetch_one(&self.pool).await?)
    }
}
