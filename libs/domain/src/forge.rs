//! Types and text that Hangar exchanges with a forge (a git host such as GitHub, GitLab or Gitea).

use serde::{Deserialize, Serialize};

/// A hidden marker at the start of everything that Hangar posts on a forge. It lets Hangar recognise its own posts,
/// so that they never trigger a job.
pub const MARK: &str = "<!-- hangar:";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, utoipa::ToSchema,
)]
pub enum Forge {
    GitHub,
    Gitea,
    GitLab,
    #[default]
    Plain,
}

/// A request for a job, parsed from a signed webhook. It keeps the text as it was when the webhook was sent, so later
/// edits have no effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// The forge user name of the person who caused the event.
    pub sender: String,
    /// The number of the issue or pull request, which `title` and `body` also come from.
    pub number: u64,
    /// True for a pull request, and false for an issue.
    pub on_pull: bool,
    pub title: String,
    pub body: String,
    pub deed: Deed,
    /// The id of the review that the event belongs to, or on GitLab of its note. The gateway fetches the rest of that review.
    #[serde(default)]
    pub review: Option<u64>,
}

/// The event on the forge that caused a [`Trigger`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deed {
    /// The issue was opened with a mention of an agent.
    Opened,
    /// The issue was labelled. Holds the label that was added, or all of its labels if the event does not single one
    /// out.
    Labelled(Vec<String>),
    /// A comment or review mentioned an agent. `key` identifies that comment or review.
    Commented { key: String, text: String },
    /// A review was submitted on Gitea. Its webhook has neither the review's id nor its line comments, so the gateway
    /// fetches them.
    Reviewed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
}

/// The credentials with which a sandbox in direct mode authenticates to the forge.
#[derive(Serialize, Deserialize)]
pub struct ForgeLogin {
    pub username: String,
    pub password: String,
}

/// Formats a review's line comment, followed by the file and diff hunk that it refers to.
pub fn on_line(text: &str, path: &str, hunk: &str) -> String {
    format!("{text}\n\nThat is about {path}, at the end of:\n{}", fenced(&crate::text::keep_ends(hunk, 2048)))
}

/// Wraps `text` in a Markdown code block, with a fence so long that nothing in the text can close it.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or_default().max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_hunk_keeps_its_header_and_the_line_that_the_comment_is_on() {
        let text = on_line("why?", "a.rs", &format!("@@ -0,0 +1,502 @@\n{}+last", "+middle\n".repeat(501)));
        assert!(text.contains("```text\n@@ -0,0 +1,502 @@\n") && text.ends_with("\n+last\n```"));
        assert!(text.contains("bytes were cut here"));
    }
}
