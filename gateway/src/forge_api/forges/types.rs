//! What the forges have in common, in Hangar's own words.

use hangar_domain::agent::Mention;
use hangar_domain::forge::MARK;
use hangar_domain::markdown::{first_mention, without_comments};
use hangar_domain::pull_request::{Check, PullRequestState, Verdict};
use jiff::Timestamp;

/// Something that can be commented on. GitLab numbers the two kinds apart.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Issue(u64),
    Pull(u64),
}

impl Subject {
    pub fn new(number: u64, is_pull: bool) -> Self {
        if is_pull { Self::Pull(number) } else { Self::Issue(number) }
    }

    pub fn number(self) -> u64 {
        let (Self::Issue(number) | Self::Pull(number)) = self;
        number
    }
}

#[derive(Debug, Default)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    /// The title without the prefix by which some forges mark a draft.
    pub title: String,
    pub body: String,
    pub author: String,
    pub state: PullRequestState,
    pub is_draft: bool,
    pub branch: String,
    pub is_from_fork: bool,
    pub head: String,
    pub base: String,
    pub has_conflicts: Option<bool>,
    pub merged_by: Option<String>,
    /// On GitHub, its id in the GraphQL API.
    pub node_id: Option<String>,
    /// On GitLab, the commit that its latest pipeline ran on.
    pub pipeline_commit: Option<String>,
}

pub struct NewPull<'a> {
    pub title: &'a str,
    pub body: &'a str,
    pub branch: &'a str,
    pub base: &'a str,
    pub is_draft: bool,
}

pub struct Issue {
    pub title: String,
    pub body: String,
    pub author: String,
    pub is_open: bool,
}

/// What one person said at one time: a comment, or a review with its comments on lines.
#[derive(Clone, Debug, Default)]
pub struct Feedback {
    /// Identifies it on its issue or pull request, as in `review:12`.
    pub key: String,
    pub author: String,
    pub is_bot: bool,
    pub at: Timestamp,
    pub verdict: Option<Verdict>,
    pub posts: Vec<Post>,
}

#[derive(Clone, Debug, Default)]
pub struct Post {
    pub key: String,
    pub body: String,
    /// The id of its thread, if it can be answered there.
    pub thread: Option<String>,
    pub place: Option<Place>,
}

/// Where in a diff a comment is.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub path: String,
    /// `None` for a comment on a whole file.
    pub line: Option<u64>,
    /// True if the line's number is in the file as it was before the change.
    pub is_old: bool,
    /// The part of the diff that ends in that line. GitLab does not give it.
    pub hunk: String,
}

pub struct CheckRun {
    pub check: Check,
    pub commit: String,
    /// What the check itself says about its result.
    pub summary: String,
    /// The id under which the forge may have its log.
    pub job: Option<u64>,
}

pub struct Labelling {
    pub id: u64,
    pub label: String,
    pub actor: String,
}

impl Post {
    pub fn is_hangars(&self) -> bool {
        self.body.starts_with(MARK)
    }

    /// The text that a reader of the forge sees.
    pub fn visible_body(&self) -> String {
        without_comments(&self.body).trim().to_owned()
    }
}

impl Feedback {
    /// A comment that is not part of a review.
    pub fn comment(post: Post, author: String, is_bot: bool, at: Timestamp) -> Self {
        Self { key: post.key.clone(), author, is_bot, at, verdict: None, posts: vec![post] }
    }

    /// The posts that have something to read, and that Hangar did not write.
    pub fn said(&self) -> impl Iterator<Item = &Post> {
        self.posts.iter().filter(|post| !post.is_hangars() && !post.visible_body().is_empty())
    }

    /// Finds the first of the `counted` mentions.
    pub fn mention(&self, counted: &[Mention]) -> Option<Mention> {
        self.said().find_map(|post| first_mention(&post.visible_body(), counted))
    }
}

/// Removes the first of `prefixes` that the title starts with, in any letter case.
pub(super) fn without_prefix<'a>(title: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| {
        let (start, rest) = title.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then(|| rest.trim_start())
    })
}
