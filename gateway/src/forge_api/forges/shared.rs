//! The calls and the JSON that are the same on GitHub and Gitea, whose API began as a copy of GitHub's.

use axum::http::{Method, StatusCode};
use hangar_domain::pull_request::PullRequestState;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Endpoint, Feedback, Issue, Post, Pull, Subject};
use crate::credentials::Purpose;
use crate::forge_api::client::{MAX_PAGES, escaped};
use crate::forge_api::failure::{Kind, Outcome};
use crate::forge_api::permissions::Permission;

/// How many pages of closed pull requests to search. The forge lists the newest first, and one that an earlier attempt
/// opened is at most a few hours old.
const CLOSED_PAGES: usize = 4;

#[derive(Clone, Deserialize)]
pub struct User {
    pub login: String,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// A user is null once their account has been deleted.
pub fn login(user: &Option<User>) -> String {
    user.as_ref().map(|user| user.login.clone()).unwrap_or_default()
}

pub fn is_bot(user: &Option<User>) -> bool {
    user.as_ref().is_some_and(|user| user.kind.as_deref() == Some("Bot"))
}

#[derive(Deserialize)]
pub struct Label {
    pub name: String,
}

#[derive(Deserialize)]
pub struct WirePull {
    number: u64,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<User>,
    state: String,
    draft: Option<bool>,
    merged: Option<bool>,
    merged_by: Option<User>,
    pub mergeable: Option<bool>,
    node_id: Option<String>,
    pub head: Side,
    base: Side,
}

#[derive(Deserialize)]
pub struct Side {
    #[serde(rename = "ref")]
    name: String,
    pub label: Option<String>,
    sha: String,
    repo: Option<Repository>,
}

#[derive(PartialEq, Deserialize)]
struct Repository {
    id: u64,
}

impl From<WirePull> for Pull {
    fn from(wire: WirePull) -> Self {
        Self {
            number: wire.number,
            url: wire.html_url,
            title: wire.title,
            body: wire.body.unwrap_or_default(),
            author: login(&wire.user),
            state: match (&*wire.state, wire.merged) {
                ("open", _) => PullRequestState::Open,
                (_, Some(true)) => PullRequestState::Merged,
                _ => PullRequestState::Closed,
            },
            is_draft: wire.draft == Some(true),
            is_from_fork: wire.head.repo != wire.base.repo,
            branch: wire.head.name,
            head: wire.head.sha,
            base: wire.base.name,
            has_conflicts: wire.mergeable.map(|is_mergeable| !is_mergeable),
            merged_by: wire.merged_by.map(|user| user.login),
            node_id: wire.node_id,
            pipeline_commit: None,
        }
    }
}

/// `filter` is more of the query. It may have no effect, so the caller must filter too.
pub async fn pulls(at: &Endpoint<'_>, is_open: bool, filter: &str) -> Outcome<Vec<WirePull>> {
    let (state, max_pages) = if is_open { ("open", MAX_PAGES) } else { ("closed", CLOSED_PAGES) };
    at.pulls().list_within(&format!("pulls?state={state}{filter}"), "", max_pages).await
}

pub async fn edit_pull(
    at: &Endpoint<'_>,
    number: u64,
    title: Option<&str>,
    body: Option<&str>,
) -> Outcome<()> {
    let fields =
        [("title", title), ("body", body)].into_iter().filter_map(|(name, text)| Some((name, text?)));
    at.pulls()
        .write::<IgnoredAny>(Method::PATCH, &format!("pulls/{number}"), Value::from_iter(fields))
        .await
        .map(drop)
}

/// Finds a user through a commit that they wrote. The forge links a commit to a user even by a private address, and
/// whoever asks for a turn is the author of its commits.
pub async fn commit_author(at: &Endpoint<'_>, number: u64, email: &str) -> Outcome<Option<String>> {
    let commits: Vec<Value> = at.pulls().list_within(&format!("pulls/{number}/commits"), "", 1).await?;
    let is_theirs = |commit: &&Value| {
        commit["commit"]["author"]["email"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(email))
    };
    Ok(commits.iter().filter(is_theirs).find_map(|commit| commit["author"]["login"].as_str()).map(Into::into))
}

pub async fn issue(at: &Endpoint<'_>, number: u64) -> Outcome<Issue> {
    #[derive(Deserialize)]
    struct Wire {
        title: String,
        body: Option<String>,
        user: Option<User>,
        state: String,
    }
    let Wire { title, body, user, state } =
        at.client(Purpose::Issues).get(&format!("issues/{number}")).await?;
    Ok(Issue { title, body: body.unwrap_or_default(), author: login(&user), is_open: state == "open" })
}

pub async fn comments(at: &Endpoint<'_>, subject: Subject) -> Outcome<Vec<Feedback>> {
    #[derive(Deserialize)]
    struct Wire {
        id: u64,
        body: Option<String>,
        user: Option<User>,
        created_at: Timestamp,
    }
    let comments = at.about(subject).list(&format!("issues/{}/comments", subject.number())).await?;
    let convert = |Wire { id, body, user, created_at }| {
        let post = Post { key: format!("comment:{id}"), body: body.unwrap_or_default(), ..Post::default() };
        Feedback::comment(post, login(&user), is_bot(&user), created_at)
    };
    Ok(comments.into_iter().map(convert).collect())
}

pub async fn comment(at: &Endpoint<'_>, subject: Subject, body: &str) -> Outcome<()> {
    let path = format!("issues/{}/comments", subject.number());
    at.about(subject).post::<IgnoredAny>(&path, json!({"body": body})).await.map(drop)
}

pub async fn may_write(at: &Endpoint<'_>, user: &str) -> Outcome<bool> {
    #[derive(Deserialize)]
    struct Wire {
        permission: String,
    }
    match at.pulls().get(&format!("collaborators/{}/permission", escaped(user))).await {
        Ok(Wire { permission }) => Ok(["write", "admin", "owner"].contains(&&*permission)),
        Err(failure) if failure.is_not_found() => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// Neither forge lists the rights of every kind of token, so each write is tried with a request that the forge must
/// reject as invalid.
pub async fn try_write(at: &Endpoint<'_>, permission: Permission, branch: &str) -> Outcome<()> {
    let answer = match permission {
        Permission::Push | Permission::UsersRights => return Ok(()),
        Permission::PullRequests => {
            at.pulls().post::<IgnoredAny>("pulls", json!({"title": "", "head": branch, "base": branch})).await
        }
        Permission::Issues => at.client(Purpose::Issues).post("issues", json!({"title": ""})).await,
    };
    match answer {
        Err(failure) if failure.kind != Kind::Refused(StatusCode::UNPROCESSABLE_ENTITY) => Err(failure),
        _ => Ok(()),
    }
}
