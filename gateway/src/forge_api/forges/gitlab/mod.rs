//! GitLab, both gitlab.com and self-managed.

mod discussions;

use std::collections::BTreeMap;

use async_trait::async_trait;
use axum::http::{Method, StatusCode};
use hangar_domain::agent::Mention;
use hangar_domain::pull_request::{Check, CheckState, PullRequestState};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::types::without_prefix;
use super::{CheckRun, Endpoint, Feedback, ForgeApi, Issue, Labelling, NewPull, Post, Pull, Subject};
use crate::credentials::Purpose;
use crate::forge_api::client::escaped;
use crate::forge_api::failure::{Failure, Kind, Outcome};
use crate::forge_api::inert::without_commands;
use crate::forge_api::permissions::Permission;

/// A merge request is a draft if its title starts with one of these.
const DRAFT_PREFIXES: [&str; 3] = ["Draft:", "[Draft]", "(Draft)"];
/// The lowest access level that may push.
const DEVELOPER: u8 = 30;

pub struct GitLab<'a> {
    pub(super) at: Endpoint<'a>,
    /// GitLab has no reviews, so comments are grouped around these mentions.
    pub(super) mentions: &'a [Mention],
}

/// Returns the URL of the API, and a project's path in it. A project may lie in subgroups, so only the credential's
/// `apiUrl` can tell that an install is under a path of its own.
pub fn locate(url: &str, given_api: Option<String>) -> (String, String) {
    let path_of = |url: &str| url.splitn(4, '/').nth(3).unwrap_or_default().to_owned();
    let path = path_of(url);
    let root = given_api.unwrap_or_else(|| format!("{}api/v4", &url[..url.len() - path.len()]));
    let api_path = path_of(&root);
    let project = path.strip_prefix(api_path.trim_end_matches("api/v4")).unwrap_or(&path);
    (root, format!("projects/{}", escaped(&percent_decode_str(project).decode_utf8_lossy())))
}

#[derive(Deserialize)]
struct User {
    id: u64,
    username: String,
}

impl User {
    /// GitLab names the users of project and group tokens like this.
    fn is_bot(&self) -> bool {
        ["project_", "group_"].iter().any(|kind| self.username.starts_with(kind))
            && self.username.contains("_bot")
    }
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    title: String,
    description: Option<String>,
    author: User,
    state: String,
    draft: bool,
    source_branch: String,
    source_project_id: Option<u64>,
    target_branch: String,
    target_project_id: u64,
    sha: Option<String>,
    has_conflicts: Option<bool>,
    merge_user: Option<User>,
    head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
struct Pipeline {
    sha: String,
}

impl From<MergeRequest> for Pull {
    fn from(wire: MergeRequest) -> Self {
        let state = match &*wire.state {
            "merged" => PullRequestState::Merged,
            "closed" => PullRequestState::Closed,
            _ => PullRequestState::Open,
        };
        Self {
            number: wire.iid,
            url: wire.web_url,
            title: without_prefix(&wire.title, &DRAFT_PREFIXES).unwrap_or(&wire.title).into(),
            body: wire.description.unwrap_or_default(),
            author: wire.author.username,
            state,
            is_draft: wire.draft,
            branch: wire.source_branch,
            is_from_fork: wire.source_project_id != Some(wire.target_project_id),
            head: wire.sha.unwrap_or_default(),
            base: wire.target_branch,
            has_conflicts: wire.has_conflicts,
            // The field also names whoever has asked for a merge once the pipeline passes.
            merged_by: wire
                .merge_user
                .filter(|_| state == PullRequestState::Merged)
                .map(|user| user.username),
            node_id: None,
            pipeline_commit: wire.head_pipeline.map(|pipeline| pipeline.sha),
        }
    }
}

fn full_title(title: &str, is_draft: bool) -> String {
    if is_draft { format!("Draft: {title}") } else { title.into() }
}

fn path_of(subject: Subject) -> String {
    match subject {
        Subject::Issue(number) => format!("issues/{number}"),
        Subject::Pull(number) => format!("merge_requests/{number}"),
    }
}

impl GitLab<'_> {
    async fn update(&self, pull: &Pull, fields: Value) -> Outcome<()> {
        self.at
            .pulls()
            .write::<IgnoredAny>(Method::PUT, &path_of(Subject::Pull(pull.number)), fields)
            .await
            .map(drop)
    }

