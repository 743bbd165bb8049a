//! The web API's request and response types. Their doc comments become its OpenAPI description.

mod people;
mod records;
mod repositories;
mod rooms;
mod schedules;
mod usage;

use jiff::Timestamp;
pub use people::*;
pub use records::*;
pub use repositories::*;
pub use rooms::*;
pub use schedules::*;
use serde::{Deserialize, Serialize};
pub use usage::*;
use utoipa::{IntoParams, ToSchema};

use crate::agent::AgentKind;
use crate::companion::{Agentless, Changes, ConsoleEvent, Unpushed};
use crate::forge::Forge;
use crate::ids::{DispatchId, RoomId, SessionId};
use crate::inbox::Question;
use crate::outcome::{Cause, DispatchPhase, Usage};
use crate::pull_request::PullRequestStatus;

/// A git repository that is set up in Hangar, as a Repository resource.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Repository {
    pub name: String,
    /// The repository's host and path, in lower case and without `.git`.
    pub identity: String,
    pub default_branch: String,
    /// True if members may choose a session's branch name. If false, only admins may.
    pub members_name_branches: bool,
    /// The agents that its SandboxClass allows, with the usual one first. It is empty while that class is not ready.
    #[serde(default)]
    pub agents: Vec<AgentKind>,
}

/// Some of the branches that a repository has on its forge.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ForgeBranches {
    pub items: Vec<ForgeBranch>,
    /// Whether a branch has exactly the name that was asked for. Null if Hangar cannot tell.
    pub exists: Option<bool>,
    /// True while Hangar asks the forge again, which takes a few seconds. The other fields are then from the last time.
    pub is_refreshing: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ForgeBranch {
    pub name: String,
    /// True if no sandbox may push to it, so that it can only be a base.
    pub protected: bool,
}

/// A conversation with the agent, which has its own branch, sandbox and room.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub id: SessionId,
    pub room_id: RoomId,
    pub title: String,
    /// The name of the Session resource in Kubernetes.
    pub resource: String,
    pub repository: String,
    /// The email address of the session's owner. Null if the session has none.
    pub person: Option<String>,
    /// The owner's name, if the identity provider gave one.
    pub person_name: Option<String>,
    pub branch: String,
    pub base_branch: String,
    /// The name of the companion that runs the session on someone's own machine. Null if it runs in a sandbox pod.
    pub companion: Option<String>,
    /// True if this record represents a job. A job accepts no further turns.
    pub job: bool,
    pub forge: Forge,
    /// True in direct mode, where the sandbox holds the forge's token.
    pub direct: bool,
    /// The URL of the branch's pull request. After a merge, the session has a new branch and this is null again.
    pub pull_request: Option<String>,
    pub pull_request_status: Option<PullRequestStatus>,
    /// The commit that the session's diff is about. Null if it has none.
    pub diff_commit: Option<String>,
    /// The ports of its sandbox on which something listens. It is empty if previews are off.
    pub preview_ports: Vec<u16>,
    /// Pending, Starting, Ready, Working, Suspended, Failed or Closed.
    pub phase: String,
    /// Why the session closed, what it is waiting for, or why its sandbox ended.
    pub cause: Option<Cause>,
    /// How many turns are queued.
    pub waiting: u32,
    /// How the session's branch on the forge differs from the base branch, as of the last turn.
    pub changes: Option<Changes>,
    /// The work that is not on that branch. Null if there is none.
    pub unpushed: Option<Unpushed>,
    #[serde(default)]
    pub agent: AgentKind,
    /// The model that was chosen for the session. Null for the default.
    pub model: Option<String>,
    pub effort: Option<String>,
    /// For a closed session, the room of the session that continued it.
    pub continued_in: Option<RoomId>,
    pub created_at: Timestamp,
    pub closed_at: Option<Timestamp>,
}

/// One request to the agent, and its result: either a turn in a session, or a job.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Dispatch {
    pub id: DispatchId,
    /// The session that this turn belongs to. Null for a job.
    pub session_id: Option<SessionId>,
    /// The room that shows this dispatch. A job gets a room of its own, unless it was requested in a private room.
    pub room_id: RoomId,
    pub repository: String,
    /// The number of the issue that a job works on.
    pub issue: Option<u64>,
    /// True in direct mode, where the sandbox holds the forge's token.
    pub direct: bool,
    /// The name of the Dispatch resource in Kubernetes.
    pub resource: String,
    pub person: Option<String>,
    pub phase: DispatchPhase,
    /// Why the dispatch ended as it did.
    pub cause: Option<Cause>,
    pub cancel_requested: bool,
    /// The request, after Hangar has removed invisible characters and its own delimiters. Both `prompt` and `brief`
    /// are empty once their retention period has passed.
    pub prompt: String,
    /// The exact text that the agent receives.
    pub brief: String,
    pub reply: Option<String>,
    pub branch: String,
    /// The branch's tip on the forge when the turn ended.
    pub commit: Option<String>,
    /// The URL of the branch's pull request.
    pub pull_request: Option<String>,
    /// For a job, how that pull request stands. A turn has null, since its session says that.
    pub pull_request_status: Option<PullRequestStatus>,
    /// For a follow-up on a pull request, who or what asked for it. It runs on the rights and the budget of `person`.
    pub asked_by: Option<String>,
    /// True for a job from a private room.
    pub private: bool,
    /// Set for a job that only runs the repository's scripts.
    pub agentless: Option<Agentless>,
    /// What happened to the branch outside Hangar before this turn.
    pub outside_change: Option<Cause>,
    pub usage: Option<Usage>,
    /// True if the agent may ask questions.
    pub interactive: bool,
    /// True if the turn changes nothing, and its reply is a plan.
    pub plan: bool,
    #[serde(default)]
    pub agent: AgentKind,
    /// The model that was chosen for this dispatch. Null for the session's.
    pub model: Option<String>,
    pub effort: Option<String>,
    /// What the agent is waiting to be told. The dispatch stays `Running` meanwhile.
    pub question: Option<Question>,
    /// The email address of the person who cancelled the dispatch on the web or through this API.
    pub cancelled_by: Option<String>,
    /// True if the turn pushed commits that an undo can revert.
    pub can_undo: bool,
    /// True for a failed turn that can be tried again.
    pub can_retry: bool,
    /// For a job, the room of the session that continued it.
    pub continued_in: Option<RoomId>,
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

/// One event in a dispatch's console, which is the log of what the agent says and does.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConsoleEntry {
    pub dispatch_id: DispatchId,
    pub number: u32,
    pub at: Timestamp,
    pub event: ConsoleEvent,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Setup {
    /// The last part of the output of the Repository's setup script. Null once the first turn starts, since that
    /// turn's console then has the output.
    pub output: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this value as `cursor` to get the next page. Null on the last page.
    pub next: Option<String>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` value of the previous page. Omit it to get the first page.
    pub cursor: Option<String>,
    /// The maximum number of items to return, from 1 to 500. The default is 50.
    pub limit: Option<u16>,
}

impl Paging {
    pub fn first(limit: u16) -> Self {
        Self { cursor: None, limit: Some(limit) }
    }
}

/// A filter for the lists of sessions and of jobs.
#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WorkFilter {
    /// The email address of the person whose work it is.
    pub person: Option<String>,
    pub repository: Option<String>,
    /// True lists only what has not ended, and false only what has.
    pub open: Option<bool>,
    pub branch: Option<String>,
    /// The first characters of an id.
    pub id: Option<String>,
}
