//! A test double for GitLab's REST API, written from its documentation. Its one project is in a subgroup. A test has
//! python-gitlab use every route that it has. A page holds only two items, so that tests exercise paging.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::backend::{Backend, TOKEN, serve};
use super::conditional;

pub const PROJECT: &str = "acme/tools/app";
const PAGE_SIZE: usize = 2;
/// Each user's name and access level. A user's id is their index.
const USERS: [(&str, u8); 4] = [("hangar", 30), ("writer", 30), ("reader", 20), ("stranger", 0)];
/// The address that `writer` has made public.
const PUBLIC_EMAIL: &str = hangar_tests::MEMBER1;

/// `P` is the project's path in the API, and `*` is any one segment.
pub const ROUTES: [&str; 18] = [
    "GET users",
    "GET users/*",
    "GET P",
    "GET P/members/all/*",
    "GET P/merge_requests",
    "POST P/merge_requests",
    "GET P/merge_requests/*",
    "PUT P/merge_requests/*",
    "GET P/merge_requests/*/discussions",
    "POST P/merge_requests/*/notes",
    "POST P/merge_requests/*/discussions/*/notes",
    "GET P/issues/*",
    "GET P/issues/*/discussions",
    "POST P/issues/*/notes",
    "GET P/issues/*/resource_label_events",
    "GET P/repository/commits/*",
    "GET P/repository/commits/*/statuses",
    "GET P/jobs/*/trace",
];

#[derive(Default)]
pub struct Records {
    /// The items of each collection by its path under the project, such as `merge_requests/1/discussions`.
    pub lists: HashMap<String, Vec<Value>>,
    /// Each job's log, by its id.
    pub traces: HashMap<String, String>,
    /// The quick actions, such as `/merge`, that GitLab would have run for the token's user.
    pub quick_actions: Vec<String>,
    pub routes_used: BTreeSet<&'static str>,
    last_id: u64,
}

#[derive(Clone)]
pub struct GitLab {
    records: Arc<Mutex<Records>>,
    backend: Backend,
}

pub fn user(name: &str) -> Value {
    json!({"id": USERS.iter().position(|(found, _)| *found == name), "username": name})
}

impl GitLab {
    /// Starts the double, and returns it with the URL of its site.
    pub async fn start(backend: &Backend) -> (Self, String) {
        let (gitlab, folder) =
            (Self { records: Arc::default(), backend: backend.clone() }, backend.folder("tools/app"));
        std::fs::create_dir(folder.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(backend.folder("app"), folder).unwrap();
        let routes =
            Router::new().fallback(handle).layer(from_fn_with_state(Arc::default(), conditional::answer));
        let url = serve(routes.with_state(gitlab.clone())).await;
        (gitlab, url)
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap()
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.records().lists.get(path).cloned().unwrap_or_default()
    }

    pub fn add(&self, path: &str, item: Value) {
        self.records().lists.entry(path.into()).or_default().push(item);
    }

    pub fn next_id(&self) -> u64 {
        let mut records = self.records();
        records.last_id += 1;
        records.last_id
    }

    /// Adds a note to `subject`, such as `issues/1`. Without `thread`, it starts a discussion.
    pub fn note(&self, subject: &str, thread: Option<&str>, author: &str, mut note: Value) -> Option<Value> {
        (note["id"], note["author"], note["created_at"]) =
            (json!(self.next_id()), user(author), json!(jiff::Timestamp::now()));
        note["system"] = json!(note["system"] == true);
        let mut records = self.records();
        let discussions = records.lists.entry(format!("{subject}/discussions")).or_default();
        match thread {
            None => {
                discussions.push(json!({"id": format!("d{:039x}", note["id"].as_u64()?), "notes": [note]}))
            }
            Some(id) => discussions.iter_mut().find(|found| found["id"] == id)?["notes"]
                .as_array_mut()?
                .push(note.clone()),
        }
        Some(note)
    }

    /// Sets some fields of a merge request, and returns it. An open one follows its branch.
    pub fn change(&self, iid: u64, fields: &Value) -> Option<Value> {
        let mut records = self.records();
        let request =
            records.lists.get_mut("merge_requests")?.iter_mut().find(|found| found["iid"] == iid)?;
        if request["state"] == "opened" {
            request["sha"] = json!(self.backend.tip(request["source_branch"].as_str()?));
        }
        request.as_object_mut()?.extend(fields.as_object()?.clone());
        request["draft"] = json!(request["title"].as_str()?.starts_with("Draft:"));
        Some(request.clone())
    }

    fn create(&self, sent: Value) -> Response {
        let existing = self.list("merge_requests");
        if sent["title"] == "" {
            return error(400, json!({"title": ["can't be blank"]}));
        } else if existing
            .iter()
            .any(|one| one["source_branch"] == sent["source_branch"] && one["state"] == "opened")
        {
            return error(409, json!(["Another open merge request already exists for this source branch"]));
        }
        let iid = existing.len() as u64 + 1;
        let request = json!({"iid": iid, "state": "opened", "author": user("hangar"), "source_branch": sent["source_branch"],
            "web_url": format!("https://gitlab.example.com/{PROJECT}/-/merge_requests/{iid}"),
            "source_project_id": 7, "target_project_id": 7, "has_conflicts": false});
        self.add("merge_requests", request);
        (StatusCode::CREATED, Json(self.change(iid, &sent))).into_response()
    }
}

fn error(status: u16, message: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"message": message}))).into_response()
}

