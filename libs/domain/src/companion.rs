//! The requests and responses of the companion API. A "local" companion is one on a person's own machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use crate::agent::{AgentKind, AgentOffer};
use crate::attachment::AgentFile;
use crate::branch::BranchName;
use crate::brief::clean_line;
use crate::commit::CommitId;
use crate::email::Email;
use crate::hosts::HostPattern;
use crate::ids::{CompanionId, DispatchId, ProcessId, SessionId};
use crate::inbox::InboxItem;
use crate::options::{DispatchOptions, ModelChoice};
use crate::outcome::{Cause, Usage};
use crate::reason::Reason;
use crate::repository::RepositoryUrl;
use crate::scrub::{scrub, scrub_json};
use crate::shorten::truncate;
use crate::skippable::Extensible;

/// How long the server holds a long poll open before it answers that there is no work.
pub const CLAIM_WAIT_SECONDS: u64 = 25;
/// The size limit for the text, tool input or tool output in one console event.
pub const MAX_EVENT_BYTES: usize = 64 * 1024;
pub const MAX_REPLY_BYTES: usize = 256 * 1024;
pub const MAX_EVENTS_PER_BATCH: usize = 32;
pub const MAX_CHANGED_FILES: usize = 300;
/// In a sandbox's pod, this comes before the name of each variable that is taken from a Secret.
pub const SECRET_ENV_PREFIX: &str = "HANGAR_SECRET_";
const MAX_NOTICES: usize = 10;
/// The size limit for a checkpoint, after compression.
pub const MAX_CHECKPOINT_BYTES: usize = 32 * 1024 * 1024;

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

/// A sandbox's settings. They come from its SandboxClass and the chart's values, and are fixed when it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSettings {
    /// The name of the sandbox's image.
    pub image: Option<String>,
    /// Claude Code's model, for companions that do not read `agents`.
    pub model: Option<String>,
    /// The agents that may run here, with the usual one first. Read it through [`Self::offer`].
    pub agents: Vec<AgentOffer>,
    pub env: BTreeMap<String, String>,
    /// The names of the variables that come from Secrets. Only the pod has their values.
    pub secret_env: Vec<String>,
    /// The port of each service, by its name.
    pub service_ports: BTreeMap<String, u16>,
    pub dispatch_timeout_seconds: u64,
    pub setup_timeout_seconds: u64,
    pub idle_timeout_seconds: u64,
    /// Read it through [`Self::outage_timeout`], since an older operator leaves it out.
    pub outage_timeout_seconds: Option<u64>,
    /// Read it through [`Self::question_timeout`], since an older operator leaves it out.
    pub question_timeout_seconds: Option<u64>,
    /// Text for the agent's system prompt.
    pub instructions: Option<String>,
    /// MCP servers by name, each in the form that `.mcp.json` uses.
    pub mcp_servers: BTreeMap<String, serde_json::Value>,
    pub isolation_waived: bool,
    pub allow_hosts: Vec<HostPattern>,
    /// The models that the sandbox may use. An empty list allows every model.
    pub allow_models: Vec<String>,
    pub allow_provider_tools: Vec<String>,
    /// The URL at which people reach the server.
    pub public_url: Option<url::Url>,
}

impl SandboxSettings {
    /// Returns `None` if the agent may not run here. An older operator lists no agents, and means Claude Code.
    pub fn offer(&self, agent: AgentKind) -> Option<AgentOffer> {
        let unlisted =
            self.agents.is_empty().then(|| AgentOffer { model: self.model.clone(), ..AgentOffer::default() });
        self.agents.iter().cloned().chain(unlisted).find(|offer| offer.agent == agent)
    }

