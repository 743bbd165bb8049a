//! The queue of calls that the gateway makes to a forge's API: opening pull requests, posting comments and checking
//! webhooks' triggers.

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
    /// The number of this attempt, starting at 1.
    pub attempt: u16,
    /// `None` while the task's Repository does not exist.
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

/// A pull request to open.
#[derive(Debug, Deserialize)]
pub struct Proposal {
    pub branch: BranchName,
    pub base: BranchName,
    /// The base to use if `base` has been deleted. It is set only if no one chose `base` for this session.
    #[serde(default)]
    pub fallback_base: Option<BranchName>,
    pub asker: Option<String>,
    /// For a job's pull request, the message that says how the job ended.
    pub outcome: Option<String>,
    /// The path of the job's or the session's page on the server.
    pub page: String,
    /// `None` for a job from a private room, so that nothing said there reaches the forge.
    pub story: Option<Story>,
}

/// The material for a pull request's title and description.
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

/// A webhook's trigger, after the gateway has checked it against the forge's API.
#[derive(Debug, Default, Serialize)]
pub struct Ruling {
    /// Identifies the trigger. It is the same when a webhook is redelivered, so each trigger is decided once.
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

/// The result of one attempt at a task. With no `retry_seconds`, the task ends.
#[derive(Debug, Default, Serialize)]
pub struct Attempt {
    pub pull_request: Option<PullRequest>,
    pub trouble: Option<String>,
    pub retry_seconds: Option<u32>,
}

impl GatewayStore {
    /// Listens forever, and calls `on_hint` whenever there may be a new task.
    pub async fn follow(&self, on_hint: impl Fn()) -> ! {
        hints::follow(&self.pool, &[hints::FORGE], |_| on_hint()).await
    }

    /// Leases the oldest task that is due to this gateway, for two minutes.
    pub async fn next_task(&self) -> Result<Option<Task>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_next_task()");
        Ok(query.fetch_one(&self.pool).await?.map(|task| task.0))
    }

    /// Starts a job for the trigger, or records its refusal. Returns false if the trigger must wait for another job on
    /// its branch.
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
