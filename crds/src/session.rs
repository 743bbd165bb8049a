use hangar_domain::outcome::{Cause, SessionPhase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NAME, immutable};

const ADVICE: &str = "create another Session";

/// The repository and branch that the session works on, and the person it belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Session",
    doc = "A conversation with the agent on one branch of one repository. Deleting it closes it.",
    namespaced,
    category = "hangar",
    status = "SessionStatus",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Repository", type_ = "string", json_path = ".spec.repository"),
    printcolumn(name = "Branch", type_ = "string", json_path = ".status.branch"),
    printcolumn(name = "Person", type_ = "string", json_path = ".spec.person"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Pod", type_ = "string", json_path = ".status.pod", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(
    validation = immutable("repository", ADVICE),
    validation = immutable("person", ADVICE),
    validation = immutable("branch", ADVICE),
    validation = immutable("baseBranch", ADVICE),
    validation = immutable("takeBranch", ADVICE),
    validation = immutable("companion", ADVICE),
    validation = immutable("agent", ADVICE),
    validation = immutable("model", ADVICE),
    validation = immutable("effort", ADVICE),
    validation = immutable("request", ADVICE)
)]
#[serde(rename_all = "camelCase")]
pub struct SessionSpec {
    /// The name of the Repository to work on. The session waits until that Repository exists.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub repository: String,
    /// The email address of the session's owner, who must be on the roster. If absent, the session and its branches
    /// have no owner.
    #[schemars(length(max = 320))]
    pub person: Option<String>,
    /// The branch to create or continue. If absent, the session gets a new branch under `hangar/session/`.
    #[schemars(length(max = 255))]
    pub branch: Option<String>,
    /// The branch that a new branch is created from. Defaults to the Repository's default branch.
    #[schemars(length(max = 255))]
    pub base_branch: Option<String>,
    /// For admins: lets the session use `branch` even if someone else's sandbox created it, pushed to it or holds it.
    #[serde(default)]
    pub take_branch: bool,
    /// The name of a companion on a developer's own machine. The session runs on that machine, with no sandbox. The
    /// companion must belong to `person`, or its owner must have allowed `person` to use it.
    #[schemars(length(max = 253))]
    pub companion: Option<String>,
    /// `ClaudeCode` or `Codex`, among those that the SandboxClass allows. The default is that class's `agent`.
    #[schemars(length(max = 32))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The model for this session, as a name or an alias such as `opus`. The SandboxClass's `allowModels` must allow it.
    #[schemars(length(max = 200))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model thinks: `low`, `medium`, `high`, `xhigh` or `max`.
    #[schemars(length(max = 16))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// If true, the session's pod is deleted whenever the session has no work. The branch and the conversation are
    /// kept.
    #[serde(default)]
    pub suspend: bool,
    /// The id of the web request that this resource mirrors. Only the operator may set this field.
    #[schemars(length(max = 36))]
    pub request: Option<String>,
}

/// The state of the session, as Hangar last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionStatus {
    /// A summary of the conditions. `Refused` is final.
    #[serde(default)]
    pub phase: SessionPhase,
    /// The session's id in Hangar's database and audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The branch that the session holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The name of the sandbox's pod, while the session has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The URL of the session's room. Present only if the chart's `server.publicUrl` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `Direct` if the Repository is in direct mode, in which the sandbox holds the forge's token. Otherwise absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The URL of the branch's pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// How the branch was changed outside Hangar before the latest turn. The reason is `FastForwarded`,
    /// `AlreadyIncluded`, `Diverged` or `Deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_change: Option<Cause>,
    /// `Admitted` is true while the session holds its branch. `Isolated` is true if its sandbox passed the network
    /// isolation check. `Ready` is true while its sandbox accepts dispatches.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
