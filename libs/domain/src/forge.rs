//! What passes between Hangar and a forge's API.

use serde::{Deserialize, Serialize};

/// Starts all that Hangar writes on a forge, so that it is known again and triggers nothing.
pub const MARK: &str = "<!-- hangar:";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, utoipa::ToSchema,
)]
pub enum Forge {
    GitHub,
    Gitea,
    #[default]
    Plain,
}

/// What a signed webhook asks for. Its texts are as they stood then, whatever has been edited since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// A user's name on the forge.
    pub sender: String,
    /// These four are of the issue or the pull request.
    pub number: u64,
    pub on_pull: bool,
    pub title: String,
    pub body: String,
    pub deed: Deed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deed {
    /// The issue was opened with a mention.
    Opened,
    /// Its labels changed, and are now these.
    Labelled(Vec<String>),
    Commented {
        key: String,
        text: String,
    },
    /// Gitea's webhook has neither a review's id nor its comments on lines.
    Reviewed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
}

/// What a sandbox in direct mode signs in to the forge with.
#[derive(Serialize, Deserialize)]
pub struct ForgeLogin {
    pub username: String,
    pub password: String,
}

/// A review's comment, with the place that it is about.
pub fn on_line(text: &str, path: &str, hunk: &str) -> String {
    format!("{text}\n\nThat is about {path}, at the end of:\n{}", fenced(&crate::text::tail(hunk, 2048)))
}

/// A code block that nothing in the text can close.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or_default().max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}
