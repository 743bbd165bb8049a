//! What the gateway has to do at a forge's API.

use hangar_domain::branch::BranchName;
use hangar_domain::forge::{Forge, PullRequest, Trigger};
use hangar_domain::ids::TaskId;
use hangar_domain::outcome::Cause;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{ForgeAddress, GatewayStore};
use crate::{Result, hints, storable};

#[derive(Debug, Deserialize)]
pub struct Task {
    pub id: TaskId,
    /// From 1.
    pub attempt: u16,
    /// Absent while its Repository is gone.
    pub repository: Option<TaskRepository>,
    pub work: Work,
}

#[derive(Debug, Deserialize)]
pub struct TaskRepository {
    #[serde(flatten)]
    pub address: ForgeAddress,
    pub forge: Forge,
    pub issue_label: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    PullRequest(Proposal),
    Comment(Comment),
    Trigger(Trigger),
}

#[derive(Debug, Deserialize)]
pub struct Proposal {
    pub branch: BranchName,
    pub base: BranchName,
    pub asker: Option<String>,
    /// How a job ended.
    pub outcome: Option<String>,
    /// The console's path on the server.
    pub page: String,
    /// Absent for a private room's job.
    pub story: Option<Story>,
}

#[derive(Debug, Deserialize)]
pub struct Story {
    pub title: String,
    pub issue: Option<u64>,
    pub request: Option<String>,
    pub summary: Option<String>,
    pub check: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Comment {
    pub number: u64,
    pub news: String,
    pub summary: Option<String>,
    pub page: Option<String>,
}

/// A trigger, as checked with the forge.
#[derive(Debug, Default, Serialize)]
pub struct Ruling {
    /// The same for every delivery of it.
    pub key: String,
    pub sender: String,
    pub number: u64,
    pub on_pull: bool,
    pub is_comment: bool,
    pub may_write: bool,
    pub refusal: Option<Cause>,
    pub title: String,
    pub prompt: String,
    pub brief: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Attempt {
    pub pull_request: Option<PullRequest>,
    pub trouble: Option<String>,
    pub retry_seconds: Option<u32>,
}

impl GatewayStore {
    /// Calls back when there may be a task.
    pub async fn follow(&self, on_hint: impl Fn()) -> ! {
        hints::follow(&self.pool, &[hints::FORGE], |_| on_hint()).await
    }

    /// It is this gateway's for two minutes.
    pub async fn next_task(&self) -> Result<Option<Task>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_next_task()");
        Ok(query.fetch_one(&self.pool).await?.map(|task| task.0))
    }

    /// False if it must wait for another job on its branch.
    pub async fn decide_trigger(&self, task: TaskId, ruling: &Ruling) -> Result<bool> {
        let query = query_scalar("SELECT gateway_decide_trigger($1, $2)").bind(task.0);
        Ok(query.bind(storable(ruling)).fetch_one(&self.pool).await?)
    }

    pub async fn end_attempt(&self, task: &Task, attempt: &Attempt) -> Result<()> {
        let query =
            query("SELECT gateway_end_attempt($1, $2, $3)").bind(task.id.0).bind(i32::from(task.attempt));
        query.bind(storable(attempt)).execute(&self.pool).await?;
        Ok(())
    }
}
