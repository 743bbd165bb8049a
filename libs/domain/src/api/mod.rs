//! What the web API takes and gives. Comments here become its OpenAPI description.

mod people;
mod rooms;
mod usage;

use jiff::Timestamp;
pub use people::*;
pub use rooms::*;
use serde::{Deserialize, Serialize};
pub use usage::*;
use utoipa::{IntoParams, ToSchema};

use crate::companion::{Changes, ConsoleEvent};
use crate::forge::Forge;
use crate::ids::{DispatchId, RoomId, SandboxId, SessionId};
use crate::outcome::{Cause, DispatchPhase, Usage};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Repository {
    pub name: String,
    pub default_branch: String,
    /// Otherwise only admins may name a session's branch.
    pub members_name_branches: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub id: SessionId,
    pub room_id: RoomId,
    pub title: String,
    /// The name of its Session resource.
    pub resource: String,
    pub repository: String,
    pub person: Option<String>,
    pub branch: String,
    pub base_branch: String,
    /// The companion on someone's own machine that runs it. Null for a sandbox pod.
    pub companion: Option<String>,
    /// It stands for a job, which takes no turns.
    pub job: bool,
    pub forge: Forge,
    /// Its sandbox holds the forge's token.
    pub direct: bool,
    pub pull_request: Option<String>,
    /// Pending, Starting, Ready, Working, Suspended, Failed or Closed.
    pub phase: String,
    /// Why it closed, what it waits for, or why its sandbox ended.
    pub cause: Option<Cause>,
    /// How many turns are queued.
    pub waiting: u32,
    /// Against the base branch, as of the last turn.
    pub changes: Option<Changes>,
    pub created_at: Timestamp,
    pub closed_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Dispatch {
    pub id: DispatchId,
    /// Null for a job.
    pub session_id: Option<SessionId>,
    /// Where it shows. A job that was not asked for in a private room gets one of its own.
    pub room_id: RoomId,
    pub repository: String,
    /// The number of the issue that a job works on.
    pub issue: Option<u64>,
    /// Its sandbox holds the forge's token.
    pub direct: bool,
    /// The name of its Dispatch resource.
    pub resource: String,
    pub person: Option<String>,
    pub phase: DispatchPhase,
    /// How it ended.
    pub cause: Option<Cause>,
    pub cancel_requested: bool,
    /// The request, as cleaned. Like the brief, it is empty once retention has removed it.
    pub prompt: String,
    /// The exact text that the agent receives.
    pub brief: String,
    pub reply: Option<String>,
    pub branch: String,
    /// The branch's tip on the forge when the turn ended.
    pub commit: Option<String>,
    /// The address of its branch's pull request.
    pub pull_request: Option<String>,
    /// What happened to the branch outside Hangar before this turn.
    pub outside_change: Option<Cause>,
    pub usage: Option<Usage>,
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConsoleEntry {
    pub dispatch_id: DispatchId,
    pub number: u32,
    pub at: Timestamp,
    pub event: ConsoleEvent,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Setup {
    /// The end of what the Repository's setup has printed. Null once the first turn's console has it.
    pub output: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Branch {
    /// A Repository with this address, if one still exists.
    pub repository: Option<String>,
    /// The repository's host and path.
    pub repository_identity: String,
    pub branch: String,
    pub creator: Option<Creator>,
    pub hold: Option<Hold>,
    /// Where it pointed when Hangar last saw it.
    pub last_commit: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Creator {
    /// Null if the branch is nobody's.
    pub person: Option<String>,
    pub session_id: SessionId,
    pub sandbox_id: SandboxId,
    pub dispatch_id: Option<DispatchId>,
    pub first_commit: String,
    pub created_at: Timestamp,
    /// The creation's outcome is not known yet. It counts as created.
    pub pending: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    pub person: Option<String>,
    pub session_id: SessionId,
    pub since: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Timestamp,
    pub action: String,
    /// Who acted. For a push, the sandbox's person.
    pub person: Option<String>,
    /// Who asked for the dispatch that was running.
    pub asked_by: Option<String>,
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub session_id: Option<SessionId>,
    pub sandbox_id: Option<SandboxId>,
    pub dispatch_id: Option<DispatchId>,
    #[serde(rename = "ref")]
    pub ref_name: Option<String>,
    pub old_commit: Option<String>,
    pub new_commit: Option<String>,
    #[schema(value_type = Object)]
    pub detail: serde_json::Value,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// From 1 to 500. The default is 50.
    pub limit: Option<u16>,
}

impl Paging {
    pub fn first(limit: u16) -> Self {
        Self { cursor: None, limit: Some(limit) }
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BranchFilter {
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// Who created or holds it.
    pub person: Option<String>,
    pub held: Option<bool>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    pub action: Option<String>,
    pub person: Option<String>,
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// A commit that was pushed as a tip, or its first seven or more digits.
    pub commit: Option<String>,
    pub session: Option<SessionId>,
    pub dispatch: Option<DispatchId>,
}
