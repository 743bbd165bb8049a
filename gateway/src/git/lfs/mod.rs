//! Proxies Git LFS. The transfer links and headers that the forge returns are credentials, so the sandbox gets links to
//! the gateway instead. The gateway remembers the forge's links for a short time, and asks again for one that it lacks.

mod links;

use std::collections::HashMap;

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, LOCATION};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hangar_domain::repository::RepositoryUrl;
pub use links::LinkCache;
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::fetch::select_headers;
use super::forge::{Forge, unreachable};
use super::{Admitted, Caller};
use crate::refusal::Refusal;

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const MAX_OBJECTS: usize = 1000;
/// GitHub refuses a batch of more objects.
const MAX_OBJECTS_AT_FORGE: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Download,
    Upload,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    oid: String,
    size: u64,
}

#[derive(Deserialize)]
struct Batch<T> {
    operation: Option<Operation>,
    objects: Vec<T>,
}

/// The forge's answer for one object of a batch: the links for transferring the object, or an error.
#[derive(Deserialize)]
struct BatchEntry {
    #[serde(flatten)]
    object: Object,
    actions: Option<Actions>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Actions {
    download: Option<Link>,
    upload: Option<Link>,
    verify: Option<Link>,
}

#[derive(Deserialize)]
struct Link {
    href: Url,
    header: Option<HashMap<String, String>>,
    expires_in: Option<i64>,
    expires_at: Option<String>,
}

/// A refusal as JSON with a `message` field, the only form of error that git-lfs prints.
pub struct LfsRefusal(Refusal);

impl From<Refusal> for LfsRefusal {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for LfsRefusal {
    fn into_response(self) -> Response {
        (self.0.status, lfs_json(&json!({"message": format!("hangar: {}", self.0)}))).into_response()
    }
}

fn lfs_json(body: &Value) -> Response {
    ([(CONTENT_TYPE, MEDIA_TYPE)], body.to_string()).into_response()
}

pub async fn batch(caller: Caller, headers: HeaderMap, body: Bytes) -> Result<Response, LfsRefusal> {
    let invalid = |why: &dyn std::fmt::Display| {
        Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format!("this is no LFS batch: {why}"))
    };
    let batch: Batch<Object> = serde_json::from_slice(&body).map_err(|error| invalid(&error))?;
    let operation = batch.operation.ok_or_else(|| invalid(&"it names no operation"))?;
    let admitted = admit(&caller, operation, &batch.objects).await?;
    let mut entries = Vec::new();
    for objects in batch.objects.chunks(MAX_OBJECTS_AT_FORGE) {
        entries.extend(request_batch(&caller, &admitted.forge, operation, objects).await?);
    }

    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let base =
        format!("http://{}/git/{}.git/info/lfs/objects", header(HOST).unwrap_or_default(), caller.repository);
    let own_token: HashMap<_, _> =
        header(AUTHORIZATION).map(|token| ("Authorization", token)).into_iter().collect();
    let relink = |BatchEntry { object, actions, error }| {
        let link = json!({"href": format!("{base}/{}/{}", object.oid, object.size), "header": own_token});
        let mut entry = json!({"oid": object.oid, "size": object.size, "authenticated": true});
        match (error, operation, actions.unwrap_or_default()) {
            (Some(error), ..) => entry["error"] = error,
            (_, Operation::Download, actions @ Actions { download: Some(_), .. })
            | (_, Operation::Upload, actions @ Actions { upload: Some(_), .. }) => {
                entry["actions"] =
                    json!({if operation == Operation::Upload { "upload" } else { "download" }: link});
                caller.gateway.lfs_links.put(&admitted, operation, object, actions);
            }
            _ => {}
        }
        entry
    };
    Ok(lfs_json(
        &json!({"transfer": "basic", "objects": entries.into_iter().map(relink).collect::<Vec<_>>()}),
    ))
}

pub async fn download(caller: Caller, Path(object): Path<Object>) -> Result<Response, LfsRefusal> {
    let (Admitted { forge, slot, .. }, actions) = actions_for(&caller, Operation::Download, &object).await?;
    let link = actions
        .download
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "the forge lacks this LFS object"))?;
    let mut response = link_request(&caller, &forge, Method::GET, &link).send().await.map_err(unreachable)?;
    // Some forges redirect to a signed URL at an object store. That URL needs none of the gateway's headers.
    let target =
        response.headers().get(LOCATION).and_then(|target| link.href.join(target.to_str().ok()?).ok());
    if let Some(target) = target.filter(|_| response.status().is_redirection()) {
        response = caller.gateway.http.get(target).send().await.map_err(unreachable)?;
    }
    let response = succeeded(response)?;
    Ok((select_headers(response.headers(), [CONTENT_LENGTH]), slot.stream(response.bytes_stream()))
        .into_response())
}

