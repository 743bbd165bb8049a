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
    printcolumn(
        name = "Forge",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Reachable\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = immutable("url", "create another Repository"))]
#[serde(rename_all = "camelCase")]
pub struct RepositorySpec {
    /// The HTTPS or HTTP URL to clone from. It must not contain a user name or a password.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// The kind of forge that hosts the repository. `Plain` is any git server, without pull requests or issues.
    #[serde(default)]
    pub forge: Forge,
    /// The name of an entry in the chart's `credentials` value. `url` must be at or under that entry's `urlPrefix`.
    #[schemars(length(min = 1, max = 63))]
    pub credential: String,
    /// The branch that sessions start from. No sandbox may push to it.
    #[serde(default = "main")]
    #[schemars(length(min = 1, max = 255))]
    pub default_branch: String,
    /// Patterns for other branches that no sandbox may push to. `*` matches any sequence of characters, including
    /// slashes, and `?` matches any one character. Matching ignores case.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub protected_branches: Vec<String>,
    /// Who may choose a session's branch name instead of getting a generated one.
    #[serde(default)]
    pub custom_branches: CustomBranches,
    /// The people and groups who may use the repository and see its sessions. Admins are not exempt from this list.
    /// If absent, everyone on the roster has access.
    pub access: Option<Access>,
    /// How sandboxes reach the forge. In `Gateway` mode the gateway holds the forge's token and checks every push. In
    /// `Direct` mode sandboxes hold the token, and Hangar enforces no rules on their pushes. `Direct` requires a
    /// credential that is marked `direct` in the chart's values.
    #[serde(default)]
    pub mode: Mode,
    /// The name of the SandboxClass for this repository's sandboxes. If no SandboxClass named `default` exists,
    /// `default` means the chart's `sandbox.defaults`.
    #[serde(default = "default_class")]
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub sandbox_class: String,
    /// A bash command that runs in each new sandbox, after the checkout and before the agent. What it exports holds for
    /// the agent and for `check`. `auto` installs by the lock files that it finds. If `setup`, `start` or `check` is
    /// absent, it is taken from `.hangar.yaml` on the default branch.
    #[schemars(length(max = 65536))]
    pub setup: Option<String>,
    /// A bash command that runs after `setup`, and starts in the background whatever must be running.
    #[schemars(length(max = 65536))]
    pub start: Option<String>,
    /// With `cache: {}`, a new sandbox restores the clone and what `setup` wrote, and skips `setup`. `.hangar.yaml` can
    /// also turn that on.
    pub cache: Option<Cache>,
    /// How much of the repository's own set-up for the agent a sandbox uses. `Instructions` loads CLAUDE.md, rules,
    /// skills, commands and subagents. `All` also runs the hooks and the servers in `.mcp.json`, and applies
    /// `.claude/settings.json`. For Codex, `Instructions` loads AGENTS.md and skills, and `All` also `.codex/config.toml`.
    #[serde(default)]
    pub project_settings: ProjectSettings,
    /// Further mentions that ask for work on the forge: `@codex` and `@agent`. Only `@claude` does by default, since the
    /// others may already belong to a user or an app there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 32)))]
    pub mentions: Vec<String>,
    /// A filter for a partial clone, which fetches the omitted objects on demand: `blob:none`, `blob:limit=1m` or
    /// `tree:0`.
    #[schemars(length(max = 32), regex(pattern = r"^(blob:none|blob:limit=[0-9]+[kmgKMG]?|tree:[0-9]+)$"))]
    pub clone_filter: Option<String>,
    /// The folders to include in a sparse checkout, in addition to the top-level files. If absent, everything is
    /// checked out.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 1024)))]
    pub sparse_paths: Vec<String>,
    /// A bash command that must succeed for a job to succeed. Sessions do not run it.
    #[schemars(length(max = 65536))]
    pub check: Option<String>,
    /// How many attempts a job's agent gets to pass `check`, including the first.
    #[serde(default = "default_tries")]
    #[schemars(range(min = 1, max = 10))]
    pub check_tries: u8,
    /// Lets people with write access to the repository start jobs from issues on the forge. Requires a webhook.
    pub issues: Option<Issues>,
    /// Has the agent follow up on the reviews and the failed checks of its pull requests.
    pub pull_requests: Option<PullRequests>,
    /// Lets people start sessions from these Slack channels. Everyone in such a channel sees what the agent answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slack: Option<Slack>,
    /// Lets the agent read this repository's issues, pull requests, checks and logs. Strangers may have written them.
    #[serde(default)]
    pub forge_tools: bool,
    /// Files and folders that no sandbox may add, change, rename or delete, such as `.github/workflows/*`. `*` also
    /// matches slashes, and matching ignores case. This does not bind `Direct` mode or people's own machines.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 1024)))]
    pub protected_paths: Vec<String>,
    /// Settings for the gateway's scan for secrets in pushes to this repository.
    pub secret_scan: Option<SecretScan>,
    /// Spending limits for this repository. They override the chart's `model.budgets`.
    pub budget: Option<Budget>,
    /// The names of other Repositories that this repository's sandboxes may fetch, such as its submodules.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    /// The files and folders on which the result of `setup` depends. `*` also matches slashes, and a name with no slash
    /// matches in any folder. The default is the list in `.hangar.yaml`, or else the lock files.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 1024)))]
    pub key_files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Issues {
    /// Adding this label to an issue starts a job. Mentioning @claude also starts one.
    #[serde(default = "default_label")]
    #[schemars(length(min = 1, max = 255))]
    pub label: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PullRequests {
    /// Starts a turn or a job when someone with write access requests changes, or mentions @claude.
    #[serde(default)]
    pub follow_reviews: bool,
    /// How many times in a row the agent may try to mend failed checks.
    #[serde(default)]
    #[schemars(range(max = 10))]
    pub fix_checks: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretScan {
    /// Files and folders that may contain text that looks like a secret, such as `tests/fixtures` or `*.example`. `*`
    /// also matches slashes.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 1024)))]
    pub allow_paths: Vec<String>,
    /// Whether to refuse or allow a push that is too large to scan. An allowed push is recorded in the audit log.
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
    /// The spending limit for one dispatch, in US dollars.
    #[schemars(range(min = 0.000001))]
    pub per_dispatch: Option<f64>,
    /// The spending limit for all work on the repository in one UTC day, in US dollars.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ProjectSettings {
    #[default]
    Instructions,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// The email addresses of the people who have access.
    #[serde(default)]
    #[schemars(inner(regex(pattern = r"^\s*[^@<>\s]+@[^@<>\s]+\s*$")))]
    pub people: Vec<String>,
    /// The groups that have access, spelt exactly as the identity provider spells them.
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slack {
    /// The ids of the channels, such as `C0123456789`. A name would not do, since another channel can take it over.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 256)))]
    pub channels: Vec<String>,
    /// Those of `channels` in which this is the repository of a request that names none. A channel that only one
    /// Repository names needs no entry.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 256)))]
    pub default_in: Vec<String>,
}
