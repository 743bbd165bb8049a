//! A test double for GitHub's API: pull requests, reviews, comments, issue events and permissions. `openapi` holds it
//! to GitHub's description. It is served under `/api/v3`, like GitHub Enterprise Server's API. A page holds only two
//! items, so that tests exercise paging.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::backend::{TOKEN, serve};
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
    /// The collections, such as `pulls`, to which the token may not add.
    pub forbidden: Vec<&'static str>,
    /// True for a repository whose plan has no draft pull requests.
    pub lacks_drafts: bool,
    /// The branches that have been deleted.
    pub deleted_branches: Vec<&'static str>,
    /// The arrival time of every request.
    pub requests: Vec<Instant>,
}

#[derive(Clone, Default)]
pub struct GitHub(Arc<Mutex<Records>>);

impl GitHub {
    /// Starts the double, and returns it with the base URL of its API.
    pub async fn start() -> (Self, String) {
        let github = Self::default();
        let routes =
            Router::new().route("/api/v3/repos/acme/app/{*path}", any(handle)).with_state(github.clone());
        (github, format!("{}/api/v3", serve(routes.layer(axum::middleware::from_fn(enforce))).await))
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap()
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
    } else if let Some(name) =
        path.strip_prefix("collaborators/").and_then(|rest| rest.strip_suffix("/permission"))
    {
        let level = github.records().permissions.get(name).copied();
        return level
            .map_or(error(404, "Not Found"), |level| Json(json!({"permission": level})).into_response());
    } else if let Some((list, number)) = path.rsplit_once('/')
        && let Ok(number) = number.parse::<u64>()
    {
        let found = github.list(list).into_iter().find(|item| item["id"] == number);
        return found.map_or(error(404, "Not Found"), |item| Json(item).into_response());
    } else if method == Method::GET {
        return page(github.list(&path), &query);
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

fn page(mut items: Vec<Value>, query: &HashMap<String, String>) -> Response {
    let fits = |name: &str, found: &Value| query.get(name).is_none_or(|wanted| found == wanted);
    items.retain(|item| fits("state", &item["state"]) && fits("head", &item["head"]["label"]));
    let number: usize = query.get("page").map_or(1, |page| page.parse().unwrap());
    let next = (items.len() > number * PAGE_SIZE)
        .then(|| [("link", format!("<http://github.invalid/?page={}>; rel=\"next\"", number + 1))]);
    (next, Json(items.chunks(PAGE_SIZE).nth(number - 1).unwrap_or_default())).into_response()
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
        if github.list(path).iter().any(|pull| pull["head"] == head && pull["state"] == "open") {
            return error(422, "Validation Failed");
        }
        (item["head"], item["base"]) = (head, json!({"ref": item["base"], "repo": {"id": 1}}));
        (item["number"], item["state"]) = (json!(number), json!("open"));
        item["html_url"] = json!(format!("https://github.example.com/acme/app/pull/{number}"));
    }
    github.add(path, item.clone());
    (StatusCode::CREATED, Json(item)).into_response()
}
