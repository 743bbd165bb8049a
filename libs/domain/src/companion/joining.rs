//! How a companion makes itself known, and what it is told about its session.

use serde::{Deserialize, Serialize};

use super::SandboxSettings;
use crate::agent::AgentKind;
use crate::branch::BranchName;
use crate::commit::CommitId;
use crate::ids::{CompanionId, ProcessId, SessionId};
use crate::options::ModelChoice;
use crate::repository::RepositoryUrl;

/// A request to replace the caller's token with this new one.
#[derive(Serialize, Deserialize)]
pub struct Rotate {
    pub token: String,
}

/// Identifies a local companion's process, so that the server can detect a restart.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hello {
    pub process: ProcessId,
}

/// The response to [`Hello`]: the local companion's registration.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub id: CompanionId,
    pub name: String,
    pub owner: String,
    pub allowed: Vec<String>,
}

/// The sessions that are assigned to a local companion.
#[derive(Serialize, Deserialize)]
pub struct Sessions {
    pub open: Vec<SessionId>,
    /// The open sessions that have work waiting and are not attached yet.
    pub wanted: Vec<SessionId>,
}

/// A local companion's request to start running a session, with a token that it generated for that session alone.
#[derive(Serialize, Deserialize)]
pub struct Attach {
    pub session: SessionId,
    pub token: String,
}

/// A companion's request for its [`Assignment`], which reports the result of its network isolation check.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Join {
    /// True if the gateway was reachable and its canary port was not, which shows that the NetworkPolicy is enforced.
    pub isolated: bool,
}

/// The body of a request to join: a [`Join`], and what the companion can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    #[serde(flatten)]
    pub join: Join,
    /// The names of the companion's [abilities](crate::ability). The first release's companions send none.
    pub abilities: Option<Vec<String>>,
}

/// The session that a sandbox serves, with its repository and settings. A companion receives this only after the
/// server has accepted the result of its isolation check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub session: SessionId,
    #[serde(default)]
    pub agent: AgentKind,
    pub repository: Remote,
    pub also_read: Vec<Remote>,
    pub branch: BranchName,
    pub base_branch: BranchName,
    /// True if no one named the base, so that it is the Repository's default branch.
    #[serde(default)]
    pub base_is_default: bool,
    /// True if no sandbox may push to the base branch.
    #[serde(default)]
    pub base_is_protected: bool,
    /// The branch from which `.hangar.yaml` is read.
    pub default_branch: Option<BranchName>,
    pub setup: Option<String>,
    pub start: Option<String>,
    /// The `setup` to run if neither the Repository nor `.hangar.yaml` has one.
    pub default_setup: Option<String>,
    /// Set if the Repository turns the cache on. An empty list stands for the lock files.
    pub cache_key_files: Option<Vec<String>>,
    /// True if it is worth asking the gateway for a cached clone.
    #[serde(default)]
    pub has_cached_clone: bool,
    pub clone_filter: Option<String>,
    #[serde(default)]
    pub sparse_paths: Vec<String>,
    /// The cost of all the session's turns so far, in US dollars.
    #[serde(default)]
    pub cost_so_far: f64,
    pub settings: SandboxSettings,
    /// True in direct mode, where the sandbox gets the forge's token and a tunnel to the forge.
    #[serde(default)]
    pub direct: bool,
    pub job: Option<JobOrder>,
    /// The paths where the gateway's secret scan allows secrets. `None` if this sandbox's pushes are not scanned.
    pub secret_paths: Option<Vec<String>>,
    /// True if the Repository has `projectSettings: All`.
    #[serde(default)]
    pub all_project_settings: bool,
    /// The session's own model and effort.
    #[serde(default)]
    pub choice: ModelChoice,
    /// The patterns of the files that the gateway lets no push change.
    #[serde(default)]
    pub protected_paths: Vec<String>,
    /// True if the gateway serves this sandbox its tools for the forge.
    #[serde(default)]
    pub has_forge_tools: bool,
    /// True if people may open this sandbox's ports in a browser.
    #[serde(default)]
    pub has_previews: bool,
    /// The commit whose diff the server has.
    pub diff_commit: Option<String>,
    /// Set from the merge of the session's pull request until a turn has succeeded on the next branch.
    pub merged: Option<Merged>,
}

/// The branch that a session has left, and the last of its commits that was merged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Merged {
    pub branch: BranchName,
    pub commit: CommitId,
    /// The last commit that a sandbox pushed to the branch after that one.
    pub late_commit: Option<CommitId>,
}

/// The hosts to whose requests the gateway adds a credential.
#[derive(Debug, Serialize, Deserialize)]
pub struct Interception {
    pub hosts: Vec<String>,
    /// The certificate, in PEM, of the authority with which the gateway ends TLS for them.
    pub authority: String,
}

/// The part of an [`Assignment`] that only a job has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobOrder {
    pub check: Option<String>,
    pub tries: u8,
    /// True if the job was requested in a private room. Its commit message must then not quote the request.
    pub is_private: bool,
    /// The start of the request, from which the commit subject is made.
    pub request: String,
    pub agentless: Option<Agentless>,
}

impl Assignment {
    pub fn agentless(&self) -> Option<Agentless> {
        self.job.as_ref()?.agentless
    }
}

/// A job in which no agent runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Agentless {
    /// Runs `setup`, and stores the setup cache.
    Builder,
    /// Runs `setup`, `start` and `check`.
    Trial,
}

/// A request for a delivery grant: permission to push a job's branch once, with a token that the companion generated
/// for that push.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub token: String,
    /// The branch's current tip, or all zeros if the branch is new.
    pub old: CommitId,
    pub new: CommitId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    /// The Repository's name, which is its path at the gateway.
    pub name: String,
    pub url: RepositoryUrl,
}
