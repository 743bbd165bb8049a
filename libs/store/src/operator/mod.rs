//! The operator's queries, which run as the database role `hangar_operator`.

mod rows;
mod sandboxes;
mod schedules;
mod self_service;

use hangar_domain::agent::AgentKind;
use hangar_domain::branch::BranchName;
use hangar_domain::email::Email;
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::repository::RepositoryUrl;
pub use rows::*;
pub use schedules::{ScheduleClock, ScheduleRow, ScheduleSpec};
pub use self_service::WebRepository;
use sqlx::types::Json;
use sqlx::{PgPool, query, query_scalar};

use crate::hints::{self, Hint};
use crate::{Decision, Result, connect, into_decision, storable};

#[derive(Clone)]
pub struct OperatorStore {
    pub(crate) pool: PgPool,
}

impl OperatorStore {
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, connect::DEFAULT_CONNECTIONS).await
    }

    /// Opens a pool of at most this many connections. Listening for notifications takes one more.
    pub async fn connect_with(url: &str, connections: u32) -> Result<Self> {
        Ok(Self { pool: connect::pool(url, connections).await? })
    }

    /// Listens forever for notifications that a session, a dispatch, a pool, a repository or a schedule has changed.
    pub async fn follow(&self, on_hint: impl Fn(Hint<'_>)) -> ! {
        let channels =
            [hints::SESSIONS, hints::DISPATCHES, hints::POOLS, hints::REPOSITORIES, hints::SCHEDULES];
        hints::follow(&self.pool, &channels, on_hint).await
    }

    pub async fn inventory(&self) -> Result<Inventory> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_inventory()").fetch_one(&self.pool).await?.0)
    }

    /// Like [`Self::inventory`], but of sessions, jobs and dispatches it lists only those with these resource UIDs.
    pub async fn inventory_of(&self, uids: &[String]) -> Result<Inventory> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_inventory($1)")
            .bind(uids)
            .fetch_one(&self.pool)
            .await?
            .0)
    }

    pub async fn unmirrored(&self) -> Result<Unmirrored> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_unmirrored()").fetch_one(&self.pool).await?.0)
    }

    /// Links a session that was opened on the web to its Kubernetes resource. Returns false if the row is gone, or is
    /// already linked to a resource.
    pub async fn adopt_session(&self, session: SessionId, resource: &ResourceKey) -> Result<bool> {
        let query = query_scalar("SELECT operator_adopt_session($1, $2, $3)").bind(session.0);
        Ok(query.bind(&resource.uid).bind(&resource.name).fetch_one(&self.pool).await?)
    }

    /// Like [`Self::adopt_session`], for a dispatch or a job.
    pub async fn adopt_dispatch(&self, dispatch: DispatchId, resource: &ResourceKey) -> Result<bool> {
        let query = query_scalar("SELECT operator_adopt_dispatch($1, $2, $3)").bind(dispatch.0);
        Ok(query.bind(&resource.uid).bind(&resource.name).fetch_one(&self.pool).await?)
    }

    pub async fn put_repository(&self, repository: &RepositoryRow) -> Result<()> {
        let mut row = storable(repository);
        row["identity"] = repository.url.identity().into();
        query("SELECT operator_put_repository($1)").bind(row).execute(&self.pool).await?;
        Ok(())
    }

    /// Records the agents that a Repository's SandboxClass allows, with the usual one first.
    pub async fn put_agents(&self, repository: &str, agents: &[AgentKind]) -> Result<()> {
        let names = Vec::from_iter(agents.iter().map(AsRef::<str>::as_ref));
        query("SELECT operator_put_agents($1, $2)").bind(repository).bind(names).execute(&self.pool).await?;
        Ok(())
    }

    /// Stores only the access list, for a Repository that is otherwise unusable. Its rooms still exist, so changes to
    /// who may see them must still apply.
    pub async fn put_access(&self, name: &str, url: &RepositoryUrl, access: &AccessList) -> Result<()> {
        let query = query("SELECT operator_put_access($1, $2, $3)").bind(name).bind(url.identity());
        query.bind(storable(access)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn drop_repository(&self, name: &str) -> Result<()> {
        query("SELECT operator_drop_repository($1)").bind(name).execute(&self.pool).await?;
        Ok(())
    }

    /// Opens or refuses the session for a resource, once. Either way the outcome is stored in the session's row.
    pub async fn register_session(&self, resource: &ResourceKey, session: &NewSession) -> Result<()> {
        query("SELECT operator_register_session($1, $2, $3, $4, $5, $6, $7, $8, $9)")
            .bind(&resource.uid)
            .bind(&resource.name)
            .bind(&session.repository)
            .bind(session.person.as_ref().map(Email::as_str))
            .bind(session.branch.as_ref().map(BranchName::as_str))
            .bind(session.base_branch.as_ref().map(BranchName::as_str))
            .bind(session.take_branch)
            .bind(&session.companion)
            .bind(storable(&session.choice))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn session(&self, uid: &str) -> Result<Option<SessionRow>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT operator_session($1)").bind(uid);
        Ok(query.fetch_one(&self.pool).await?.map(|row| row.0))
    }

    pub async fn close_session(&self, session: SessionId, cause: &Cause) -> Result<()> {
        let query = query("SELECT operator_close_session($1, $2)").bind(session.0).bind(storable(cause));
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Closes the sessions that were asked to close, and whose running turns have had their time to save.
    pub async fn finish_closing(&self) -> Result<()> {
        query("SELECT operator_finish_closing()").execute(&self.pool).await?;
        Ok(())
    }

    /// Returns what a gateway last found at a Repository's address, and has it look again if that is stale. Returns
    /// `None` until a gateway has looked.
    pub async fn probe_repository(&self, name: &str) -> Result<Option<Cause>> {
        let query = query_scalar::<_, Option<Json<Cause>>>("SELECT operator_probe_repository($1)").bind(name);
        Ok(query.fetch_one(&self.pool).await?.map(|found| found.0))
    }

    /// Records what keeps the session from running, or clears it, and tells the room when the reason is new.
    pub async fn note_trouble(&self, session: SessionId, trouble: Option<&Cause>) -> Result<()> {
        let query = query("SELECT operator_note_trouble($1, $2)").bind(session.0).bind(trouble.map(storable));
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn register_dispatch(
        &self,
        resource: &ResourceKey,
        dispatch: &NewDispatch,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT operator_register_dispatch($1, $2, $3, $4, $5, $6, $7)")
            .bind(&resource.uid)
            .bind(&resource.name)
            .bind(dispatch.session.0)
            .bind(dispatch.person.as_ref().map(Email::as_str))
            .bind(&dispatch.brief.request)
            .bind(&dispatch.brief.text)
            .bind(storable(&dispatch.options));
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }

    pub async fn gauges(&self) -> Result<Gauges> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_gauges()").fetch_one(&self.pool).await?.0)
    }

    pub async fn register_job(&self, resource: &ResourceKey, job: &NewJob) -> Result<Decision<()>> {
        let query = query_scalar("SELECT operator_register_job($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)")
            .bind(&resource.uid)
            .bind(&resource.name)
            .bind(&job.repository)
            .bind(job.person.as_ref().map(Email::as_str))
            .bind(job.branch.as_ref().map(BranchName::as_str))
            .bind(job.take_branch)
            .bind(hangar_domain::brief::title(&job.brief.request))
            .bind(&job.brief.request)
            .bind(&job.brief.text)
            .bind(storable(&job.options));
        Ok(into_decision(query.fetch_one(&self.pool).await?))
    }

    pub async fn dispatch(&self, uid: &str) -> Result<Option<DispatchRow>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT operator_dispatch($1)").bind(uid);
        Ok(query.fetch_one(&self.pool).await?.map(|row| row.0))
    }

    pub async fn cancel_dispatch(&self, dispatch: DispatchId) -> Result<()> {
        query("SELECT operator_cancel_dispatch($1)").bind(dispatch.0).execute(&self.pool).await?;
        Ok(())
    }
}