    /// How long a turn waits for the model API or for Hangar's database.
    pub fn outage_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.outage_timeout_seconds.unwrap_or(600))
    }

    /// How long the agent waits for the answer to a question. `companion_ask` in the database has the same default.
    pub fn question_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.question_timeout_seconds.unwrap_or(3600))
    }

    /// The settings for a local companion, to which no SandboxClass applies.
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
    #[serde(default)]
    pub options: DispatchOptions,
    /// The request itself, if it has the form of a command.
    pub command: Option<String>,
    /// The session's attachments, newest first.
    #[serde(default)]
    pub files: Vec<AgentFile>,
    /// If this is set, the companion reverts these commits, and the agent does not run.
    pub undo: Option<CommitRange>,
}

/// The commits after `from`, up to and including `to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitRange {
    pub from: CommitId,
    pub to: CommitId,
}

/// A change that someone outside the session made to its branch, found when the companion fetched before a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum OutsideChange {
    FastForwarded {
        commit: CommitId,
    },
    /// The checkout already has the commit, from a fresh clone or from the agent's own pull.
    AlreadyIncluded {
        commit: CommitId,
    },
    Diverged {
        commit: CommitId,
    },
    Deleted,
}

impl OutsideChange {
    /// Describes the change. The agent, the console and the resource's status all get this same text.
    pub fn news(&self) -> Cause {
        let moved = |commit: &CommitId, outcome| {
            format!("someone outside this session moved its branch to {:.12}; {outcome}", commit.as_str())
        };
        match self {
            Self::FastForwarded { commit } => {
                Cause::new(Reason::FastForwarded, moved(commit, "the checkout has been fast-forwarded to it"))
            }
            Self::AlreadyIncluded { commit } => {
                Cause::new(Reason::AlreadyIncluded, moved(commit, "the checkout already includes it"))
            }
            Self::Diverged { commit } => Cause::new(
                Reason::Diverged,
                moved(
                    commit,
                    "the checkout has diverged from it, and must be merged with it or rebased on it before a push",
                ),
            ),
            Self::Deleted => Cause::new(
                Reason::Deleted,
                "the session's branch was deleted on the forge; new commits will create it again",
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema, VariantNames)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConsoleEvent {
    /// A piece of text that the agent is still writing. The `text` event that follows replaces all of these pieces.
    TextDelta {
        text: String,
    },
    Text {
        text: String,
    },
    /// Whichever agent makes a call, the console formats these names: `Bash` with a `command`, `Write` with a
    /// `file_path` and its `content`, `Edit` with an `old_string` and a `new_string`, `Patch` with a unified `diff`, and
    /// `TodoWrite` with `todos`. It shows any other input as JSON.
    ToolCall {
        id: String,
        name: String,
        input: String,
        /// For a subagent's call, the id of the call that started the subagent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<String>,
    },
    ToolResult {
        id: String,
        output: String,
        is_error: bool,
    },
    /// A notice from Hangar's companion program, not from the agent.
    Notice {
        text: String,
    },
    /// Everything that the turn changed, in git's unified diff format.
    Diff {
        text: String,
    },
    /// How many tokens the conversation has, and how many fit in the model's context window if that is known.
    Context {
        tokens: u32,
        window: Option<u32>,
    },
}

impl Extensible for ConsoleEvent {
    fn is_unknown_kind(json: &serde_json::Value) -> bool {
        json["kind"].as_str().is_some_and(|kind| !Self::KINDS.contains(&kind))
    }
}

impl ConsoleEvent {
    /// The values of `kind` that this build can read.
    pub const KINDS: &[&str] = Self::VARIANTS;

    pub fn scrub(&mut self) {
        match self {
            Self::TextDelta { text }
            | Self::Text { text }
            | Self::Notice { text }
            | Self::Diff { text }
            | Self::ToolResult { output: text, .. } => *text = scrub(text),
            Self::ToolCall { input, .. } => *input = scrub_json(input),
            Self::Context { .. } => {}
        }
    }
}

/// How a session's branch differs from its base.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Changes {
    /// The changed files, up to the first 300.
    pub files: Vec<ChangedFile>,
    pub total_files: usize,
    pub added: u64,
    pub removed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ChangedFile {
    pub path: String,
    /// The number of lines added. For a binary file, `added` and `removed` are both 0.
    pub added: u64,
    pub removed: u64,
}

/// The work in a session's checkout that is not on its branch on the forge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Unpushed {
    /// What the commits that are not on the branch change.
    pub changes: Changes,
    /// The side branch on the forge that has a copy of those commits.
    pub saved_as: Option<String>,
    /// The files and folders that were left out of Hangar's commit, up to the first 50.
    pub left_out: Vec<String>,
}

/// Reports that the work of a finished turn has reached the session's branch after all, or no longer needs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LateSave {
    /// False if the branch did not move, as when someone else had merged the work.
    pub has_pushed: bool,
    pub commit: Option<String>,
    pub changes: Option<Changes>,
    pub unpushed: Option<Unpushed>,
}

impl LateSave {
    pub fn scrub(&mut self) {
        names(&mut self.changes, &mut self.unpushed).for_each(|name| *name = scrub(name));
    }
}

/// The names of files and branches in a report. The agent chose them, so they may hold secrets.
fn names<'a>(
    changes: &'a mut Option<Changes>,
    unpushed: &'a mut Option<Unpushed>,
) -> impl Iterator<Item = &'a mut String> {
    let paths = |changes: &'a mut Changes| changes.files.iter_mut().map(|file| &mut file.path);
    let in_unpushed = unpushed.iter_mut().flat_map(move |Unpushed { changes, saved_as, left_out }| {
        paths(changes).chain(saved_as).chain(left_out)
    });
    changes.iter_mut().flat_map(paths).chain(in_unpushed)
}

