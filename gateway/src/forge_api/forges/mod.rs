//! One interface to the APIs of all forges. Each file beside this one translates it for one forge.

mod gitea;
mod github;
mod gitlab;
mod shared;
mod types;

use async_trait::async_trait;
use hangar_domain::forge::Forge;
use hangar_store::gateway::{ForgeAddress, TaskRepository};
use serde_json::Value;
pub use types::*;

use super::client::{Client, Paging};
use super::failure::{Failure, Kind, Outcome};
use super::permissions::Permission;
use crate::Gateway;
use crate::credentials::{Purpose, github_api_url};

/// What Hangar can do on one repository of a forge. There is no way to approve, to merge or to change a setting.
#[async_trait]
pub trait ForgeApi: Send + Sync {
    async fn pull(&self, number: u64) -> Outcome<Pull>;

    /// Lists the pull requests from a branch of this repository itself: the open ones, or the latest of the others.
    async fn pulls_from(&self, branch: &str, is_open: bool) -> Outcome<Vec<Pull>>;

    async fn create_pull(&self, new: &NewPull<'_>) -> Outcome<Pull>;

    /// Sets the title and the description, as far as they are given. A draft stays a draft.
    async fn edit_pull(&self, pull: &Pull, title: Option<&str>, body: Option<&str>) -> Outcome<()>;

    async fn mark_ready(&self, pull: &Pull) -> Outcome<()>;

    /// Assigns the pull request to the user with this email address, if the forge knows one.
    async fn assign(&self, pull: &Pull, email: &str) -> Outcome<()>;

    async fn issue(&self, number: u64) -> Outcome<Issue>;

    /// Lists the comments and the submitted reviews, oldest first.
    async fn feedback(&self, subject: Subject) -> Outcome<Vec<Feedback>>;

    async fn comment(&self, subject: Subject, body: &str) -> Outcome<()>;

    /// Adds a comment to the thread that `post` is in.
    async fn answer(&self, number: u64, post: &Post, body: &str) -> Outcome<()>;

    /// Lists the latest result of each check on a commit.
    async fn checks(&self, commit: &str) -> Outcome<Vec<CheckRun>>;

    async fn checks_of(&self, pull: &Pull) -> Outcome<Vec<CheckRun>> {
        self.checks(&pull.head).await
    }

    /// Returns the end of a check's log, or `None` if the check ran somewhere else.
    async fn log(&self, run: &CheckRun) -> Outcome<Option<String>>;

    async fn may_write(&self, user: &str) -> Outcome<bool>;

    /// Lists the times that a label was added to an issue.
    async fn labellings(&self, issue: u64) -> Outcome<Vec<Labelling>>;

    /// Fails if the credential lacks a permission. It changes nothing on the forge.
    async fn try_permission(&self, permission: Permission, default_branch: &str) -> Outcome<()>;

    /// The permission as the forge's settings call it.
    fn permission_name(&self, permission: Permission) -> &'static str;
}

/// Where a repository is in its forge's API.
struct Endpoint<'a> {
    gateway: &'a Gateway,
    address: &'a ForgeAddress,
    /// The URL of the API itself.
    root: String,
    /// The URL of the repository in it.
    repository: String,
    paging: Paging,
}

impl Endpoint<'_> {
    fn client(&self, purpose: Purpose) -> Client<'_> {
        Client {
            gateway: self.gateway,
            address: self.address,
            base: &self.repository,
            purpose,
            paging: self.paging,
        }
    }

    fn pulls(&self) -> Client<'_> {
        self.client(Purpose::PullRequests)
    }

    fn about(&self, subject: Subject) -> Client<'_> {
        self.client(if matches!(subject, Subject::Pull(_)) { Purpose::PullRequests } else { Purpose::Issues })
    }

    /// A client for the paths outside the repository.
    fn site(&self) -> Client<'_> {
        Client { base: &self.root, ..self.pulls() }
    }
}

pub fn open<'a>(gateway: &'a Gateway, repository: &'a TaskRepository) -> Outcome<Box<dyn ForgeApi + 'a>> {
    let (at, owner) = locate(gateway, &repository.address, repository.forge)?;
    Ok(match repository.forge {
        Forge::GitHub => Box::new(github::GitHub { at, owner: owner.into() }),
        Forge::GitLab => Box::new(gitlab::GitLab { at, mentions: &repository.mentions }),
        _ => Box::new(gitea::Gitea { at }),
    })
}

/// Finds the kind of a forge by asking each kind's API for the repository, and looking for a field that only it has.
pub async fn detect(gateway: &Gateway, address: &ForgeAddress) -> Outcome<Forge> {
    let mut found = Ok(Forge::Plain);
    for (forge, field) in [
        (Forge::GitHub, "node_id"),
        (Forge::Gitea, "has_pull_requests"),
        (Forge::GitLab, "path_with_namespace"),
    ] {
        let Ok((at, _)) = locate(gateway, address, forge) else { continue };
        // GitHub's API is always on HTTPS, which a server for plain HTTP cannot answer.
        if forge == Forge::GitHub && at.root.split(':').next() != address.url.as_str().split(':').next() {
            continue;
        }
        match at.client(Purpose::Fetch).get::<Value>("").await {
            Ok(repository) if repository.get(field).is_some() => return Ok(forge),
            // A forge that is merely down must not pass for one without pull requests.
            Err(failure) if matches!(failure.kind, Kind::Transient | Kind::RateLimited { .. }) => {
                found = Err(failure)
            }
            _ => {}
        }
    }
    found
}

/// Returns where a repository is in this kind of forge's API, and its owner.
fn locate<'a>(
    gateway: &'a Gateway,
    address: &'a ForgeAddress,
    forge: Forge,
) -> Outcome<(Endpoint<'a>, &'a str)> {
    let credential = gateway
        .config
        .credentials
        .for_url(&address.credential, &address.url)
        .map_err(Failure::likely_permanent)?;
    let given = credential.api().map(|api| api.as_str().trim_end_matches('/').to_owned());
    let url = address.url.as_str().strip_suffix(".git").unwrap_or(address.url.as_str());
    let (name, owner, site) = match url.rsplitn(3, '/').collect::<Vec<_>>()[..] {
        [name, owner, site] if site.contains("://") => (name, owner, site),
        _ => return Err(Failure::likely_permanent(format!("{url} does not end in OWNER/REPOSITORY"))),
    };
    let path = format!("repos/{owner}/{name}");
    let ((root, path), paging) = match forge {
        Forge::GitHub => ((github_api_url(credential, &address.url), path), Paging::Linked),
        Forge::Gitea => ((given.unwrap_or(format!("{site}/api/v1")), path), Paging::Loose),
        Forge::GitLab => (gitlab::locate(url, given), Paging::Linked),
        Forge::Plain => {
            return Err(Failure::likely_permanent("the Repository's forge is Plain, which has no API"));
        }
    };
    Ok((Endpoint { gateway, address, repository: format!("{root}/{path}"), root, paging }, owner))
}
