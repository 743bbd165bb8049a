//! GitHub, and GitHub Enterprise Server.

use async_trait::async_trait;
use axum::http::StatusCode;
use hangar_domain::pull_request::{Check, CheckState, Verdict};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::shared::{self, Label, User, WirePull, is_bot, login};
use super::{CheckRun, Endpoint, Feedback, ForgeApi, Issue, Labelling, NewPull, Place, Post, Pull, Subject};
use crate::credentials::Purpose;
use crate::forge_api::client::{Client, MAX_PAGES, escaped};
use crate::forge_api::failure::{Failure, Outcome};
use crate::forge_api::permissions::Permission;

/// GitHub says this for a private repository on some plans.
const NO_DRAFTS: &str = "Draft pull requests are not supported";
/// The REST API cannot end a draft.
const MARK_READY: &str = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }";

pub struct GitHub<'a> {
    pub(super) at: Endpoint<'a>,
    pub owner: String,
}

#[derive(Deserialize)]
struct Review {
    id: u64,
    body: Option<String>,
    user: Option<User>,
    state: String,
    submitted_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct LineComment {
    id: u64,
    body: String,
    user: Option<User>,
    created_at: Timestamp,
    pull_request_review_id: Option<u64>,
    in_reply_to_id: Option<u64>,
    path: String,
    line: Option<u64>,
    /// `line` is null once the line has changed.
    original_line: Option<u64>,
    side: Option<String>,
    diff_hunk: String,
}

#[derive(Deserialize)]
struct Run {
    id: u64,
    name: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    output: Output,
    app: Option<App>,
}

#[derive(Deserialize)]
struct Output {
    title: Option<String>,
    summary: Option<String>,
}

#[derive(Deserialize)]
struct App {
    slug: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    context: String,
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

/// Puts each comment on a line with its review. A reply in a thread is a review of its own here.
fn with_lines(reviews: Vec<Review>, lines: Vec<LineComment>) -> Vec<Feedback> {
    let submitted = reviews.into_iter().filter(|review| review.state != "PENDING").map(|review| {
        let key = format!("review:{}", review.id);
        Feedback {
            posts: vec![Post { key: key.clone(), body: review.body.unwrap_or_default(), ..Post::default() }],
            key,
            author: login(&review.user),
            is_bot: is_bot(&review.user),
            at: review.submitted_at.unwrap_or_default(),
            verdict: match &*review.state {
                "APPROVED" => Some(Verdict::Approved),
                "CHANGES_REQUESTED" => Some(Verdict::ChangesRequested),
                _ => None,
            },
        }
    });
    let mut all = Vec::from_iter(submitted);
    for line in lines {
        let place = Place {
            path: line.path,
            line: line.line.or(line.original_line),
            is_old: line.side.as_deref() == Some("LEFT"),
            hunk: line.diff_hunk,
        };
        let thread = Some(line.in_reply_to_id.unwrap_or(line.id).to_string());
        let post = Post { key: format!("line:{}", line.id), body: line.body, thread, place: Some(place) };
        let (author, review) =
            (login(&line.user), line.pull_request_review_id.map(|id| format!("review:{id}")));
        match all.iter_mut().find(|found| Some(&found.key) == review.as_ref()) {
            Some(review) if review.author == author => review.posts.push(post),
            // Its review is pending, or was submitted after the reviews were listed. The next reading has both.
            None if review.is_some() => {}
            _ => all.push(Feedback::comment(post, author, is_bot(&line.user), line.created_at)),
        }
    }
    all
}

#[async_trait]
impl ForgeApi for GitHub<'_> {
    async fn pull(&self, number: u64) -> Outcome<Pull> {
        self.at.pulls().get::<WirePull>(&format!("pulls/{number}")).await.map(Into::into)
    }

    async fn pulls_from(&self, branch: &str, is_open: bool) -> Outcome<Vec<Pull>> {
        let filter = format!("&head={}", escaped(&format!("{}:{branch}", self.owner)));
        let pulls = shared::pulls(&self.at, is_open, &filter).await?.into_iter().map(Pull::from);
        Ok(pulls.filter(|pull| pull.branch == branch && !pull.is_from_fork).collect())
    }

    async fn create_pull(
        &self,
        &NewPull { title, body, branch, base, is_draft }: &NewPull<'_>,
    ) -> Outcome<Pull> {
        let (client, wanted) = (
            self.at.pulls(),
            |is_draft: bool| json!({"title": title, "body": body, "head": branch, "base": base, "draft": is_draft}),
        );
        match client.post::<WirePull>("pulls", wanted(is_draft)).await {
            Err(failure) if is_draft && failure.message.contains(NO_DRAFTS) => {
                client.post("pulls", wanted(false)).await
            }
            outcome => outcome,
        }
        .map(Into::into)
    }

    async fn edit_pull(&self, pull: &Pull, title: Option<&str>, body: Option<&str>) -> Outcome<()> {
        shared::edit_pull(&self.at, pull.number, title, body).await
    }

