pub use hangar_domain::forge::Forge;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigurationStatus, NAME, immutable};

/// A git repository that sessions may work on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "Repository",
    doc = "A git repository that sessions may work on.",
    namespaced,
    category = "hangar",
    status = "ConfigurationStatus",
    printcolumn(name = "URL", type_ = "string", json_path = ".spec.url"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = immutable("url", "create another Repository"))]
#[serde(rename_all = "camelCase")]
pub struct RepositorySpec {
    /// The HTTPS or HTTP address to clone from, with no user name or password in it.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// Which forge serves the repository. `Plain` has no pull requests and no issues.
    #[serde(default)]
    pub forge: Forge,
    /// A name from the chart's `credentials` value, whose `urlPrefix` must cover `url`.
    #[schemars(length(min = 1, max = 63))]
    pub credential: String,
    /// The branch that sessions start from. No sandbox may push to it.
    #[serde(default = "main")]
    #[schemars(length(min = 1, max = 255))]
    pub default_branch: String,
    /// Other branches that no sandbox may push to. `*` matches any run of characters, slashes too, and
    /// `?` any one. Letter case is ignored.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub protected_branches: Vec<String>,
    /// Who may name a session's branch.
    #[serde(default)]
    pub custom_branches: CustomBranches,
    /// The people and groups who may use the repository and see its sessions, admins no more than others.
    /// If absent, the whole roster.
    pub access: Option<Access>,
    /// In `Direct` mode sandboxes hold the forge's token, and no rule of Hangar's binds their pushes. It takes a
    /// credential that the chart's values mark as `direct`.
    #[serde(default)]
    pub mode: Mode,
    /// The SandboxClass of its sessions. If no SandboxClass is named `default`, that name means the
    /// chart's `sandbox` values.
    #[serde(default = "default_class")]
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub sandbox_class: String,
    /// A bash command that runs in each new sandbox, after the checkout and before the agent.
    #[schemars(length(max = 65536))]
    pub setup: Option<String>,
    /// Makes the clone a partial one, which fetches the rest on use: `blob:none`, `blob:limit=1m` or `tree:0`.
    #[schemars(length(max = 32), regex(pattern = r"^(blob:none|blob:limit=[0-9]+[kmgKMG]?|tree:[0-9]+)$"))]
    pub clone_filter: Option<String>,
    /// Folders to check out, besides the files at the top. If absent, all.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 1024)))]
    pub sparse_paths: Vec<String>,
    /// A bash command that a job must pass. Sessions do not run it.
    #[schemars(length(max = 65536))]
    pub check: Option<String>,
    /// How many tries a job's agent gets to pass `check`, the first among them.
    #[serde(default = "default_tries")]
    #[schemars(range(min = 1, max = 10))]
    pub check_tries: u8,
    /// Lets people with write access start jobs from the forge's issues. It takes a webhook.
    pub issues: Option<Issues>,
    /// How the gateway looks for secrets in its pushes.
    pub secret_scan: Option<SecretScan>,
    /// Limits on its spending, in place of those in the chart's `model.budgets`.
    pub budget: Option<Budget>,
    /// Other Repositories that its sandboxes may fetch, such as submodules.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub also_read: Vec<String>,
}

fn main() -> String {
    "main".into()
}

fn default_class() -> String {
    crate::SandboxClass::DEFAULT.into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Issues {
    /// Adding this label to an issue starts a job, as a mention of @claude does.
    #[serde(default = "default_label")]
    #[schemars(length(min = 1, max = 255))]
    pub label: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretScan {
    /// Files and folders that may hold what looks like a secret, such as `tests/fixtures` or `*.example`. `*` also
    /// matches slashes.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 1024)))]
    pub allow_paths: Vec<String>,
    /// What becomes of a push that is too large to scan. One that is allowed is audited.
    #[serde(default)]
    pub too_large: TooLarge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TooLarge {
    #[default]
    Refuse,
    Allow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// US dollars for one dispatch.
    #[schemars(range(min = 0.000001))]
    pub per_dispatch: Option<f64>,
    /// US dollars for all work on the repository in one day, in UTC.
    #[schemars(range(min = 0.000001))]
    pub per_day: Option<f64>,
}

fn default_label() -> String {
    "hangar".into()
}

fn default_tries() -> u8 {
    3
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CustomBranches {
    #[default]
    Admins,
    Members,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Gateway,
    Direct,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// Email addresses.
    #[serde(default)]
    #[schemars(inner(regex(pattern = r"^\s*[^@<>\s]+@[^@<>\s]+\s*$")))]
    pub people: Vec<String>,
    /// Groups at the identity provider, spelt as it spells them.
    #[serde(default)]
    pub groups: Vec<String>,
}
