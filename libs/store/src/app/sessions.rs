//! A person's sessions and dispatches.

use hangar_domain::api::{
    ConsoleEntry, Dispatch, ForgeBranches, Page, Paging, Repository, Session, Setup, WorkFilter,
};
use hangar_domain::branch::BranchName;
use hangar_domain::brief::Brief;
use hangar_domain::command::Command;
use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::{DispatchId, MessageId, RoomId, SessionId};
use hangar_domain::options::{DispatchOptions, ModelChoice};
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::filters::branch_filter;
use super::messages::ignore_duplicate;
use super::paging::{Order, Select};
use crate::{Decision, Result, into_decision, storable};

pub struct SessionRequest {
    pub repository: String,
    pub branch: Option<BranchName>,
    pub base_branch: Option<BranchName>,
    pub take_branch: bool,
    pub title: Option<String>,
    pub companion: Option<String>,
    pub choice: ModelChoice,
}

/// Leaves out the kinds of event that a newer server has stored and this build cannot read.
fn known_console_events() -> Select {
    Select::from("console_events").and("event->>'kind' = ANY (?)", Some(ConsoleEvent::KINDS))
}

impl Person {
    pub async fn repositories(&self, paging: &Paging) -> Result<Decision<Page<Repository>>> {
        self.page(Select::from("api_repositories"), Order::Text("name"), paging).await
    }