    async fn mark_ready(&self, pull: &Pull) -> Outcome<()> {
        // Enterprise Server has REST at /api/v3, and GraphQL at /api/graphql.
        let client =
            Client { base: self.at.root.trim_end_matches("/v3"), ..self.at.client(Purpose::MarkReady) };
        let answer: Value =
            client.post("graphql", json!({"query": MARK_READY, "variables": {"id": pull.node_id}})).await?;
        match answer["errors"][0]["message"].as_str() {
            Some(message) => {
                Err(Failure::refused(StatusCode::FORBIDDEN, format!("GitHub answered: {message:.500}")))
            }
            None => Ok(()),
        }
    }

    async fn assign(&self, pull: &Pull, email: &str) -> Outcome<()> {
        let Some(user) = shared::commit_author(&self.at, pull.number, email).await? else { return Ok(()) };
        let path = format!("issues/{}/assignees", pull.number);
        self.at.pulls().post::<IgnoredAny>(&path, json!({"assignees": [user]})).await.map(drop)
    }

    async fn issue(&self, number: u64) -> Outcome<Issue> {
        shared::issue(&self.at, number).await
    }

    async fn feedback(&self, subject: Subject) -> Outcome<Vec<Feedback>> {
        let mut all = shared::comments(&self.at, subject).await?;
        if let Subject::Pull(number) = subject {
            let reviews = self.at.pulls().list(&format!("pulls/{number}/reviews")).await?;
            all.extend(with_lines(reviews, self.at.pulls().list(&format!("pulls/{number}/comments")).await?));
        }
        all.sort_by_key(|feedback| feedback.at);
        Ok(all)
    }

    async fn comment(&self, subject: Subject, body: &str) -> Outcome<()> {
        shared::comment(&self.at, subject, body).await
    }

    async fn answer(&self, number: u64, post: &Post, body: &str) -> Outcome<()> {
        let path = format!("pulls/{number}/comments/{}/replies", post.thread.as_deref().unwrap_or_default());
        self.at.pulls().post::<IgnoredAny>(&path, json!({"body": body})).await.map(drop)
    }

    async fn checks(&self, commit: &str) -> Outcome<Vec<CheckRun>> {
        let (client, path) = (self.at.client(Purpose::Checks), format!("commits/{}", escaped(commit)));
        let runs: Vec<Run> =
            client.list_within(&format!("{path}/check-runs"), "/check_runs", MAX_PAGES).await?;
        let statuses: Vec<Status> =
            client.list_within(&format!("{path}/status"), "/statuses", MAX_PAGES).await?;
        let state = |word: &str| match word {
            "pending" | "action_required" => CheckState::Pending,
            "cancelled" | "stale" => CheckState::Cancelled,
            "success" => CheckState::Passed,
            "failure" | "error" | "timed_out" | "startup_failure" => CheckState::Failed,
            _ => CheckState::Skipped,
        };
        let runs = runs.into_iter().map(|run| CheckRun {
            check: Check {
                name: run.name,
                state: state(run.conclusion.as_deref().unwrap_or("pending")),
                url: run.html_url,
            },
            commit: commit.into(),
            summary: Vec::from_iter(run.output.title.into_iter().chain(run.output.summary)).join("\n"),
            // A job of GitHub Actions has the id of its check run.
            job: run.app.filter(|app| app.slug.as_deref() == Some("github-actions")).map(|_| run.id),
        });
        let statuses = statuses.into_iter().map(|status| CheckRun {
            check: Check { name: status.context, state: state(&status.state), url: status.target_url },
            commit: commit.into(),
            summary: status.description.unwrap_or_default(),
            job: None,
        });
        Ok(runs.chain(statuses).collect())
    }

    async fn log(&self, run: &CheckRun) -> Outcome<Option<String>> {
        let Some(job) = run.job else { return Ok(None) };
        let mut log = self.at.client(Purpose::Logs).log_tail(&format!("actions/jobs/{job}/logs")).await?;
        // What follows the last error is only the runner's cleaning up.
        if let Some(error) = log.rfind("##[error]") {
            log.truncate(log[error..].find('\n').map_or(log.len(), |end| error + end));
        }
        Ok(Some(log))
    }

    async fn may_write(&self, user: &str) -> Outcome<bool> {
        shared::may_write(&self.at, user).await
    }

    async fn labellings(&self, issue: u64) -> Outcome<Vec<Labelling>> {
        #[derive(Deserialize)]
        struct Event {
            id: u64,
            event: String,
            label: Option<Label>,
            actor: Option<User>,
        }
        let events: Vec<Event> =
            self.at.client(Purpose::Issues).list(&format!("issues/{issue}/events")).await?;
        let convert = |event: Event| {
            Some(Labelling { id: event.id, label: event.label?.name, actor: login(&event.actor) })
        };
        Ok(events.into_iter().filter(|event| event.event == "labeled").filter_map(convert).collect())
    }

    async fn try_permission(&self, permission: Permission, default_branch: &str) -> Outcome<()> {
        shared::try_write(&self.at, permission, default_branch).await
    }

    fn permission_name(&self, permission: Permission) -> &'static str {
        match permission {
            Permission::Push => "Contents: write",
            Permission::PullRequests => "Pull requests: write",
            Permission::Issues => "Issues: write",
            Permission::UsersRights => "Metadata: read",
        }
    }
}
