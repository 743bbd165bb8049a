use hangar_domain::outcome::{Cause, DispatchPhase, Usage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NAME, immutable};

const ADVICE: &str = "create another Dispatch";

/// The prompt, the session or repository to run it in, and the person who asks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Dispatch",
    doc = "One request to the agent. It runs at most once, and deleting it cancels it.",
    namespaced,
    category = "hangar",
    status = "DispatchStatus",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Session", type_ = "string", json_path = ".spec.session"),
    printcolumn(name = "Branch", type_ = "string", json_path = ".status.branch"),
    printcolumn(name = "Person", type_ = "string", json_path = ".spec.person"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Complete\")].reason"
    ),
    printcolumn(name = "Pull request", type_ = "string", json_path = ".status.pullRequest", priority = 1),
    printcolumn(name = "Commit", type_ = "string", json_path = ".status.commit", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(
    validation = Rule::new("has(self.session) != has(self.repository)")
        .message("set either session (for a turn) or repository (for a job), not both"),
    validation = Rule::new("!has(self.session) || !(has(self.branch) || self.takeBranch)")
        .message("a turn runs on its session's branch; branch and takeBranch are for jobs"),
    validation = Rule::new("has(self.prompt) != has(self.request)").message("prompt is required, and request is for the operator"),
    validation = Rule::new("self.cancel || !oldSelf.cancel").message("cancel cannot be undone; create another Dispatch"),
    validation = immutable("session", ADVICE),
    validation = immutable("repository", ADVICE),
    validation = immutable("branch", ADVICE),
    validation = immutable("takeBranch", ADVICE),
    validation = immutable("person", ADVICE),
    validation = immutable("prompt", ADVICE),
    validation = Rule::new("has(self.session) || !has(self.plan) || !self.plan").message("plan is for a turn in a session, not for a job"),
    validation = immutable("interactive", ADVICE),
    validation = immutable("plan", ADVICE),
    validation = immutable("agent", ADVICE),
    validation = immutable("model", ADVICE),
    validation = immutable("effort", ADVICE),
    validation = immutable("request", ADVICE)
)]
#[serde(rename_all = "camelCase")]
pub struct DispatchSpec {
    /// The name of the Session in which to run this dispatch as a turn. The dispatch waits until that Session exists.
    /// A session's turns run one at a time, in the order in which they were created.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The name of the Repository on which to run this dispatch as a job. A job has no session, so set either this
    /// field or `session`.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub repository: Option<String>,
    /// The branch that a job works on. If absent, the job gets a new branch under `hangar/job/`.
    #[schemars(length(max = 255))]
    pub branch: Option<String>,
    /// For admins: lets a job use `branch` even if that branch belongs to someone else.
    #[serde(default)]
    pub take_branch: bool,
    /// The email address of the person who makes the request. That person is the author of the turn's commits.
    #[schemars(length(max = 320))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// The request to the agent, up to 128 KiB.
    #[schemars(length(min = 1, max = 131072))]
    pub prompt: Option<String>,
    /// If true, the agent may ask questions, which people answer in the room or through the API. Otherwise the agent
    /// is told to decide by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interactive: Option<bool>,
    /// If true, the turn changes nothing, and its reply is a plan. The session's next turn can carry it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<bool>,
    /// For a job, `ClaudeCode` or `Codex`, among those that the SandboxClass allows. A turn has its session's agent, and is
    /// refused if it names another.
    #[schemars(length(max = 32))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The model for this dispatch, as a name or an alias such as `opus`. The SandboxClass's `allowModels` must allow it.
    #[schemars(length(max = 200))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model thinks: `low`, `medium`, `high`, `xhigh` or `max`.
    #[schemars(length(max = 16))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// Set to true to stop the dispatch. A cancelled turn's work so far is committed and pushed. A cancelled job's
    /// work is not.
    #[serde(default)]
    pub cancel: bool,
    /// The id of the web request that this resource mirrors. Only the operator may set this field.
    #[schemars(length(max = 36))]
    pub request: Option<String>,
}

/// The state of the dispatch, as Hangar last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DispatchStatus {
    /// The dispatch's progress. Every phase except `Queued` and `Running` is final.
    #[serde(default)]
    pub phase: DispatchPhase,
    /// The dispatch's id in Hangar's database and audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Orders dispatches that were created in the same second. Set only while the dispatch is waiting to be recorded
    /// in the database, for example until its Session exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<i64>,
    /// The agent's answer, truncated to 16 KiB. Absent for a request made on the web.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// The branch that the dispatch works on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit at the tip of the branch on the forge when the turn ended. Absent if nothing has been pushed yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// `Direct` if the Repository is in direct mode, in which the sandbox holds the forge's token. Otherwise absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The URL of the branch's pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// How the branch was changed outside Hangar before this turn. The reason is `FastForwarded`, `AlreadyIncluded`,
    /// `Diverged` or `Deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_change: Option<Cause>,
    /// The turn's token usage and cost, as metered by the gateway. If the gateway did not meter the turn, these are
    /// the figures that the agent's CLI reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<DispatchUsage>,
    /// When a sandbox claimed the dispatch and began to run it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When the dispatch reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// `Complete` becomes true when the dispatch ends, whether or not it succeeded. Its message says how the dispatch
    /// ended, or what it is waiting for.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DispatchUsage {
    /// Input tokens, excluding those read from or written to the prompt cache.
    pub input_tokens: i64,
    /// Tokens that the model wrote.
    pub output_tokens: i64,
    /// Tokens read from the prompt cache.
    pub cache_read_input_tokens: i64,
    /// Tokens written to the prompt cache.
    pub cache_creation_input_tokens: i64,
    /// The cost in US dollars, as a decimal string.
    pub cost_usd: String,
}

impl From<&Usage> for DispatchUsage {
    fn from(usage: &Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens.into(),
            output_tokens: usage.output_tokens.into(),
            cache_read_input_tokens: usage.cache_read_input_tokens.into(),
            cache_creation_input_tokens: usage.cache_creation_input_tokens.into(),
            cost_usd: format!("{:.4}", usage.cost_usd),
        }
    }
}
