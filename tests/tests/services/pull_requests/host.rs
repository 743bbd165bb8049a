//! What people and CI do on a forge, in the terms of each of the three. All of it is about the first pull request.

use std::sync::atomic::{AtomicU64, Ordering};

use hangar_tests::web::text;
use hangar_tests::{MEMBER1, gitea};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::github::GitHub;
use crate::harness::gitlab::{self, GitLab};

pub enum Host {
    GitHub(GitHub),
    GitLab(GitLab),
    /// The repository's path in Gitea's API.
    Gitea(String),
}

/// A pull request as a person sees it.
#[derive(Debug)]
pub struct Seen {
    pub title: String,
    pub body: String,
    pub is_draft: bool,
    pub is_assigned: bool,
}

fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(1000);
    LAST.fetch_add(1, Ordering::Relaxed)
}

async fn post(repository: &str, user: &str, path: &str, body: Value) -> Value {
    gitea::api_as(user, Method::POST, &format!("{repository}/{path}"), body).await
}

impl Host {
    /// The first pull request's number.
    pub fn number(&self) -> u64 {
        if matches!(self, Self::GitHub(_)) { 100 } else { 1 }
    }

    /// Lets the forge know which of its users has member 1's address.
    pub async fn introduce_member(&self) {
        match self {
            Self::GitHub(github) => {
                github.add(
                    "pulls/100/commits",
                    json!({"commit": {"author": {"email": MEMBER1}}, "author": {"login": "writer"}}),
                );
            }
            Self::GitLab(_) => {}
            Self::Gitea(repository) => {
                gitea::ensure_user("member1", MEMBER1).await;
                gitea::api(
                    Method::PUT,
                    &format!("{repository}/collaborators/member1"),
                    json!({"permission": "write"}),
                )
                .await;
            }
        }
    }

    pub async fn pull(&self) -> Seen {
        let (pull, body, assignees) = match self {
            Self::GitHub(github) => (github.list("pulls").remove(0), "body", "assignees"),
            Self::GitLab(gitlab) => (gitlab.list("merge_requests").remove(0), "description", "assignee_ids"),
            Self::Gitea(repository) => (
                gitea::api(Method::GET, &format!("{repository}/pulls/1"), Value::Null).await,
                "body",
                "assignees",
            ),
        };
        Seen {
            title: text(&pull["title"]).trim_start_matches("WIP: ").trim_start_matches("Draft: ").into(),
            body: text(&pull[body]).into(),
            is_draft: pull["draft"] == true,
            is_assigned: !pull[assignees][0].is_null(),
        }
    }

    pub async fn edit(&self, title: &str, body: &str) {
        match self {
            Self::GitHub(github) => drop(github.change_pull(100, json!({"title": title, "body": body}))),
            Self::GitLab(gitlab) => drop(gitlab.change(1, &json!({"title": title, "description": body}))),
            Self::Gitea(repository) => {
                gitea::api(
                    Method::PATCH,
                    &format!("{repository}/pulls/1"),
                    json!({"title": title, "body": body}),
                )
                .await;
            }
        }
    }

    pub async fn merge(&self, user: &str) {
        match self {
            Self::GitHub(github) => {
                github.change_pull(
                    100,
                    json!({"state": "closed", "merged": true, "merged_by": {"login": user}}),
                );
            }
            Self::GitLab(gitlab) => {
                drop(gitlab.change(1, &json!({"state": "merged", "merge_user": gitlab::user(user)})))
            }
            Self::Gitea(repository) => gitea::squash(repository, user, 1).await,
        }
    }

    pub async fn comment(&self, user: &str, body: &str) {
        match self {
            Self::GitHub(github) => {
                let comment = json!({"id": next_id(), "body": body, "user": {"login": user}, "created_at": Timestamp::now()});
                github.add("issues/100/comments", comment);
            }
            Self::GitLab(gitlab) => drop(gitlab.note("merge_requests/1", None, user, json!({"body": body}))),
            Self::Gitea(repository) => {
                drop(post(repository, user, "issues/1/comments", json!({"body": body})).await)
            }
        }
    }

