//! A test double for GitHub's API: pull requests, reviews, comments, checks, logs, issues and permissions. `openapi`
//! holds it to GitHub's description. It is served under `/api/v3`, like GitHub Enterprise Server's API. A page holds
//! only two items, so that tests exercise paging.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::backend::{Backend, TOKEN, serve};
use super::conditional::{self, SharedTraffic};
use super::openapi::{Injected, enforce};

const PAGE_SIZE: usize = 2;

/// The double's state, which tests read and change directly.
#[derive(Default)]
pub struct Records {
    /// The items of each collection, keyed by its path, such as `pulls` or `issues/1/comments`.
    pub lists: HashMap<String, Vec<Value>>,
    /// Each collaborator's permission level, keyed by login.
    pub permissions: HashMap<String, &'static str>,
    /// Responses to inject: each replaces the real response to one POST. If its flag is true, the POST still takes
    /// effect.
    pub mishaps: VecDeque<(bool, Response)>,
    /// The collections, such as `pulls`, to which the token may not add. It may not read `check-runs` either, if that
    /// is listed.
    pub forbidden: Vec<&'static str>,
    /// The ends of the paths that the token may not read.
    pub unreadable: Vec<&'static str>,
    /// True for a repository whose plan has no draft pull requests.
    pub lacks_drafts: bool,
    /// The branches that have been deleted.
    pub deleted_branches: Vec<&'static str>,
    /// Each Actions job's log, by the job's id.
    pub logs: HashMap<String, String>,
    /// The arrival time of every request.
    pub requests: Vec<Instant>,
}

#[derive(Clone)]
pub struct GitHub {
    records: Arc<Mutex<Records>>,
    /// The git server that has the repository.
    backend: Backend,
    pub traffic: SharedTraffic,
}

impl GitHub {
    /// Starts the double, and returns it with the base URL of its API.
    pub async fn start(backend: &Backend) -> (Self, String) {
        let github = Self { records: Arc::default(), backend: backend.clone(), traffic: Arc::default() };
        let routes = Router::new()
            .route("/api/v3/repos/acme/app/{*path}", any(handle))
            .route("/api/v3/repos/acme/app", get(Json(json!({"node_id": "R_1"}))))
            .layer(from_fn(enforce))
            .route("/api/graphql", post(mark_ready))
            .route("/storage/{job}", get(stored_log))
            .layer(from_fn_with_state(github.traffic.clone(), conditional::answer));
        let url = serve(routes.with_state(github.clone())).await;
        (github, format!("{url}/api/v3"))
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap()
    }

    /// Sets some fields of a pull request, and returns it. An open one follows its branch.
    pub fn change_pull(&self, number: u64, fields: Value) -> Option<Value> {
        let mut records = self.records();
        let pull = records.lists.get_mut("pulls")?.iter_mut().find(|pull| pull["number"] == number)?;
        if let Some(tip) = self.backend.tip(pull["head"]["ref"].as_str()?).filter(|_| pull["state"] == "open")
        {
            pull["head"]["sha"] = json!(tip);
        }
        pull.as_object_mut()?.extend(fields.as_object()?.clone());
        Some(pull.clone())
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.records().lists.get(path).cloned().unwrap_or_default()
    }

    pub fn add(&self, path: &str, item: Value) {
        self.records().lists.entry(path.into()).or_default().push(item);
    }
}

/// An error response in GitHub's format.
pub fn error(status: u16, message: &str) -> Response {
    (
        StatusCode::from_u16(status).unwrap(),
        Json(json!({"message": message, "documentation_url": "https://docs.github.com/rest"})),
    )
        .into_response()
}

async fn handle(
    State(github): State<GitHub>,
    method: Method,
    Path(path): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    github.records().requests.push(Instant::now());
    if headers["authorization"] != format!("Bearer {TOKEN}") || !headers.contains_key("user-agent") {
        return error(401, "Bad credentials");
    } else if method == Method::GET && github.records().unreadable.iter().any(|end| path.ends_with(end)) {
        return error(403, "Resource not accessible by personal access token");
    } else if let Some(answer) = singular(&github, &method, &path, &headers, &body) {
        return answer;
    } else if method == Method::GET {
        return page(&github, &path, &query);
    } else if github.records().forbidden.contains(&&*path) {
        return error(403, "Resource not accessible by personal access token");
    }
    let mishap = github.records().mishaps.pop_front();
    match mishap {
        Some((false, answer)) => (Extension(Injected), answer).into_response(),
        mishap => {
            let answer = create(&github, &path, body.parse().unwrap());
            mishap.map_or(answer, |(_, instead)| (Extension(Injected), instead).into_response())
        }
    }
}