/// Makes a companion's notice fit for a room and for a brief. It may quote a file's name or a forge's message, so it is
/// kept to one line, in which no text can pass for a request.
pub fn clean_notice(text: &str) -> String {
    truncate(&clean_line(&scrub(text)), Cause::MAX_MESSAGE_BYTES)
}

/// A batch of console events. The companion numbers them, so a batch that is sent twice is stored once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventBatch {
    pub first_number: u32,
    pub events: Vec<ConsoleEvent>,
}

/// A summary of what people and the gateway have sent to a running turn. When it changes, an [`EventReceipt`] has news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnState {
    pub cancel: bool,
    /// How many items the inbox has had, read or not.
    pub items: u32,
    pub notices: u32,
}

/// The response to an [`EventBatch`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventReceipt {
    /// True if someone has asked to cancel the dispatch.
    pub cancel: bool,
    /// The gateway's notices for the console since this turn began, such as a host that it refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// What people have sent to the turn, in order. An item is repeated until the companion reports that it was read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inbox: Vec<InboxItem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed,
    Cancelled,
}

/// A companion's final report on a dispatch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub phase: Ending,
    pub cause: Cause,
    pub reply: Option<String>,
    /// The tip of the session's branch on the forge, if the branch exists there. For a job, the commit that it
    /// pushed.
    pub commit: Option<String>,
    /// The branch's tip when the agent began, if the turn then moved the branch. An undo goes back to it.
    pub start_commit: Option<CommitId>,
    pub usage: Option<Usage>,
    pub changes: Option<Changes>,
    /// The Repository's check script, which the job passed.
    pub check: Option<String>,
    pub unpushed: Option<Unpushed>,
    /// What the room, and the agent at its next turn, must hear about the work.
    #[serde(default)]
    pub notices: Vec<String>,
}

impl Finish {
    pub fn scrub(&mut self) {
        self.notices = self.notices.iter().take(MAX_NOTICES).map(|notice| clean_notice(notice)).collect();
        let paths = names(&mut self.changes, &mut self.unpushed);
        for text in paths.chain(&mut self.reply).chain(&mut self.check).chain([&mut self.cause.message]) {
            *text = scrub(text);
        }
    }
}