pub async fn upload(
    caller: Caller,
    Path(object): Path<Object>,
    body: Body,
) -> Result<StatusCode, LfsRefusal> {
    let (admitted, actions) = actions_for(&caller, Operation::Upload, &object).await?;
    if let Some(link) = &actions.upload {
        // Content-Length also caps how many bytes are forwarded, so an upload cannot exceed its declared size.
        let request =
            link_request(&caller, &admitted.forge, Method::PUT, link).header(CONTENT_LENGTH, object.size);
        succeeded(
            request
                .body(reqwest::Body::wrap_stream(body.into_data_stream()))
                .send()
                .await
                .map_err(unreachable)?,
        )?;
    }
    if let Some(link) = &actions.verify {
        let request = with_json(link_request(&caller, &admitted.forge, Method::POST, link), &json!(object));
        succeeded(request.send().await.map_err(unreachable)?)?;
    }
    Ok(StatusCode::OK)
}

/// Checks the caller's access and the limits.
async fn admit(caller: &Caller, operation: Operation, objects: &[Object]) -> Result<Admitted, Refusal> {
    let admitted = caller.admit().await?;
    let limit = caller.gateway.config.max_push_mib;
    let unprocessable = |why: String| Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why));
    if operation == Operation::Upload && !admitted.writable {
        return Err(caller.read_only());
    } else if operation == Operation::Upload
        && objects.iter().any(|object| object.size > u64::from(limit) << 20)
    {
        return unprocessable(format!("one LFS object may hold at most {limit} MiB"));
    } else if objects.len() > MAX_OBJECTS {
        return unprocessable(format!("one LFS batch may name at most {MAX_OBJECTS} objects"));
    } else if objects
        .iter()
        .any(|object| object.oid.len() != 64 || !object.oid.bytes().all(|digit| digit.is_ascii_hexdigit()))
    {
        return unprocessable("an LFS object's id is 64 hexadecimal digits".into());
    }
    Ok(admitted)
}

async fn request_batch(
    caller: &Caller,
    forge: &Forge,
    operation: Operation,
    objects: &[Object],
) -> Result<Vec<BatchEntry>, Refusal> {
    let url = forge.url().as_str();
    let endpoint = format!("{}.git/info/lfs/objects/batch", url.strip_suffix(".git").unwrap_or(url));
    let batch = json!({"operation": operation, "transfers": ["basic"], "objects": objects});
    let response =
        forge.send(with_json(forge.authenticated(caller.gateway.http.post(endpoint)), &batch)).await?;
    let answer: Batch<BatchEntry> = response.json().await.map_err(unreachable)?;
    Ok(answer.objects)
}

async fn actions_for(
    caller: &Caller,
    operation: Operation,
    object: &Object,
) -> Result<(Admitted, Actions), Refusal> {
    let objects = std::slice::from_ref(object);
    let admitted = admit(caller, operation, objects).await?;
    if let Some(actions) = caller.gateway.lfs_links.take(&admitted, operation, object) {
        return Ok((admitted, actions));
    }
    let mut entries = request_batch(caller, &admitted.forge, operation, objects).await?;
    let entry = entries.pop().filter(|entry| entry.error.is_none());
    let entry =
        entry.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "the forge refused this LFS object"))?;
    Ok((admitted, entry.actions.unwrap_or_default()))
}

/// Builds the request for an LFS link. The forge's credential is added only if the link is under the repository's own
/// URL and has no Authorization header of its own.
fn link_request(caller: &Caller, forge: &Forge, method: Method, link: &Link) -> RequestBuilder {
    let headers = || link.header.iter().flatten();
    let is_framing =
        |name: &str| ["content-length", "transfer-encoding"].contains(&&*name.to_ascii_lowercase());
    let request = headers()
        .filter(|(name, _)| !is_framing(name))
        .fold(caller.gateway.http.request(method, link.href.clone()), |request, (name, value)| {
            request.header(name, value)
        });
    // A signed link has a query string, so it does not parse as a `RepositoryUrl` and never gets the credential.
    let below_repository = link
        .href
        .as_str()
        .replacen(".git/", "/", 1)
        .parse()
        .is_ok_and(|href: RepositoryUrl| href.is_under(forge.url()));
    let has_authorization = headers().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    if below_repository && !has_authorization { forge.authenticated(request) } else { request }
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    let headers = [ACCEPT, CONTENT_TYPE].map(|name| (name, axum::http::HeaderValue::from_static(MEDIA_TYPE)));
    request.headers(headers.into_iter().collect()).body(body.to_string())
}

fn succeeded(response: reqwest::Response) -> Result<reqwest::Response, Refusal> {
    let status = response.status();
    if status.is_success() {
        Ok(response)
    } else {
        Err(Refusal::bad_gateway(format!("the forge's LFS store answered {status}")))
    }
}
