//! Repositories, as admins add and see them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::forge::Forge;
use crate::ids::DispatchId;
use crate::outcome::Cause;

/// What an admin can set on the web. An omitted field takes its default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RepositorySettings {
    /// A SandboxClass that is marked `selfService`. The default is `default`, or else the first such class.
    pub sandbox_class: Option<String>,
    /// The default is the script in `.hangar.yaml`, or else `auto`.
    pub setup: Option<String>,
    /// The default is the script in `.hangar.yaml`.
    pub start: Option<String>,
    /// The default is the script in `.hangar.yaml`.
    pub check: Option<String>,
    /// Whether sandboxes use the setup cache. The default is true.
    pub cache: bool,
    /// The email addresses of the people who have access. If this and `groups` are empty, everyone has.
    pub people: Vec<String>,
    pub groups: Vec<String>,
    /// Patterns for branches that no sandbox may push to, beside the default branch.
    pub protected_branches: Vec<String>,
    /// Files and folders that no sandbox may change. The default is the forges' workflow files.
    pub protected_paths: Vec<String>,
    /// Whether a review that requests changes starts a turn or a job.
    pub follow_reviews: bool,
    /// How many times in a row the agent may try to mend failed checks, up to 10.
    pub fix_checks: u8,
}

impl Default for RepositorySettings {
    fn default() -> Self {
        Self {
            sandbox_class: None,
            setup: None,
            start: None,
            check: None,
            cache: true,
            people: Vec::new(),
            groups: Vec::new(),
            protected_branches: Vec::new(),
            // A workflow runs with the forge's secrets as soon as it is pushed.
            protected_paths: [".github/workflows", ".gitea/workflows", ".gitlab-ci.yml"]
                .map(Into::into)
                .into(),
            follow_reviews: false,
            fix_checks: 0,
        }
    }
}

/// A repository, with what only admins see of it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RepositoryDetails {
    pub name: String,
    pub url: String,
    pub credential: String,
    /// Null until the forge has answered, as is `forge`.
    pub default_branch: Option<String>,
    pub forge: Option<Forge>,
    pub settings: RepositorySettings,
    /// False for a Repository that was applied with kubectl.
    pub is_editable: bool,
    /// True until the latest settings are in force.
    pub is_pending: bool,
    /// Why the repository cannot be used.
    pub trouble: Option<Cause>,
    /// The job that last tried its `setup` and its `check`.
    pub trial_id: Option<DispatchId>,
}
