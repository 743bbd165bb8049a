//! The queue of calls that the gateway makes to a forge's API: opening and editing pull requests, posting comments
//! and checking webhooks' triggers.

use hangar_domain::agent::{AgentKind, Mention};
use hangar_domain::branch::BranchName;
use hangar_domain::forge::{Forge, PullRequest, Trigger};
use hangar_domain::ids::TaskId;
use hangar_domain::outcome::Cause;
use hangar_domain::pull_request::PullRequestChoice;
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
    /// For an edit, what Hangar last wrote on the pull request.
    #[serde(default)]
    pub written: Option<Written>,
}

#[derive(Debug, Deserialize)]
pub struct TaskRepository {
    #[serde(flatten)]
    pub address: ForgeAddress,
    pub forge: Forge,
    pub issue_label: Option<String>,
    /// The mentions that count on this repository's forge.
    #[serde(default)]
    pub mentions: Vec<Mention>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    PullRequest(Proposal),
    Comment(Comment),
    Trigger(Trigger),
    Edit(Edit),
    Answer(Answer),
}

impl Work {
    /// A gateway leases only the kinds that it knows, so a newer one's tasks wait for it.
    const KINDS: [&str; 5] = ["pull_request", "comment", "trigger", "edit", "answer"];
}

#[derive(Debug, Deserialize)]
pub struct Edit {
    pub number: u64,
    /// The material for a new title and description. `None` marks the pull request as ready for review.
    pub proposal: Option<Proposal>,
}

/// The agent's answer to a thread on its pull request.
#[derive(Debug, Deserialize)]
pub struct Answer {
    pub number: u64,
    pub thread: String,
    pub text: String,
}

/// A pull request's title and description as Hangar wrote them. A part that a person wrote is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub title: Option<String>,
    pub body: Option<String>,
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
    /// The number of the pull request that the branch had when this one was asked for.
    #[serde(default)]
    pub earlier: Option<u64>,
    #[serde(default)]
    pub chosen: PullRequestChoice,
}

/// The material for a pull request's title and description.
#[derive(Debug, Deserialize)]
pub struct Story {
    pub title: String,
    pub issue: Option<u64>,
    pub request: Option<String>,
    pub summary: Option<String>,
    pub check: Option<String>,
    /// False if `title` is only a generated name, or is about work that has been merged since.
    #[serde(default)]
    pub is_titled: bool,
    /// The latest title and description that the agent wrote.
    #[serde(default)]
    pub proposal: Option<Written>,
    /// The requests that changed the branch, oldest first.
    #[serde(default)]
    pub steps: Vec<StoryStep>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StoryStep {
    pub request: String,
    pub summary: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Comment {
    pub number: u64,
    /// True for a pull request, and false for an issue.
    #[serde(default)]
    pub on_pull: bool,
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
    /// The agent that the request's mention names.
    pub agent: Option<AgentKind>,
}

/// The result of one attempt at a task. With no `retry_seconds`, the task ends.
#[derive(Debug, Default, Serialize)]
pub struct Attempt {
    pub pull_request: Option<PullRequest>,
    /// True if this task created `pull_request`, and false if it found it.
    pub is_new: bool,
    pub is_draft: bool,
    pub written: Option<Written>,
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
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_next_task($1)").bind(Work::KINDS);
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
