use hangar_domain::outcome::{Cause, DispatchPhase, Usage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NAME, immutable};

const ADVICE: &str = "create another Dispatch";

/// What is asked, of which session, and by whom.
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
    validation = immutable("request", ADVICE)
)]
#[serde(rename_all = "camelCase")]
pub struct DispatchSpec {
    /// The Session in which this is a turn. The dispatch waits until it exists. Turns run one at a time,
    /// in the order in which they were created.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The Repository of a job, which is a dispatch with no session.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub repository: Option<String>,
    /// A job's branch. If absent, a new one under `hangar/job/`.
    #[schemars(length(max = 255))]
    pub branch: Option<String>,
    /// For admins: give a job its branch although it is someone else's.
    #[serde(default)]
    pub take_branch: bool,
    /// The email address of whoever asks. They become the author of the turn's commits.
    #[schemars(length(max = 320))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
    /// The request, up to 128 KiB.
    #[schemars(length(min = 1, max = 131072))]
    pub prompt: Option<String>,
    /// Stops the dispatch. A turn's work so far is committed and pushed, and a job's is not.
    #[serde(default)]
    pub cancel: bool,
    /// Set by the operator, and by no one else, on a resource that mirrors a request made on the web.
    #[schemars(length(max = 36))]
    pub request: Option<String>,
}

/// What Hangar has observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DispatchStatus {
    /// Every phase but `Queued` and `Running` is final.
    #[serde(default)]
    pub phase: DispatchPhase,
    /// The dispatch's id in Hangar's database and audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its place among dispatches created in the same second, kept while it waits for its session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<i64>,
    /// The agent's answer, cut at 16 KiB. Absent for a request made on the web.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// The branch that it works on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The branch's tip on the forge when the turn ended. Absent if nothing has been pushed yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// `Direct` if its sandbox holds the forge's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The address of its branch's pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// What happened to the branch outside Hangar before this turn: `FastForwarded`, `AlreadyIncluded`,
    /// `Diverged` or `Deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_change: Option<Cause>,
    /// What the turn used, as the gateway metered it. Where it did not, as the CLI reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<DispatchUsage>,
    /// When a sandbox claimed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When it reached a final phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// `Complete` turns true at any end. Its message says how it ended, or what it waits for.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DispatchUsage {
    /// Tokens sent, apart from those read from or written to the prompt cache.
    pub input_tokens: i64,
    /// Tokens that the model wrote.
    pub output_tokens: i64,
    /// Tokens read from the prompt cache.
    pub cache_read_input_tokens: i64,
    /// Tokens written to the prompt cache.
    pub cache_creation_input_tokens: i64,
    /// In US dollars, as a decimal.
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