    /// Requests changes, with a comment on the first line of each of these files.
    pub async fn request_changes(&self, user: &str, summary: &str, lines: &[(&str, &str)]) {
        match self {
            Self::GitHub(github) => {
                let (id, author) = (next_id(), json!({"login": user}));
                for (path, body) in lines {
                    let line = json!({"id": next_id(), "body": body, "path": path, "line": 1, "user": author, "pull_request_review_id": id});
                    github.add("pulls/100/comments", line);
                }
                let review = json!({"id": id, "body": summary, "state": "CHANGES_REQUESTED", "user": author, "submitted_at": Timestamp::now()});
                github.add("pulls/100/reviews", review);
            }
            Self::GitLab(gitlab) => {
                let lines = lines
                    .iter()
                    .map(|(path, body)| json!({"body": body, "position": {"new_path": path, "new_line": 1}}));
                for note in lines
                    .chain([json!({"body": summary}), json!({"body": "requested changes", "system": true})])
                {
                    gitlab.note("merge_requests/1", None, user, note);
                }
            }
            Self::Gitea(repository) => {
                let lines = Vec::from_iter(
                    lines.iter().map(|(path, body)| json!({"path": path, "body": body, "new_position": 1})),
                );
                post(
                    repository,
                    user,
                    "pulls/1/reviews",
                    json!({"event": "REQUEST_CHANGES", "body": summary, "comments": lines}),
                )
                .await;
            }
        }
    }

    /// Reports a check's result. Gitea has no runner here, so `log` is its status's description there.
    pub async fn check(&self, commit: &str, name: &str, has_passed: bool, log: &str) {
        let id = next_id();
        match self {
            Self::GitHub(github) => {
                let conclusion = if has_passed { "success" } else { "failure" };
                let run = json!({"id": id, "name": name, "conclusion": conclusion, "app": {"slug": "github-actions"}});
                github
                    .records()
                    .logs
                    .insert(id.to_string(), format!("{log}\n##[error]Exit code 1\nPost job cleanup."));
                github.add(&format!("commits/{commit}/check-runs"), run);
            }
            Self::GitLab(gitlab) => {
                let status = json!({"id": id, "name": name, "status": if has_passed { "success" } else { "failed" }, "allow_failure": false});
                gitlab.records().traces.insert(id.to_string(), format!("\x1b[31m{log}\x1b[0m"));
                gitlab.add(&format!("repository/commits/{commit}/statuses"), status);
            }
            Self::Gitea(repository) => {
                let status = json!({"context": name, "state": if has_passed { "success" } else { "failure" }, "description": log});
                post(repository, "hangar", &format!("statuses/{commit}"), status).await;
            }
        }
    }

    /// Opens an issue, and returns its number.
    pub async fn open_issue(&self, user: &str, title: &str, body: &str) -> u64 {
        match self {
            Self::GitHub(github) => github.add(
                "issues",
                json!({"number": 2, "state": "open", "title": title, "body": body, "user": {"login": user}}),
            ),
            Self::GitLab(gitlab) => {
                let issue = json!({"iid": 2, "title": title, "description": body, "author": gitlab::user(user), "state": "opened", "confidential": false});
                gitlab.add("issues", issue);
            }
            Self::Gitea(repository) => {
                drop(post(repository, user, "issues", json!({"title": title, "body": body})).await)
            }
        }
        2
    }

    /// What Hangar has posted on the pull request. An answer in a thread on a line starts with its file's path.
    pub async fn hangars_posts(&self) -> Vec<String> {
        let mut posts = Vec::new();
        match self {
            Self::GitHub(github) => {
                let lines = github.list("pulls/100/comments");
                let path_of = |reply: &Value| {
                    lines
                        .iter()
                        .find(|first| first["id"] == reply["in_reply_to_id"])
                        .map(|first| first["path"].clone())
                };
                let all = lines.iter().cloned().chain(github.list("issues/100/comments"));
                posts.extend(all.map(|post| (path_of(&post).unwrap_or_default(), post)));
            }
            Self::GitLab(gitlab) => {
                for discussion in gitlab.list("merge_requests/1/discussions") {
                    let notes = discussion["notes"].as_array().unwrap();
                    posts.extend(
                        notes.iter().map(|note| (notes[0]["position"]["new_path"].clone(), note.clone())),
                    );
                }
            }
            Self::Gitea(repository) => {
                let mut all = gitea::list(&format!("{repository}/issues/1/comments")).await;
                for review in gitea::list(&format!("{repository}/pulls/1/reviews")).await {
                    all.extend(
                        gitea::list(&format!("{repository}/pulls/1/reviews/{}/comments", review["id"])).await,
                    );
                }
                posts.extend(all.into_iter().map(|post| (post["path"].clone(), post)));
            }
        }
        let shown = |(path, post): &(Value, Value)| {
            let body = text(&post["body"]).strip_prefix("<!-- hangar:")?.split_once("\n\n")?.1;
            Some(path.as_str().map_or(body.into(), |path| format!("{path}: {body}")))
        };
        posts.iter().filter_map(shown).collect()
    }
}
