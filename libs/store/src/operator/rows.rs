//! The types that the operator's queries take and return.

use hangar_domain::agent::Mention;
use hangar_domain::branch::BranchName;
use hangar_domain::brief::Brief;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::email::Email;
use hangar_domain::forge::Forge;
use hangar_domain::ids::{DispatchId, RoomId, SandboxId, SessionId};
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::outcome::{Cause, DispatchPhase, Usage};
use hangar_domain::repository::RepositoryUrl;
use hangar_domain::token::CompanionToken;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RepositoryRow {
    pub name: String,
    pub url: RepositoryUrl,
    pub credential: String,
    pub default_branch: BranchName,
    pub protected_branches: Vec<String>,
    pub members_name_branches: bool,
    pub also_read: Vec<String>,
    pub setup: Option<String>,
    pub clone_filter: Option<String>,
    pub sparse_paths: Vec<String>,
    pub forge: Forge,
    pub direct: bool,
    pub check_script: Option<String>,
    pub check_tries: u8,
    pub issue_label: Option<String>,
    pub scan: crate::gateway::ScanPolicy,
    pub dispatch_budget: Option<f64>,
    pub daily_budget: Option<f64>,
    pub access: Option<AccessList>,
    pub all_project_settings: bool,
    pub follow_reviews: bool,
    pub fix_checks: u8,
    pub forge_tools: bool,
    pub protected_paths: Vec<String>,
    pub start_script: Option<String>,
    /// `None` if the Repository does not turn the cache on.
    pub cache_key_files: Option<Vec<String>>,
    pub self_service: bool,
    pub slack_channels: Vec<String>,
    pub slack_default_in: Vec<String>,
    pub mentions: Vec<Mention>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AccessList {
    pub people: Vec<Email>,
    pub groups: Vec<String>,
}

/// Identifies a Kubernetes object. The UID tells it apart from a later object with the same name.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ResourceKey {
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewSession {
    pub repository: String,
    pub person: Option<Email>,
    pub branch: Option<BranchName>,
    pub base_branch: Option<BranchName>,
    pub take_branch: bool,
    pub companion: Option<String>,
    pub choice: ModelChoice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionState {
    Open,
    Closed,
    Refused,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SessionRow {
    pub id: SessionId,
    pub state: SessionState,
    /// Why the session was closed or refused.
    pub cause: Option<Cause>,
    /// True if someone has asked to close the session. It stays open until its sandbox has saved its work.
    #[serde(default)]
    pub is_closing: bool,
    pub branch: String,
    /// `None` for a refused session.
    pub room: Option<RoomId>,
    pub repository_identity: String,
    /// True if a push by the session that held the branch before this one may still reach the forge.
    pub awaits_push: bool,
    /// What keeps the session from running, as last reported to its room.
    pub trouble: Option<Cause>,
    pub pull_request: Option<String>,
    pub companion: Option<CompanionRow>,
    /// The time since the session's sandbox became ready or its last turn ended, whichever is later.
    pub idle_seconds: Option<u64>,
    /// How long the oldest queued turn has been free to start. `None` if no turn is queued, and meaningful only while
    /// none runs.
    pub queued_seconds: Option<u64>,
    /// How long the running turn has run, if there is one.
    pub turn_seconds: Option<u64>,
    /// The change to the branch from outside the session that the latest turn found, if any.
    pub outside_change: Option<Cause>,
    /// The session's newest sandbox. All older ones have ended.
    pub sandbox: Option<SandboxRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Enforced,
    Waived,
    Absent,
    /// The session runs on a person's own machine, where isolation does not apply.
    Local,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CompanionRow {
    pub name: String,
    pub online: bool,
    /// The time since the companion last polled the server. `None` if it never has.
    pub silent_seconds: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SandboxRow {
    pub id: SandboxId,
    /// `None` on a person's own machine.
    pub pod_name: Option<String>,
    pub isolation: Option<Isolation>,
    pub ready: bool,
    #[serde(default)]
    pub in_setup: bool,
    /// True if some work exists only on the sandbox's disk: it is neither on the forge nor in the checkpoint.
    #[serde(default)]
    pub holds_work: bool,
    pub ended: Option<Cause>,
    pub age_seconds: u64,
    pub settings: SandboxSettings,
    /// A digest of the configuration that the sandbox was made from. Set only while it waits in a warm pool.
    pub recipe: Option<String>,
}

/// One SandboxClass's warm sandboxes.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    /// The sandboxes that wait for a session, oldest first.
    pub waiting: Vec<SandboxRow>,
    /// The names of the pods that sessions have taken from the pool.
    pub given: Vec<String>,
    /// How many pods sessions have taken from the pool in the last two seconds.
    pub just_given: usize,
    /// The latest failure of a sandbox that was waiting in the pool.
    pub failure: Option<PoolFailure>,
    /// How much of the install's sandbox limit is used before this pool gets a share: by sessions, and by pools whose
    /// names sort earlier.
    pub others: usize,
}

#[derive(Debug, Deserialize)]
pub struct PoolFailure {
    pub cause: Cause,
    pub recipe: String,
    pub age_seconds: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub per_install: u32,
    pub per_person: u32,
}

/// What a new sandbox is for: a session, or a SandboxClass's warm pool.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Session(SessionId),
    Pool { class: &'a str, recipe: &'a str },
}

pub struct NewSandbox<'a> {
    pub id: SandboxId,
    pub destination: Destination<'a>,
    pub pod_name: &'a str,
    pub token: &'a CompanionToken,
    pub settings: &'a SandboxSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewDispatch {
    pub session: SessionId,
    pub person: Option<Email>,
    pub brief: Brief,
    pub options: DispatchOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewJob {
    pub repository: String,
    pub person: Option<Email>,
    pub branch: Option<BranchName>,
    pub take_branch: bool,
    pub brief: Brief,
    pub options: DispatchOptions,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DispatchRow {
    pub id: DispatchId,
    pub phase: DispatchPhase,
    pub cause: Option<Cause>,
    pub cancel_requested: bool,
    pub reply: Option<String>,
    pub branch: String,
    pub commit: Option<String>,
    pub usage: Option<Usage>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub pull_request: Option<String>,
    #[serde(default)]
    pub direct: bool,
    pub outside_change: Option<Cause>,
    #[serde(default)]
    pub has_question: bool,
}

#[derive(Debug, Deserialize)]
pub struct Registered<Id> {
    pub id: Id,
    #[serde(flatten)]
    pub resource: ResourceKey,
}

/// All rows that depend on a Kubernetes resource, and that the operator must end if the resource is gone.
#[derive(Debug, Deserialize)]
pub struct Inventory {
    pub repositories: Vec<String>,
    pub warm: Vec<Warm>,
    pub sessions: Vec<Registered<SessionId>>,
    pub jobs: Vec<Registered<SessionId>>,
    pub dispatches: Vec<Registered<DispatchId>>,
}

#[derive(Debug, Deserialize)]
pub struct Warm {
    pub id: SandboxId,
    pub class: String,
}

/// The sessions, dispatches and jobs that were requested on the web and have no Kubernetes resource yet.
#[derive(Debug, Deserialize)]
pub struct Unmirrored {
    pub sessions: Vec<WebSession>,
    pub dispatches: Vec<WebDispatch>,
    pub jobs: Vec<WebJob>,
}

#[derive(Debug, Deserialize)]
pub struct WebJob {
    pub id: DispatchId,
    pub name: String,
    pub repository: String,
    pub person: Option<String>,
    pub branch: String,
    pub took_branch: bool,
}

#[derive(Debug, Deserialize)]
pub struct WebSession {
    pub id: SessionId,
    pub name: String,
    pub repository: String,
    pub person: Option<String>,
    pub branch: String,
    pub base_branch: String,
    pub took_branch: bool,
    pub companion: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct WebDispatch {
    pub id: DispatchId,
    pub name: String,
    pub person: Option<String>,
    pub session: ResourceKey,
}

/// The values of the operator's metrics.
#[derive(Debug, Deserialize)]
pub struct Gauges {
    pub queued: i64,
    pub running: i64,
    /// Dispatches that succeeded in the last 15 minutes.
    pub succeeded: i64,
    /// Dispatches that failed in the last 15 minutes.
    pub failed: i64,
    /// Sessions that have a pod, or have been admitted to get one.
    pub occupied: i64,
    pub warm: i64,
    pub longest_wait_seconds: i64,
    pub oldest_push_seconds: i64,
}
