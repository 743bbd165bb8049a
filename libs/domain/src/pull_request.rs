//! What Hangar knows of a pull request. GitLab calls one a merge request.

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

use crate::ids::PullRequestId;

/// GitLab allows 255 characters, and a draft's title has a prefix.
pub const MAX_TITLE_CHARS: usize = 240;
/// A whole description must fit in GitHub's limit of 65,536 characters, also after it has been escaped.
pub const MAX_BODY_BYTES: usize = 20_000;

/// A pull request of a session or a job, as Hangar last read it from the forge.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PullRequestStatus {
    pub id: PullRequestId,
    pub number: u64,
    pub url: String,
    #[serde(flatten)]
    pub standing: Standing,
    pub follow_ups: FollowUps,
    /// Why the last reading failed or was incomplete.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Standing {
    pub state: PullRequestState,
    pub is_draft: bool,
    /// The commit at the tip of its branch. Null until the first reading.
    pub head: Option<String>,
    /// The branch that it is to be merged into. Null until the first reading.
    pub base: Option<String>,
    /// Null while the forge does not say whether the branch conflicts with its base.
    pub has_conflicts: Option<bool>,
    /// The latest verdict of each reviewer who has write access.
    pub reviews: Vec<Review>,
    /// The state of all the checks on `head` together. Null if it has none.
    pub checks_state: Option<CheckState>,
    /// Up to 30 of those checks, the failed ones first.
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullRequestState {
    #[default]
    Open,
    Closed,
    Merged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Review {
    /// The reviewer's user name on the forge.
    pub author: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approved,
    ChangesRequested,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    pub url: Option<String>,
}

/// `skipped` also stands for a check that failed and is allowed to.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckState {
    Failed,
    Pending,
    Cancelled,
    Passed,
    Skipped,
}

/// Whether reviews and failed checks start work. `unavailable` means that the Repository has no `pullRequests`. With
/// `needs_consent`, the owner of the session's machine or the person of a private room's job must switch them on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FollowUps {
    On,
    Off,
    NeedsConsent,
    Unavailable,
}

/// What a person chose for a pull request. Hangar decides the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequestChoice {
    /// Up to 240 characters. By default the agent writes it, and keeps it current.
    pub title: Option<String>,
    /// The description in Markdown, up to 20,000 bytes. By default the agent writes it, and keeps it current.
    pub body: Option<String>,
    /// The default is true.
    pub draft: Option<bool>,
}
