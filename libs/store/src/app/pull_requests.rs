//! What people can ask of a pull request, and the webhooks that are about one.

use hangar_domain::brief::Brief;
use hangar_domain::ids::{DispatchId, PullRequestId, SessionId, TaskId};
use hangar_domain::pull_request::{PullRequestChoice, PullRequestStatus};
use sqlx::query_scalar;
use sqlx::types::Json;

use super::{AppStore, Person};
use crate::{Decision, Result, into_decision, storable};

impl Person {
    pub async fn ask_for_pull_request(&self, session: SessionId) -> Result<Decision<TaskId>> {
        self.ask_for_pull_request_with(session, &PullRequestChoice::default()).await
    }

    pub async fn ask_for_pull_request_with(
        &self,
        session: SessionId,
        chosen: &PullRequestChoice,
    ) -> Result<Decision<TaskId>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_ask_for_pull_request($1, $2)").bind(session.0);
        Ok(self.call(query.bind(storable(chosen))).await?.0)
    }

    pub async fn pull_request(&self, pull: PullRequestId) -> Result<Option<PullRequestStatus>> {
        let query = query_scalar("SELECT status FROM api_pull_requests WHERE id = $1").bind(pull.0);
        Ok(self.read(query).await?.pop())
    }

    pub async fn mark_ready(&self, pull: PullRequestId) -> Result<Decision<TaskId>> {
        Ok(self.call(query_scalar::<_, Json<_>>("SELECT app_mark_ready($1)").bind(pull.0)).await?.0)
    }

    pub async fn switch_follow_ups(&self, pull: PullRequestId, is_on: bool) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_switch_follow_ups($1, $2)").bind(pull.0).bind(is_on);
        Ok(into_decision(self.call(query).await?))
    }

    /// Queues a turn in the pull request's session, or a job on its branch.
    pub async fn update_branch(
        &self,
        pull: PullRequestId,
        title: &str,
        brief: &Brief,
    ) -> Result<Decision<DispatchId>> {
        let id = DispatchId::random();
        let query = query_scalar("SELECT app_update_branch($1, $2, $3, $4, $5)").bind(pull.0).bind(id.0);
        let query = query.bind(title).bind(&brief.request).bind(&brief.text);
        Ok(into_decision(self.call(query).await?).map(|()| id))
    }
}

impl AppStore {
    /// Has the gateway read the pull requests with these numbers, or with this head commit. Returns `None` if Hangar
    /// follows no such pull request, and otherwise whether that reading also decides on its reviews.
    pub async fn note_activity(
        &self,
        credential: &str,
        path: &str,
        numbers: &[i64],
        head: Option<&str>,
    ) -> Result<Option<bool>> {
        let query = query_scalar("SELECT app_note_activity($1, $2, $3, $4)").bind(credential).bind(path);
        Ok(query.bind(numbers).bind(head).fetch_one(&self.pool).await?)
    }
}
