//! Gitea.

use std::time::Duration;

use async_trait::async_trait;
use axum::http::Method;
use hangar_domain::pull_request::{Check, CheckState, PullRequestState, Verdict};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::shared::{self, Label, User, WirePull, login};
use super::types::without_prefix;
use super::{CheckRun, Endpoint, Feedback, ForgeApi, Issue, Labelling, NewPull, Place, Post, Pull, Subject};
use crate::credentials::Purpose;
use crate::forge_api::client::{MAX_PAGES, escaped};
use crate::forge_api::failure::{Failure, Outcome};
use crate::forge_api::permissions::Permission;

/// A pull request is a draft if its title starts with one of these.
const DRAFT_PREFIXES: [&str; 2] = ["WIP:", "[WIP]"];
/// Gitea calls a pull request unmergeable while it checks it, as after each push. So it gets this long to finish.
const MERGE_CHECK_TIME: Duration = Duration::from_secs(4);

pub struct Gitea<'a> {
    pub(super) at: Endpoint<'a>,
}

#[derive(Deserialize)]
struct Review {
    id: u64,
    body: String,
    user: Option<User>,
    state: String,
    dismissed: bool,
    comments_count: u64,
    submitted_at: Timestamp,
    updated_at: Timestamp,
}

impl Review {
    fn verdict(&self) -> Option<Verdict> {
        match &*self.state {
            "APPROVED" => Some(Verdict::Approved),
            "REQUEST_CHANGES" => Some(Verdict::ChangesRequested),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
struct LineComment {
    id: u64,
    body: String,
    user: Option<User>,
    created_at: Timestamp,
    path: String,
    /// The line in the new file, or 0 for a line that was removed.
    position: u64,
    original_position: u64,
    diff_hunk: String,
}

/// A run of a workflow, or one of its jobs.
#[derive(Deserialize)]
struct Action {
    id: u64,
    html_url: String,
}

fn pull_from(wire: WirePull) -> Pull {
    // Only the label still names a branch that has been deleted.
    let (label, pull) = (wire.head.label.clone(), Pull::from(wire));
    Pull {
        title: without_prefix(&pull.title, &DRAFT_PREFIXES).unwrap_or(&pull.title).into(),
        branch: label.unwrap_or_default(),
        // Gitea calls every draft unmergeable.
        has_conflicts: pull.has_conflicts.filter(|_| !pull.is_draft && pull.state == PullRequestState::Open),
        ..pull
    }
}

fn full_title(title: &str, is_draft: bool) -> String {
    if is_draft { format!("WIP: {title}") } else { title.into() }
}

/// Gitea has no ids for threads. It shows the comments on one line together, so the first of them names the thread.
fn with_threads(reviews: &[(Review, Vec<LineComment>)]) -> Vec<Feedback> {
    let thread_of = |line: &LineComment| {
        let place = |line: &LineComment| (line.path.clone(), line.position, line.original_position);
        let all = reviews.iter().flat_map(|(_, lines)| lines);
        all.filter(|other| place(other) == place(line)).map(|other| other.id).min().map(|id| id.to_string())
    };
    let mut all = Vec::new();
    for (index, (review, lines)) in reviews.iter().enumerate() {
        let (key, author) = (format!("review:{}", review.id), login(&review.user));
        let mut posts = vec![Post { key: key.clone(), body: review.body.clone(), ..Post::default() }];
        let mut replies = Vec::new();
        for line in lines {
            let place = Place {
                path: line.path.clone(),
                line: Some(line.position.max(line.original_position)),
                is_old: line.position == 0,
                hunk: line.diff_hunk.clone(),
            };
            let (key, body) = (format!("comment:{}", line.id), line.body.clone());
            let post = Post { key, body, thread: thread_of(line), place: Some(place) };
            // A reply is listed under the review that it answers.
            if login(&line.user) == author && line.created_at <= review.updated_at {
                posts.push(post);
            } else {
                replies.push(Feedback::comment(post, login(&line.user), false, line.created_at));
            }
        }
        // Gitea also calls a review dismissed once its author has given another verdict, which takes nothing back.
        let is_superseded = reviews[index + 1..]
            .iter()
            .any(|(later, _)| login(&later.user) == author && later.verdict().is_some() && !later.dismissed);
        let verdict = review.verdict().filter(|_| !review.dismissed || is_superseded);
        all.push(Feedback { key, author, is_bot: false, at: review.submitted_at, verdict, posts });
        all.extend(replies);
    }
    all
}

impl Gitea<'_> {
    /// Gitea gives the branch's tip as a pull request's head, even if that was pushed after the merge.
    async fn merged_head(&self, number: u64) -> Outcome<Option<String>> {
        let name = format!("refs/pull/{number}/head");
        let refs: Vec<Value> = self.at.pulls().get(&format!("git/{name}")).await?;
        let head = refs.iter().find(|found| found["ref"] == name);
        Ok(head.and_then(|head| head["object"]["sha"].as_str()).map(Into::into))
    }

    async fn user_with(&self, email: &str) -> Outcome<Option<String>> {
        let found: Vec<Value> =
            self.at.site().list_within(&format!("users/search?q={}", escaped(email)), "/data", 1).await?;
        let is_theirs =
            |user: &&Value| user["email"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(email));
        Ok(found.iter().find(is_theirs).and_then(|user| user["login"].as_str()).map(Into::into))
    }
}

#[async_trait]
impl ForgeApi for Gitea<'_> {
    async fn pull(&self, number: u64) -> Outcome<Pull> {
        let (client, path) = (self.at.pulls(), format!("pulls/{number}"));
        let pull = pull_from(client.get(&path).await?);
        if pull.state == PullRequestState::Merged {
            return Ok(Pull { head: self.merged_head(number).await?.unwrap_or(pull.head), ..pull });
        } else if pull.has_conflicts != Some(true) {
            return Ok(pull);
        }
        tokio::time::sleep(MERGE_CHECK_TIME).await;
        Ok(pull_from(client.get(&path).await?))
    }

    async fn pulls_from(&self, branch: &str, is_open: bool) -> Outcome<Vec<Pull>> {
        let pulls = shared::pulls(&self.at, is_open, "").await?.into_iter().map(pull_from);
        Ok(pulls.filter(|pull| pull.branch == branch && !pull.is_from_fork).collect())
    }

    async fn create_pull(
        &self,
        &NewPull { title, body, branch, base, is_draft }: &NewPull<'_>,
    ) -> Outcome<Pull> {
        let wanted =
            json!({"title": full_title(title, is_draft), "body": body, "head": branch, "base": base});
        self.at.pulls().post("pulls", wanted).await.map(pull_from)
    }

    async fn edit_pull(&self, pull: &Pull, title: Option<&str>, body: Option<&str>) -> Outcome<()> {
        let title = title.map(|title| full_title(title, pull.is_draft));
        shared::edit_pull(&self.at, pull.number, title.as_deref(), body).await
    }

    async fn mark_ready(&self, pull: &Pull) -> Outcome<()> {
        shared::edit_pull(&self.at, pull.number, Some(&pull.title), None).await
    }

    async fn assign(&self, pull: &Pull, email: &str) -> Outcome<()> {
        let user = match shared::commit_author(&self.at, pull.number, email).await? {
            None => self.user_with(email).await?,
            found => found,
        };
        let Some(user) = user else { return Ok(()) };
        let path = format!("pulls/{}", pull.number);
        self.at
            .pulls()
            .write::<IgnoredAny>(Method::PATCH, &path, json!({"assignees": [user]}))
            .await
            .map(drop)
    }

    async fn issue(&self, number: u64) -> Outcome<Issue> {
        shared::issue(&self.at, number).await
    }

    async fn feedback(&self, subject: Subject) -> Outcome<Vec<Feedback>> {
        let mut all = shared::comments(&self.at, subject).await?;
        if let Subject::Pull(number) = subject {
            let (client, path, mut reviews) =
                (self.at.pulls(), format!("pulls/{number}/reviews"), Vec::new());
            for review in client.list::<Review>(&path).await? {
                if ["PENDING", "REQUEST_REVIEW"].contains(&&*review.state) {
                    continue;
                }
                let mut lines: Vec<LineComment> = match review.comments_count {
                    0 => Vec::new(),
                    _ => client.get(&format!("{path}/{}/comments", review.id)).await?,
                };
                lines.sort_by_key(|line| line.id);
                reviews.push((review, lines));
            }
            all.extend(with_threads(&reviews));
        }
        all.sort_by_key(|feedback| feedback.at);
        Ok(all)
    }

    async fn comment(&self, subject: Subject, body: &str) -> Outcome<()> {
        shared::comment(&self.at, subject, body).await
    }

    /// The API has no replies, so this is a review with one comment on the thread's line.
    async fn answer(&self, number: u64, post: &Post, body: &str) -> Outcome<()> {
        let Place { path, line, is_old, .. } = post.place.clone().unwrap_or_default();
        let side = if is_old { "old_position" } else { "new_position" };
        let review = json!({"event": "COMMENT", "comments": [{"path": path, "body": body, side: line}]});
        self.at.pulls().post::<IgnoredAny>(&format!("pulls/{number}/reviews"), review).await.map(drop)
    }

    async fn checks(&self, commit: &str) -> Outcome<Vec<CheckRun>> {
        #[derive(Deserialize)]
        struct Status {
            context: String,
            status: String,
            description: String,
            target_url: String,
        }
        let path = format!("commits/{}/status", escaped(commit));
        let statuses = self.at.client(Purpose::Checks).list_within(&path, "/statuses", MAX_PAGES).await?;
        let convert = |Status { context, status, description, target_url }| {
            let state = match &*status {
                "pending" => CheckState::Pending,
                "success" => CheckState::Passed,
                "failure" | "error" => CheckState::Failed,
                _ => CheckState::Skipped,
            };
            // Gitea's own Actions give a path, with no host.
            let url = url::Url::parse(self.at.address.url.as_str()).and_then(|site| site.join(&target_url));
            let url = url.ok().filter(|_| !target_url.is_empty()).map(Into::into);
            CheckRun {
                check: Check { name: context, state, url },
                commit: commit.into(),
                summary: description,
                job: None,
            }
        };
        Ok(statuses.into_iter().map(convert).collect())
    }

    /// A status does not have its job's id, so the job is found by the address of its page.
    async fn log(&self, run: &CheckRun) -> Outcome<Option<String>> {
        let page = |url: &str| url.split_once("/actions/runs/").map(|(_, page)| page.to_owned());
        let Some(wanted) = run.check.url.as_deref().and_then(page) else { return Ok(None) };
        let (client, path) =
            (self.at.client(Purpose::Logs), format!("actions/runs?head_sha={}", escaped(&run.commit)));
        let runs: Vec<Action> = client.list_within(&path, "/workflow_runs", MAX_PAGES).await?;
        let is_its_run = |found: &&Action| page(&found.html_url).as_deref() == wanted.split('/').next();
        let Some(found) = runs.iter().find(is_its_run) else { return Ok(None) };
        let jobs: Vec<Action> =
            client.list_within(&format!("actions/runs/{}/jobs", found.id), "/jobs", MAX_PAGES).await?;
        match jobs.iter().find(|job| page(&job.html_url).as_ref() == Some(&wanted)) {
            Some(job) => client.log_tail(&format!("actions/jobs/{}/logs", job.id)).await.map(Some),
            None => Ok(None),
        }
    }

    async fn may_write(&self, user: &str) -> Outcome<bool> {
        shared::may_write(&self.at, user).await
    }

    async fn labellings(&self, issue: u64) -> Outcome<Vec<Labelling>> {
        #[derive(Deserialize)]
        struct Event {
            id: u64,
            /// For a change of labels, this is 1 if the label was added.
            body: String,
            label: Option<Label>,
            user: Option<User>,
        }
        let events: Vec<Event> =
            self.at.client(Purpose::Issues).list(&format!("issues/{issue}/timeline")).await?;
        let convert = |event: Event| {
            Some(Labelling { id: event.id, label: event.label?.name, actor: login(&event.user) })
        };
        Ok(events.into_iter().filter(|event| event.body == "1").filter_map(convert).collect())
    }

    async fn try_permission(&self, permission: Permission, default_branch: &str) -> Outcome<()> {
        shared::try_write(&self.at, permission, default_branch).await?;
        // Gitea checks only the token's scope before it rejects those requests, and not its user's role.
        let role = match permission {
            Permission::Push => "push",
            Permission::PullRequests => return Ok(()),
            Permission::Issues | Permission::UsersRights => "admin",
        };
        if self.at.client(Purpose::Fetch).get::<Value>("").await?["permissions"][role] != true {
            return Err(Failure::transient(format!("its user lacks the right to {role}")));
        }
        Ok(())
    }

    fn permission_name(&self, permission: Permission) -> &'static str {
        match permission {
            Permission::Push | Permission::PullRequests => "write:repository, and write access for its user",
            Permission::UsersRights => "admin rights on the repository for its user",
            Permission::Issues => "write:issue, and admin rights on the repository for its user",
        }
    }
}