    async fn add_note(&self, path: &str, body: &str) -> Outcome<()> {
        let note = json!({"body": without_commands(body)});
        self.at.pulls().post::<IgnoredAny>(&format!("{path}/notes"), note).await.map(drop)
    }
}

#[async_trait]
impl ForgeApi for GitLab<'_> {
    async fn pull(&self, number: u64) -> Outcome<Pull> {
        self.at.pulls().get::<MergeRequest>(&path_of(Subject::Pull(number))).await.map(Into::into)
    }

    async fn pulls_from(&self, branch: &str, is_open: bool) -> Outcome<Vec<Pull>> {
        let all: Vec<MergeRequest> =
            self.at.pulls().list(&format!("merge_requests?source_branch={}", escaped(branch))).await?;
        let is_wanted = |pull: &Pull| !pull.is_from_fork && (pull.state == PullRequestState::Open) == is_open;
        Ok(all.into_iter().map(Pull::from).filter(is_wanted).collect())
    }

    async fn create_pull(
        &self,
        &NewPull { title, body, branch, base, is_draft }: &NewPull<'_>,
    ) -> Outcome<Pull> {
        let wanted = json!({"title": full_title(title, is_draft), "description": without_commands(body),
            "source_branch": branch, "target_branch": base});
        self.at.pulls().post::<MergeRequest>("merge_requests", wanted).await.map(Into::into)
    }

    async fn edit_pull(&self, pull: &Pull, title: Option<&str>, body: Option<&str>) -> Outcome<()> {
        let title = title.map(|title| ("title", full_title(title, pull.is_draft)));
        let body = body.map(|body| ("description", without_commands(body)));
        self.update(pull, title.into_iter().chain(body).collect()).await
    }

    async fn mark_ready(&self, pull: &Pull) -> Outcome<()> {
        self.update(pull, json!({"title": pull.title})).await
    }

    async fn assign(&self, pull: &Pull, email: &str) -> Outcome<()> {
        // A search for a whole address finds only the user who has made it public, or whose name spells it.
        let found: Vec<User> = self.at.site().get(&format!("users?search={}", escaped(email))).await?;
        let [user] = &found[..] else { return Ok(()) };
        let profile: Value = self.at.site().get(&format!("users/{}", user.id)).await?;
        let is_it =
            |field: &&str| profile[field].as_str().is_some_and(|found| found.eq_ignore_ascii_case(email));
        if !["public_email", "email"].iter().any(is_it) {
            return Ok(());
        }
        self.update(pull, json!({"assignee_ids": [user.id]})).await
    }

    async fn issue(&self, number: u64) -> Outcome<Issue> {
        #[derive(Deserialize)]
        struct Wire {
            title: String,
            description: Option<String>,
            author: User,
            state: String,
            confidential: bool,
        }
        let wire: Wire = self.at.client(Purpose::Issues).get(&path_of(Subject::Issue(number))).await?;
        if wire.confidential {
            return Err(Failure::refused(StatusCode::FORBIDDEN, "the issue is confidential"));
        }
        let body = wire.description.unwrap_or_default();
        Ok(Issue { title: wire.title, body, author: wire.author.username, is_open: wire.state == "opened" })
    }

    async fn feedback(&self, subject: Subject) -> Outcome<Vec<Feedback>> {
        self.at
            .about(subject)
            .list(&format!("{}/discussions", path_of(subject)))
            .await
            .map(|listed| discussions::feedback(listed, self.mentions))
    }

    async fn comment(&self, subject: Subject, body: &str) -> Outcome<()> {
        self.add_note(&path_of(subject), body).await
    }

    async fn answer(&self, number: u64, post: &Post, body: &str) -> Outcome<()> {
        let thread = escaped(post.thread.as_deref().unwrap_or_default());
        self.add_note(&format!("{}/discussions/{thread}", path_of(Subject::Pull(number))), body).await
    }

    async fn checks(&self, commit: &str) -> Outcome<Vec<CheckRun>> {
        #[derive(Deserialize)]
        struct Status {
            id: u64,
            name: String,
            status: String,
            allow_failure: bool,
            description: Option<String>,
            target_url: Option<String>,
        }
        let path = format!("repository/commits/{}/statuses", escaped(commit));
        let mut statuses: Vec<Status> = self.at.client(Purpose::Checks).list(&path).await?;
        // A commit can have several pipelines, and the newest job of each name counts.
        statuses.sort_by_key(|status| status.id);
        let latest = BTreeMap::from_iter(statuses.into_iter().map(|status| (status.name.clone(), status)));
        let convert = |Status { id, name, status, allow_failure, description, target_url }| {
            let state = match &*status {
                "success" => CheckState::Passed,
                "failed" if !allow_failure => CheckState::Failed,
                "canceled" if !allow_failure => CheckState::Cancelled,
                "failed" | "canceled" | "skipped" | "manual" => CheckState::Skipped,
                _ => CheckState::Pending,
            };
            let (check, summary) = (Check { name, state, url: target_url }, description.unwrap_or_default());
            CheckRun { check, commit: commit.into(), summary, job: Some(id) }
        };
        Ok(latest.into_values().map(convert).collect())
    }

    /// A pipeline for merged results runs on a commit of its own, which has the merge request's head as a parent.
    async fn checks_of(&self, pull: &Pull) -> Outcome<Vec<CheckRun>> {
        #[derive(Deserialize)]
        struct Commit {
            parent_ids: Vec<String>,
        }
        let mut runs = self.checks(&pull.head).await?;
        if let Some(tested) = pull.pipeline_commit.as_ref().filter(|tested| **tested != pull.head) {
            let commit: Commit = self
                .at
                .client(Purpose::Checks)
                .get(&format!("repository/commits/{}", escaped(tested)))
                .await?;
            if commit.parent_ids.contains(&pull.head) {
                let merged = self.checks(tested).await?;
                runs.retain(|run| merged.iter().all(|other| other.check.name != run.check.name));
                runs.extend(merged);
            }
        }
        Ok(runs)
    }

    async fn log(&self, run: &CheckRun) -> Outcome<Option<String>> {
        let Some(job) = run.job else { return Ok(None) };
        match self.at.client(Purpose::Logs).log_tail(&format!("jobs/{job}/trace")).await {
            // A status from another CI system is no job.
            Err(failure) if failure.is_not_found() => Ok(None),
            log => log.map(Some),
        }
    }

    async fn may_write(&self, user: &str) -> Outcome<bool> {
        #[derive(Deserialize)]
        struct Member {
            access_level: u8,
        }
        let found: Vec<User> = self.at.site().get(&format!("users?username={}", escaped(user))).await?;
        let Some(found) = found.iter().find(|found| found.username.eq_ignore_ascii_case(user)) else {
            return Ok(false);
        };
        match self.at.pulls().get(&format!("members/all/{}", found.id)).await {
            Ok(Member { access_level }) => Ok(access_level >= DEVELOPER),
            Err(failure) if failure.is_not_found() => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    async fn labellings(&self, issue: u64) -> Outcome<Vec<Labelling>> {
        #[derive(Deserialize)]
        struct Event {
            id: u64,
            action: String,
            label: Option<super::shared::Label>,
            user: Option<User>,
        }
        let path = format!("{}/resource_label_events", path_of(Subject::Issue(issue)));
        let events: Vec<Event> = self.at.client(Purpose::Issues).list(&path).await?;
        let convert = |event: Event| {
            Some(Labelling { id: event.id, label: event.label?.name, actor: event.user?.username })
        };
        Ok(events.into_iter().filter(|event| event.action == "add").filter_map(convert).collect())
    }

    /// One scope covers all of the API. GitLab must reject a merge request from a branch into itself as invalid.
    async fn try_permission(&self, permission: Permission, default_branch: &str) -> Outcome<()> {
        if permission == Permission::Push {
            return Ok(());
        }
        let onto_itself =
            NewPull { title: "", body: "", branch: default_branch, base: default_branch, is_draft: false };
        let invalid = [StatusCode::BAD_REQUEST, StatusCode::UNPROCESSABLE_ENTITY].map(Kind::Refused);
        match self.create_pull(&onto_itself).await {
            Err(failure) if !invalid.contains(&failure.kind) => Err(failure),
            _ => Ok(()),
        }
    }

    fn permission_name(&self, _: Permission) -> &'static str {
        "the scope api, and the role Developer"
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_project_is_found_in_subgroups_and_under_an_installs_own_path() {
        let locate = |url, api: Option<&str>| {
            let (root, path) = super::locate(url, api.map(Into::into));
            format!("{root}/{path}")
        };
        assert_eq!(locate("https://gitlab.com/a/b/c", None), "https://gitlab.com/api/v4/projects/a%2Fb%2Fc");
        assert_eq!(
            locate("https://example.com:8443/git/a/b", Some("https://api.example.com/git/api/v4")),
            "https://api.example.com/git/api/v4/projects/a%2Fb"
        );
    }
}