fn found(item: Option<Value>) -> Response {
    item.map_or(error(404, json!("404 Not found")), |item| Json(item).into_response())
}

async fn handle(
    State(gitlab): State<GitLab>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    if headers.get("authorization").is_none_or(|sent| *sent != format!("Bearer {TOKEN}")) {
        return error(401, json!("401 Unauthorized"));
    }
    let path =
        uri.path().replace("/api/v4/", "").replace(&format!("projects/{}", PROJECT.replace('/', "%2F")), "P");
    let asked = format!("{method} {path}");
    let fits = |route: &&str| {
        route.split('/').count() == asked.split('/').count()
            && route.split('/').zip(asked.split('/')).all(|(wanted, given)| wanted == given || wanted == "*")
    };
    let Some(route) = ROUTES.into_iter().find(fits) else { return found(None) };
    let (sent, path): (Value, _) = (body.parse().unwrap_or(json!({})), path.trim_start_matches("P/"));
    let texts = ["body", "description"]
        .map(|field| sent[field].as_str().unwrap_or_default().replace('\r', ""))
        .join("\n");
    gitlab.records().routes_used.insert(route);
    gitlab.records().quick_actions.extend(texts.lines().filter(|line| line.starts_with('/')).map(Into::into));
    let created = |note: Option<Value>| (StatusCode::CREATED, Json(note.unwrap())).into_response();
    let user_at = |id: &str| USERS.get(id.parse::<usize>().ok()?);
    let mut items = match path.split('/').collect::<Vec<_>>()[..] {
        ["users"] => {
            let by_email = (query.get("search").map(String::as_str) == Some(PUBLIC_EMAIL)).then_some("writer");
            let wanted = query.get("username").map(String::as_str).or(by_email);
            return Json(Value::from_iter(wanted.map(user).filter(|user| !user["id"].is_null()))).into_response();
        }
        ["users", id] => return found(user_at(id).map(|(name, _)| json!({"username": name, "public_email": (*name == "writer").then_some(PUBLIC_EMAIL)}))),
        ["P"] => return found(Some(json!({"id": 7, "path_with_namespace": PROJECT}))),
        ["members", "all", id] => return found(user_at(id).filter(|(_, level)| *level > 0).map(|(_, level)| json!({"access_level": level}))),
        ["merge_requests"] if method == Method::POST => return gitlab.create(sent),
        ["merge_requests", iid] => return found(gitlab.change(iid.parse().unwrap(), &sent)),
        ["issues", iid] => return found(gitlab.list("issues").into_iter().find(|issue| issue["iid"] == iid.parse::<u64>().unwrap())),
        [kind, iid, "notes"] => return created(gitlab.note(&format!("{kind}/{iid}"), None, "hangar", sent)),
        [kind, iid, "discussions", id, "notes"] => return created(gitlab.note(&format!("{kind}/{iid}"), Some(id), "hangar", sent)),
        ["repository", "commits", id] => return found(gitlab.list("commits").into_iter().find(|commit| commit["id"] == id)),
        ["jobs", id, "trace"] => return gitlab.records().traces.get(id).map_or(found(None), |log| log.clone().into_response()),
        _ => gitlab.list(path),
    };
    items.retain(|item| query.get("source_branch").is_none_or(|wanted| item["source_branch"] == *wanted));
    let number: usize = query.get("page").map_or(1, |page| page.parse().unwrap());
    let next = format!(
        "<http://{}{}?page={}>; rel=\"next\"",
        headers["host"].to_str().unwrap(),
        uri.path(),
        number + 1
    );
    let next = (items.len() > number * PAGE_SIZE).then_some([("link", next)]);
    (next, Json(items.chunks(PAGE_SIZE).nth(number - 1).unwrap_or_default())).into_response()
}
