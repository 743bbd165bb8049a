//! What the operator reads and writes.

use hangar_domain::branch::BranchName;
use hangar_domain::brief::Brief;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::email::Email;
use hangar_domain::forge::Forge;
use hangar_domain::ids::{DispatchId, RoomId, SandboxId, SessionId};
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AccessList {
    pub people: Vec<Email>,
    pub groups: Vec<String>,
}

/// A Kubernetes object. The UID tells it from a later one with the same name.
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
    /// Why it is not open.
    pub cause: Option<Cause>,
    pub branch: String,
    /// A refused session has none.
    pub room: Option<RoomId>,
    pub repository_identity: String,
    /// A push of the branch's last holder is still on its way.
    pub awaits_push: bool,
    /// What the room has been told is in its way.
    pub trouble: Option<Cause>,
    pub pull_request: Option<String>,
    pub companion: Option<CompanionRow>,
    /// Since its sandbox became ready or its last turn ended.
    pub idle_seconds: Option<u64>,
    /// How long a queued turn has been free to start, if there is one and none runs.
    pub queued_seconds: Option<u64>,
    /// How long the running turn has run, if there is one.
    pub turn_seconds: Option<u64>,
    /// As of the latest turn.
    pub outside_change: Option<Cause>,
    /// The newest, which is the only one that can be live.
    pub sandbox: Option<SandboxRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Enforced,
    Waived,
    Absent,
    /// It is someone's own machine.
    Local,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CompanionRow {
    pub name: String,
    pub online: bool,
    /// None if it has never called.
    pub silent_seconds: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SandboxRow {
    pub id: SandboxId,
    /// None on someone's own machine.
    pub pod_name: Option<String>,
    pub isolation: Option<Isolation>,
    pub ready: bool,
    #[serde(default)]
    pub in_setup: bool,
    /// It has work that is neither on the forge nor in the checkpoint.
    #[serde(default)]
    pub holds_work: bool,
    pub ended: Option<Cause>,
    pub age_seconds: u64,
    pub settings: SandboxSettings,
    /// Only while it waits in a pool.
    pub recipe: Option<String>,
}

/// One SandboxClass's warm sandboxes.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    /// Oldest first.
    pub waiting: Vec<SandboxRow>,
    /// The pods that sessions have taken.
    pub given: Vec<String>,
    /// How many of those were taken in the last two seconds.
    pub just_given: usize,
    /// The last one that ended while it waited.
    pub failure: Option<PoolFailure>,
    /// How many of the install's places are taken before this pool gets any.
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewJob {
    pub repository: String,
    pub person: Option<Email>,
    pub branch: Option<BranchName>,
    pub take_branch: bool,
    pub brief: Brief,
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
}

#[derive(Debug, Deserialize)]
pub struct Registered<Id> {
    pub id: Id,
    #[serde(flatten)]
    pub resource: ResourceKey,
}

/// Everything that must end if its resource is gone.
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

/// What was asked for on the web and has no resource yet.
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

#[derive(Debug, Deserialize)]
pub struct Gauges {
    pub queued: i64,
    pub running: i64,
    /// These two are of the last 15 minutes.
    pub succeeded: i64,
    pub failed: i64,
    pub occupied: i64,
    pub warm: i64,
    pub longest_wait_seconds: i64,
    pub oldest_push_seconds: i64,
}