/// Answers the requests that are not for a plain list.
fn singular(
    github: &GitHub,
    method: &Method,
    path: &str,
    headers: &HeaderMap,
    body: &str,
) -> Option<Response> {
    let found = |item: Option<Value>| item.map_or(error(404, "Not Found"), |item| Json(item).into_response());
    let sent: Value = body.parse().unwrap_or(json!({}));
    Some(match path.split('/').collect::<Vec<_>>()[..] {
        ["collaborators", name, "permission"] => {
            found(github.records().permissions.get(name).map(|level| json!({"permission": level})))
        }
        ["pulls", number] => found(github.change_pull(number.parse().ok()?, sent)),
        ["issues", number] => found(
            github.list("issues").into_iter().find(|issue| issue["number"] == number.parse::<u64>().unwrap()),
        ),
        ["issues", number, "assignees"] => {
            github.change_pull(number.parse().ok()?, json!({"assignees": [{"login": sent["assignees"][0]}]}));
            (StatusCode::CREATED, Json(json!({}))).into_response()
        }
        // GitHub puts each reply in a review of its own.
        ["pulls", number, "comments", thread, "replies"] if method == Method::POST => {
            let (id, user) =
                (900 + github.list(&format!("pulls/{number}/comments")).len(), json!({"login": "hangar"}));
            let review = json!({"id": id, "body": "", "state": "COMMENTED", "user": user, "submitted_at": jiff::Timestamp::now()});
            let reply = json!({"id": id, "body": sent["body"], "user": user, "pull_request_review_id": id, "in_reply_to_id": thread.parse::<u64>().ok()?});
            github.add(&format!("pulls/{number}/reviews"), review);
            github.add(&format!("pulls/{number}/comments"), reply.clone());
            (StatusCode::CREATED, Json(reply)).into_response()
        }
        ["actions", "jobs", job, "logs"] => {
            let storage = format!("http://{}/storage/{job}", headers["host"].to_str().unwrap());
            (StatusCode::FOUND, [("location", storage)]).into_response()
        }
        _ => return None,
    })
}

async fn stored_log(State(github): State<GitHub>, Path(job): Path<String>, headers: HeaderMap) -> String {
    assert!(!headers.contains_key("authorization"), "the credential followed a redirect");
    github.records().logs[&job].clone()
}

/// This is the only part of the GraphQL API. The OpenAPI description does not cover it.
async fn mark_ready(State(github): State<GitHub>, Json(request): Json<Value>) -> Json<Value> {
    assert!(
        request["query"]
            .as_str()
            .unwrap()
            .contains("markPullRequestReadyForReview(input: {pullRequestId: $id})")
    );
    let number = request["variables"]["id"].as_str().unwrap().strip_prefix("PR_").unwrap().parse().unwrap();
    github.change_pull(number, json!({"draft": false}));
    Json(json!({"data": {"markPullRequestReadyForReview": {"pullRequest": {"isDraft": false}}}}))
}

fn page(github: &GitHub, path: &str, query: &HashMap<String, String>) -> Response {
    let mut items = github.list(path);
    let fits = |name: &str, found: &Value| query.get(name).is_none_or(|wanted| found == wanted);
    items.retain(|item| fits("state", &item["state"]) && fits("head", &item["head"]["label"]));
    let number: usize = query.get("page").map_or(1, |page| page.parse().unwrap());
    let next = (items.len() > number * PAGE_SIZE)
        .then(|| [("link", format!("<http://github.invalid/?page={}>; rel=\"next\"", number + 1))]);
    let items = items.chunks(PAGE_SIZE).nth(number - 1).unwrap_or_default();
    let body = match path.rsplit('/').next() {
        Some("check-runs") => json!({"check_runs": items}),
        Some("status") => json!({"statuses": items}),
        _ => json!(items),
    };
    (next, Json(body)).into_response()
}

fn create(github: &GitHub, path: &str, mut item: Value) -> Response {
    let number = 100 + github.list(path).len();
    item["id"] = json!(number);
    let is_onto_deleted = github.records().deleted_branches.iter().any(|branch| item["base"] == *branch);
    if item["title"] == "" || is_onto_deleted {
        return error(422, "Validation Failed");
    } else if item["draft"] == true && github.records().lacks_drafts {
        return error(422, "Draft pull requests are not supported in this repository.");
    } else if path == "pulls" {
        let head = json!({"ref": item["head"], "label": format!("acme:{}", item["head"].as_str().unwrap()), "repo": {"id": 1}});
        if github.list(path).iter().any(|pull| pull["head"]["ref"] == head["ref"] && pull["state"] == "open")
        {
            return error(422, "Validation Failed");
        }
        (item["head"], item["base"]) = (head, json!({"ref": item["base"], "repo": {"id": 1}}));
        (item["number"], item["state"]) = (json!(number), json!("open"));
        item["node_id"] = json!(format!("PR_{number}"));
        item["html_url"] = json!(format!("https://github.example.com/acme/app/pull/{number}"));
    }
    github.add(path, item.clone());
    (StatusCode::CREATED, Json(item)).into_response()
}
