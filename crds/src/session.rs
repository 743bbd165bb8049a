use hangar_domain::outcome::{Cause, SessionPhase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NAME, immutable};

const ADVICE: &str = "create another Session";

/// What the session works on, and for whom.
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
    validation = immutable("request", ADVICE)
)]
#[serde(rename_all = "camelCase")]
pub struct SessionSpec {
    /// The name of a Repository. The session waits until it exists.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub repository: String,
    /// The email address of someone on the roster. If absent, the session and its branches are nobody's.
    #[schemars(length(max = 320))]
    pub person: Option<String>,
    /// The branch to start or continue. If absent, a new one under `hangar/session/`.
    #[schemars(length(max = 255))]
    pub branch: Option<String>,
    /// Where a new branch starts. If absent, the Repository's default branch.
    #[schemars(length(max = 255))]
    pub base_branch: Option<String>,
    /// For admins: use the branch although someone else's sandbox created, pushed to or holds it.
    #[serde(default)]
    pub take_branch: bool,
    /// Runs the session with no sandbox, on the machine of this companion: the person's own, or one that
    /// allows them.
    #[schemars(length(max = 253))]
    pub companion: Option<String>,
    /// Give up the pod whenever there is no work, and keep the branch and the conversation.
    #[serde(default)]
    pub suspend: bool,
    /// Set by the operator, and by no one else, on a resource that mirrors a request made on the web.
    #[schemars(length(max = 36))]
    pub request: Option<String>,
}

/// What Hangar has observed.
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
    /// The sandbox's pod, while there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The session's room, if the chart's `server.publicUrl` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `Direct` if its sandbox holds the forge's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The address of its branch's pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// What happened to the branch outside Hangar before the latest turn: `FastForwarded`, `AlreadyIncluded`,
    /// `Diverged` or `Deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_change: Option<Cause>,
    /// `Admitted`: it holds its branch. `Isolated`: its sandbox passed the network check. `Ready`: its
    /// sandbox takes dispatches.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