    /// Returns `None` if the person may use no Repository of this name.
    pub async fn forge_branches(&self, repository: &str, part: &str) -> Result<Option<ForgeBranches>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT app_forge_branches($1, $2)").bind(repository);
        Ok(self.call(query.bind(branch_filter(part).unwrap_or_default())).await?.map(|found| found.0))
    }

    pub async fn open_session(&self, request: &SessionRequest) -> Result<Decision<SessionId>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_open_session($1, $2, $3, $4, $5, $6, $7)")
            .bind(&request.repository)
            .bind(request.branch.as_ref().map(BranchName::as_str))
            .bind(request.base_branch.as_ref().map(BranchName::as_str))
            .bind(request.take_branch)
            .bind(&request.title)
            .bind(&request.companion)
            .bind(storable(&request.choice));
        Ok(self.call(query).await?.0)
    }

    /// Whether a push by the session that held the branch before this one may still reach the forge.
    pub async fn awaits_push(&self, session: SessionId) -> Result<bool> {
        self.call(query_scalar("SELECT app_awaits_push($1)").bind(session.0)).await
    }

    pub async fn session(&self, session: SessionId) -> Result<Option<Session>> {
        let query = query_scalar("SELECT to_jsonb(s) FROM api_sessions s WHERE id = $1").bind(session.0);
        Ok(self.read(query).await?.pop())
    }

    /// Lists the commands that the session's companion last reported. Returns `None` if there is no such session.
    pub async fn commands(&self, session: SessionId) -> Result<Option<Vec<Command>>> {
        Ok(self
            .read(query_scalar("SELECT commands FROM sessions WHERE id = $1").bind(session.0))
            .await?
            .pop())
    }

    pub async fn setup(&self, session: SessionId) -> Result<Setup> {
        let query =
            query_scalar("SELECT to_jsonb(s) FROM api_setups s WHERE session_id = $1").bind(session.0);
        Ok(self.read(query).await?.pop().unwrap_or_default())
    }

    pub async fn sessions(&self, paging: &Paging) -> Result<Decision<Page<Session>>> {
        self.sessions_matching(&WorkFilter::default(), paging).await
    }

    pub async fn sessions_matching(
        &self,
        filter: &WorkFilter,
        paging: &Paging,
    ) -> Result<Decision<Page<Session>>> {
        let select = Select::from("api_sessions").only("NOT job").of_work(filter, "(closed_at IS NULL) = ?");
        self.page(select, Order::Descending("position"), paging).await
    }

    pub async fn close_session(&self, session: SessionId) -> Result<Decision<()>> {
        Ok(into_decision(self.call(query_scalar("SELECT app_close_session($1)").bind(session.0)).await?))
    }

    /// Opens a session on the branch of a closed one, or returns the person's open session on that branch.
    pub async fn continue_session(
        &self,
        session: SessionId,
        take_branch: bool,
    ) -> Result<Decision<SessionId>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_continue_session($1, $2)").bind(session.0);
        Ok(self.call(query.bind(take_branch)).await?.0)
    }

    pub async fn restart_sandbox(&self, session: SessionId) -> Result<Decision<()>> {
        Ok(into_decision(self.call(query_scalar("SELECT app_restart_sandbox($1)").bind(session.0)).await?))
    }

    pub async fn queue_dispatch(&self, session: SessionId, brief: &Brief) -> Result<Decision<DispatchId>> {
        self.queue_dispatch_with(session, brief, &DispatchOptions::default()).await
    }

    pub async fn queue_dispatch_with(
        &self,
        session: SessionId,
        brief: &Brief,
        options: &DispatchOptions,
    ) -> Result<Decision<DispatchId>> {
        self.queue_dispatch_as(DispatchId::random(), session, brief, options).await
    }

    /// Like [`Self::queue_dispatch_with`], under an id that [`Self::is_unused_id`] has allowed.
    pub async fn queue_dispatch_as(
        &self,
        id: DispatchId,
        session: SessionId,
        brief: &Brief,
        options: &DispatchOptions,
    ) -> Result<Decision<DispatchId>> {
        let query =
            query_scalar("SELECT app_queue_dispatch($1, $2, $3, $4, $5, $6)").bind(id.0).bind(session.0);
        let query =
            query.bind(MessageId::random().0).bind(&brief.request).bind(&brief.text).bind(storable(options));
        Ok(into_decision(ignore_duplicate(self.call(query).await)?).map(|()| id))
    }

    pub async fn dispatch(&self, dispatch: DispatchId) -> Result<Option<Dispatch>> {
        let query = query_scalar("SELECT to_jsonb(d) FROM api_dispatches d WHERE id = $1").bind(dispatch.0);
        Ok(self.read(query).await?.pop())
    }

    pub async fn dispatches(&self, session: SessionId, paging: &Paging) -> Result<Decision<Page<Dispatch>>> {
        let select = Select::from("api_dispatches").and("holder = ?", Some(session.0));
        self.page(select, Order::Descending("position"), paging).await
    }

    /// Returns the job that was most recently requested in a private room.
    pub async fn latest_job(&self, room: RoomId) -> Result<Option<Dispatch>> {
        let query = query_scalar(
            "SELECT to_jsonb(d) FROM api_dispatches d WHERE id = (SELECT dispatch_id FROM messages
             WHERE room_id = $1 AND author_kind = 'user' AND dispatch_id IS NOT NULL ORDER BY number DESC LIMIT 1)",
        );
        Ok(self.read(query.bind(room.0)).await?.pop())
    }

    /// Returns the turn that is running or ran last. If none has started, returns the newest.
    pub async fn current_dispatch(&self, session: SessionId) -> Result<Option<Dispatch>> {
        let query = query_scalar(
            "SELECT to_jsonb(d) FROM api_dispatches d WHERE id = (SELECT id FROM dispatches
             WHERE session_id = $1 ORDER BY started_at IS NULL, position DESC LIMIT 1)",
        );
        Ok(self.read(query.bind(session.0)).await?.pop())
    }

    pub async fn cancel_dispatch(&self, dispatch: DispatchId) -> Result<()> {
        self.call(query_scalar("SELECT app_cancel_dispatch($1)").bind(dispatch.0)).await
    }

    pub async fn console(
        &self,
        dispatch: DispatchId,
        paging: &Paging,
    ) -> Result<Decision<Page<ConsoleEntry>>> {
        let select = known_console_events().and("dispatch_id = ?", Some(dispatch.0));
        self.page(select, Order::Ascending("number"), paging).await
    }

    /// Lists console events, newest first. Leaves out the streamed deltas of any text that has since arrived in full.
    pub async fn console_backwards(
        &self,
        dispatch: DispatchId,
        paging: &Paging,
    ) -> Result<Decision<Page<ConsoleEntry>>> {
        let select = known_console_events().and(
            "dispatch_id = ? AND (event->>'kind' <> 'text_delta' OR number > (SELECT coalesce(max(number), -1)
             FROM console_events WHERE dispatch_id = ? AND event->>'kind' = 'text'))",
            Some(dispatch.0),
        );
        self.page(select, Order::Descending("number"), paging).await
    }
}
