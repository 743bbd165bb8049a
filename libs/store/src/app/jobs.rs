//! Jobs, and the triggers that arrive in a forge's webhooks.

use hangar_domain::agent::Mention;
use hangar_domain::api::{Dispatch, Page, Paging, WorkFilter};
use hangar_domain::branch::BranchName;
use hangar_domain::brief::{Brief, title};
use hangar_domain::forge::{Deed, Trigger};
use hangar_domain::ids::{DispatchId, SessionId, TaskId};
use hangar_domain::options::DispatchOptions;
use serde::Deserialize;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::messages::ignore_duplicate;
use super::paging::{Order, Select};
use super::{AppStore, Person};
use crate::{Decision, Result, into_decision, storable};

/// The progress of a call that the gateway makes to a forge's API, such as opening a pull request.
#[derive(Deserialize)]
pub struct TaskState {
    pub ended: bool,
    /// Why the task's last attempt failed.
    pub trouble: Option<String>,
}

impl Person {
    pub async fn submit_job(
        &self,
        repository: &str,
        branch: Option<&BranchName>,
        take_branch: bool,
        brief: &Brief,
    ) -> Result<Decision<DispatchId>> {
        self.submit_job_with(repository, branch, take_branch, brief, &DispatchOptions::default()).await
    }

    pub async fn submit_job_with(
        &self,
        repository: &str,
        branch: Option<&BranchName>,
        take_branch: bool,
        brief: &Brief,
        options: &DispatchOptions,
    ) -> Result<Decision<DispatchId>> {
        self.submit_job_as(DispatchId::random(), repository, branch, take_branch, brief, options).await
    }

    /// Like [`Self::submit_job_with`], under an id that [`Self::is_unused_id`] has allowed.
    pub async fn submit_job_as(
        &self,
        id: DispatchId,
        repository: &str,
        branch: Option<&BranchName>,
        take_branch: bool,
        brief: &Brief,
        options: &DispatchOptions,
    ) -> Result<Decision<DispatchId>> {
        let query = query_scalar("SELECT app_submit_job($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(id.0)
            .bind(repository)
            .bind(branch.map(BranchName::as_str))
            .bind(take_branch)
            .bind(title(&brief.request))
            .bind(&brief.request)
            .bind(&brief.text)
            .bind(storable(options));
        Ok(into_decision(ignore_duplicate(self.call(query).await)?).map(|()| id))
    }

    /// Lists the jobs that the person may see, newest first.
    pub async fn jobs(&self, paging: &Paging) -> Result<Decision<Page<Dispatch>>> {
        self.jobs_matching(&WorkFilter::default(), paging).await
    }

    pub async fn jobs_matching(
        &self,
        filter: &WorkFilter,
        paging: &Paging,
    ) -> Result<Decision<Page<Dispatch>>> {
        let select = Select::from("api_jobs").of_work(filter, "(finished_at IS NULL) = ?");
        self.page(select, Order::Descending("position"), paging).await
    }

    /// Opens a session on the branch of a job that has ended, or returns the person's open session on that branch.
    pub async fn continue_job(&self, job: &Dispatch, take_branch: bool) -> Result<Decision<SessionId>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_continue_job($1, $2, $3)").bind(job.id.0);
        Ok(self.call(query.bind(take_branch).bind(title(&job.prompt))).await?.0)
    }

    pub async fn forge_task(&self, task: TaskId) -> Result<Option<TaskState>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT app_forge_task($1)").bind(task.0);
        Ok(self.call(query).await?.map(|state| state.0))
    }
}

impl AppStore {
    /// Queues a webhook's trigger for the gateway to check, or returns the reason why the trigger was ignored. `path`
    /// is the repository's `OWNER/NAME`.
    pub async fn note_trigger(
        &self,
        credential: &str,
        path: &str,
        trigger: &Trigger,
    ) -> Result<Option<String>> {
        let labels = if let Deed::Labelled(labels) = &trigger.deed { Some(labels) } else { None };
        let query = query_scalar("SELECT app_note_trigger($1, $2, $3, $4)").bind(credential).bind(path);
        Ok(query.bind(labels).bind(storable(trigger)).fetch_one(&self.pool).await?)
    }

    /// Lists the mentions that count in a webhook from this repository.
    pub async fn forge_mentions(&self, credential: &str, path: &str) -> Result<Vec<Mention>> {
        let query =
            query_scalar::<_, Json<_>>("SELECT app_forge_mentions($1, $2)").bind(credential).bind(path);
        Ok(query.fetch_one(&self.pool).await?.0)
    }
}
