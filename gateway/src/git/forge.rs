//! Requests to a repository on its forge. Their URLs come from the Repository, never from the sandbox.

use std::collections::HashMap;

use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::http::{Method, StatusCode};
use gix_hash::ObjectId;
use hangar_domain::branch::BranchName;
use hangar_domain::repository::RepositoryUrl;
use hangar_store::gateway::ForgeAddress;
use reqwest::{RequestBuilder, Response};

use super::wire::advertisement::RefReader;
use crate::Gateway;
use crate::credentials::{Login, Purpose, forge_login};
use crate::refusal::Refusal;

pub const RECEIVE_PACK: &str = "git-receive-pack";
pub const UPLOAD_PACK: &str = "git-upload-pack";

/// A git client for one repository on a forge.
pub struct Forge {
    http: reqwest::Client,
    address: ForgeAddress,
    login: Login,
}

impl Forge {
    pub async fn open(gateway: &Gateway, address: ForgeAddress, writable: bool) -> Result<Self, Refusal> {
        Ok(Self {
            http: gateway.http.clone(),
            login: forge_login(gateway, &address, if writable { Purpose::Push } else { Purpose::Fetch })
                .await?,
            address,
        })
    }

    pub fn url(&self) -> &RepositoryUrl {
        &self.address.url
    }

    /// Adds the forge's credential to a request.
    pub fn authenticated(&self, request: RequestBuilder) -> RequestBuilder {
        request.basic_auth(&self.login.username, Some(&self.login.password))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.authenticated(self.http.request(method, format!("{}/{path}", self.address.url)))
    }

    /// Starts a POST to a git service, `UPLOAD_PACK` or `RECEIVE_PACK`.
    pub fn call(&self, service: &str) -> RequestBuilder {
        self.request(Method::POST, service)
            .header(CONTENT_TYPE, format!("application/x-{service}-request"))
            .header("accept", format!("application/x-{service}-result"))
    }

    pub fn advertisement(&self, service: &str) -> RequestBuilder {
        self.request(Method::GET, &format!("info/refs?service={service}"))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Refusal> {
        self.check(request.send().await.map_err(unreachable)?).await
    }

    /// Turns any response other than a successful git response into a 502. The forge's own status must not reach git,
    /// because git would erase its stored token on a 401, and would follow a redirect.
    pub async fn check(&self, response: Response) -> Result<Response, Refusal> {
        let ForgeAddress { url, credential } = &self.address;
        let header =
            |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            self.login.discard();
        }
        let problem = match status {
            StatusCode::OK if is_git(header(CONTENT_TYPE)) => return Ok(response),
            StatusCode::OK => format!("{url} does not answer in git's smart HTTP protocol"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                format!("the forge refused the credential {credential:?} for {url} ({status})")
            }
            StatusCode::NOT_FOUND if response.url().path().contains("/info/lfs/") => {
                format!("the forge offers no LFS for {url}")
            }
            StatusCode::NOT_FOUND => {
                format!("the forge has no {url}, or the credential {credential:?} may not see it")
            }
            _ if status.is_redirection() => {
                let target =
                    header(LOCATION).split('?').next().unwrap_or_default().trim_end_matches("/info/refs");
                format!(
                    "the forge redirects {url} to {target}; if it was renamed, make a Repository with the new URL"
                )
            }
            _ => format!("the forge answered {status} for {url}"),
        };
        Err(Refusal::bad_gateway(problem + &error_detail(response).await.unwrap_or_default()))
    }

    /// Returns the current tip of each of `branches` that exists on the forge.
    pub async fn tips(&self, branches: &[&BranchName]) -> Result<HashMap<BranchName, ObjectId>, Refusal> {
        let wanted: HashMap<_, _> =
            branches.iter().map(|branch| (branch.full_ref().into_bytes(), *branch)).collect();
        let mut tips = HashMap::new();
        self.visit_refs(|name, id| tips.extend(wanted.get(name).map(|branch| ((*branch).clone(), id))))
            .await?;
        Ok(tips)
    }

    pub async fn visit_refs(&self, visit: impl FnMut(&[u8], ObjectId)) -> Result<(), Refusal> {
        self.visit_advertised_refs(RECEIVE_PACK, visit).await
    }

    pub async fn visit_advertised_refs(
        &self,
        service: &str,
        visit: impl FnMut(&[u8], ObjectId),
    ) -> Result<(), Refusal> {
        self.read_advertisement(service, visit).await.map(drop)
    }

    /// An empty repository names no branch, and `main` is assumed.
    pub async fn default_branch(&self) -> Result<BranchName, Refusal> {
        let head = self.read_advertisement(UPLOAD_PACK, |_, _| {}).await?.head;
        BranchName::exact(head.as_deref().unwrap_or("main")).map_err(Refusal::bad_gateway)
    }

    async fn read_advertisement(
        &self,
        service: &str,
        mut visit: impl FnMut(&[u8], ObjectId),
    ) -> Result<RefReader, Refusal> {
        let (mut response, mut reader) =
            (self.send(self.advertisement(service)).await?, RefReader::default());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if reader.read(&chunk, &mut visit).map_err(|_| unreadable_refs())? {
                return Ok(reader);
            }
        }
        Err(unreadable_refs())
    }
}

/// Extracts the human-readable message from a forge's error response, such as that the repository is archived or over
/// its quota. The result is a suffix for the gateway's own message.
async fn error_detail(mut response: Response) -> Option<String> {
    let is_plain = response.headers().get(CONTENT_TYPE)?.as_bytes().starts_with(b"text/plain");
    let start = response.chunk().await.ok()??;
    let words = match is_plain {
        true => String::from_utf8_lossy(&start).into_owned(),
        false => serde_json::from_slice::<serde_json::Value>(&start).ok()?["message"].as_str()?.to_owned(),
    };
    Some(format!("; it says: {}", hangar_domain::text::truncate(words.trim(), 300)))
}

/// True for the content types of git and Git LFS. The status is not enough, because a sign-in page is also a 200.
fn is_git(content_type: &str) -> bool {
    ["application/x-git-", "application/vnd.git-lfs", "application/json"]
        .iter()
        .any(|kind| content_type.starts_with(kind))
}

pub fn unreachable(error: reqwest::Error) -> Refusal {
    Refusal::unreachable("the forge", error)
}

pub fn unreadable_refs() -> Refusal {
    Refusal::bad_gateway("the forge's list of refs is cut short or unreadable")
}
