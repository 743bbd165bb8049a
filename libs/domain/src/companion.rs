//! What a companion and the server say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::branch::BranchName;
use crate::commit::CommitId;
use crate::email::Email;
use crate::hosts::HostPattern;
use crate::ids::{CompanionId, DispatchId, ProcessId, SessionId};
use crate::outcome::{Cause, Usage};
use crate::repository::RepositoryUrl;
use crate::scrub::{scrub, scrub_json};

/// How long the server keeps a claim waiting before it answers that there is no work.
pub const CLAIM_WAIT_SECONDS: u64 = 25;
/// The most that one console event keeps of a text, a tool's input or its output.
pub const MAX_EVENT_BYTES: usize = 64 * 1024;
pub const MAX_REPLY_BYTES: usize = 256 * 1024;
pub const MAX_EVENTS_PER_BATCH: usize = 32;
pub const MAX_CHANGED_FILES: usize = 300;
/// Compressed.
pub const MAX_CHECKPOINT_BYTES: usize = 32 * 1024 * 1024;

/// The token that takes the place of the caller's.
#[derive(Serialize, Deserialize)]
pub struct Rotate {
    pub token: String,
}

/// Tells one run of a local companion from the next.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hello {
    pub process: ProcessId,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub id: CompanionId,
    pub name: String,
    pub owner: String,
    pub allowed: Vec<String>,
}

/// The sessions that name a local companion.
#[derive(Serialize, Deserialize)]
pub struct Sessions {
    pub open: Vec<SessionId>,
    /// Those with work, which nothing serves yet.
    pub wanted: Vec<SessionId>,
}

/// A local companion takes up a session, under a token that it has made for that session alone.
#[derive(Serialize, Deserialize)]
pub struct Attach {
    pub session: SessionId,
    pub token: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Join {
    /// The gateway answered and the canary port did not.
    pub isolated: bool,
}

/// What a sandbox is for. A companion learns it only once its isolation is settled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub session: SessionId,
    pub repository: Remote,
    pub also_read: Vec<Remote>,
    pub branch: BranchName,
    pub base_branch: BranchName,
    pub setup: Option<String>,
    pub clone_filter: Option<String>,
    #[serde(default)]
    pub sparse_paths: Vec<String>,
    /// In dollars, over all its turns.
    #[serde(default)]
    pub cost_so_far: f64,
    pub settings: SandboxSettings,
    /// The sandbox gets the forge's token, and a tunnel to the forge.
    #[serde(default)]
    pub direct: bool,
    pub job: Option<JobOrder>,
    /// Where secrets may be, if the gateway scans its pushes.
    pub secret_paths: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobOrder {
    pub check: Option<String>,
    pub tries: u8,
    /// It was asked for in a private room, so its commit says nothing of it.
    pub is_private: bool,
    /// Its beginning.
    pub request: String,
}

/// A job's companion asks to move its branch, once, with a token that it has made for that.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub token: String,
    /// Zeros if the branch is new.
    pub old: CommitId,
    pub new: CommitId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    /// The Repository's name, which is its path at the gateway.
    pub name: String,
    pub url: RepositoryUrl,
}

/// Fixed when the sandbox starts, from its SandboxClass and the chart's values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSettings {
    pub model: Option<String>,
    pub env: BTreeMap<String, String>,
    pub dispatch_timeout_seconds: u64,
    pub setup_timeout_seconds: u64,
    pub idle_timeout_seconds: u64,
    pub isolation_waived: bool,
    pub allow_hosts: Vec<HostPattern>,
    /// With none, any.
    pub allow_models: Vec<String>,
    pub allow_provider_tools: Vec<String>,
    /// Where people reach the server.
    pub public_url: Option<url::Url>,
}

impl SandboxSettings {
    /// No SandboxClass applies there.
    pub fn own_machine() -> Self {
        Self {
            dispatch_timeout_seconds: 3600,
            setup_timeout_seconds: 600,
            idle_timeout_seconds: 1800,
            ..Self::default()
        }
    }
}

/// A dispatch that this companion has claimed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: DispatchId,
    pub brief: String,
    pub asker: Option<Email>,
    /// Where the session's branch pointed when Hangar last saw it.
    pub last_seen: Option<CommitId>,
}

/// What the companion found when it fetched before a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum OutsideChange {
    FastForwarded {
        commit: CommitId,
    },
    /// A new clone, or the agent's own pull, has brought it in.
    AlreadyIncluded {
        commit: CommitId,
    },
    Diverged {
        commit: CommitId,
    },
    Deleted,
}

impl OutsideChange {
    /// For the agent, the console and the status alike.
    pub fn news(&self) -> Cause {
        let moved = |commit: &CommitId, outcome| {
            format!("someone outside this session moved its branch to {:.12}; {outcome}", commit.as_str())
        };
        match self {
            Self::FastForwarded { commit } => {
                Cause::new("FastForwarded", moved(commit, "the checkout has been fast-forwarded to it"))
            }
            Self::AlreadyIncluded { commit } => {
                Cause::new("AlreadyIncluded", moved(commit, "the checkout already includes it"))
            }
            Self::Diverged { commit } => Cause::new(
                "Diverged",
                moved(
                    commit,
                    "the checkout has diverged from it, and must be merged with it or rebased on it before a push",
                ),
            ),
            Self::Deleted => Cause::new(
                "Deleted",
                "the session's branch was deleted on the forge; new commits will create it again",
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ConsoleEvent {
    /// Part of a text that is still being written. The `Text` that follows replaces these.
    TextDelta {
        text: String,
    },
    Text {
        text: String,
    },
    ToolCall {
        id: String,
        name: String,
        input: String,
    },
    ToolResult {
        id: String,
        output: String,
        is_error: bool,
    },
    /// From the companion, not the agent.
    Notice {
        text: String,
    },
    /// All that the turn changed, in git's unified format.
    Diff {
        text: String,
    },
}

impl ConsoleEvent {
    pub fn scrub(&mut self) {
        match self {
            Self::TextDelta { text }
            | Self::Text { text }
            | Self::Notice { text }
            | Self::Diff { text }
            | Self::ToolResult { output: text, .. } => *text = scrub(text),
            Self::ToolCall { input, .. } => *input = scrub_json(input),
        }
    }
}

/// How a session's branch differs from its base.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Changes {
    /// The first 300.
    pub files: Vec<ChangedFile>,
    pub total_files: usize,
    pub added: u64,
    pub removed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ChangedFile {
    pub path: String,
    /// Lines. A binary file has none.
    pub added: u64,
    pub removed: u64,
}

/// Events are numbered by the companion, so a batch sent twice is stored once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventBatch {
    pub first_number: u32,
    pub events: Vec<ConsoleEvent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventReceipt {
    pub cancel: bool,
    /// All that the gateway has had to say during this turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub phase: Ending,
    pub cause: Cause,
    pub reply: Option<String>,
    /// The tip of the session's branch on the forge, if the branch is there. For a job, what it delivered.
    pub commit: Option<String>,
    pub usage: Option<Usage>,
    pub changes: Option<Changes>,
    /// The check that a job passed.
    pub check: Option<String>,
}

impl Finish {
    pub fn scrub(&mut self) {
        let paths = self.changes.iter_mut().flat_map(|changes| &mut changes.files).map(|file| &mut file.path);
        for text in paths.chain(&mut self.reply).chain(&mut self.check).chain([&mut self.cause.message]) {
            *text = scrub(text);
        }
    }
}
