//! Everything that the gateway does through a forge's API: its tasks, following pull requests, and the agent's tools.

mod client;
mod comments;
mod failure;
mod follow;
mod forges;
mod inert;
mod logs;
pub mod permissions;
mod pull_request;
mod rate_limits;
mod review;
mod tasks;
mod text;
mod tools;
mod trigger;

use std::collections::HashSet;
use std::time::Duration;

use failure::{Failure, Outcome};
pub use follow::read as read_pull_request;
use forges::ForgeApi;
pub use forges::detect;
use hangar_domain::branch::BranchName;
use hangar_store::gateway::TaskRepository;
pub use rate_limits::RateLimits;
pub use tasks::attempt;
use tokio::time::timeout;
pub use tools::serve_mcp;

use crate::{Gateway, git};

/// The time limit for one attempt. It is shorter than its lease, so that two replicas never do the same work at once.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(100);
const REPOSITORY_GONE: &str = "its Repository is gone, or is not ready";

/// One repository on its forge.
struct Remote<'a> {
    gateway: &'a Gateway,
    repository: &'a TaskRepository,
    api: Box<dyn ForgeApi + 'a>,
}

impl<'a> Remote<'a> {
    fn open(gateway: &'a Gateway, repository: &'a TaskRepository) -> Outcome<Self> {
        Ok(Self { gateway, repository, api: forges::open(gateway, repository)? })
    }

    /// The URL at which people reach Hangar.
    fn site(&self) -> Option<&url::Url> {
        self.gateway.config.public_url.as_ref()
    }

    async fn tip(&self, branch: &BranchName) -> Outcome<Option<String>> {
        let git = git::Forge::open(self.gateway, self.repository.address.clone(), true).await?;
        Ok(git.tips(&[branch]).await?.get(branch).map(ToString::to_string))
    }

    /// Returns those of the users who may write to the repository.
    async fn writers<'u>(&self, users: HashSet<&'u str>) -> Outcome<HashSet<&'u str>> {
        let mut writers = HashSet::new();
        for user in users {
            if !user.is_empty() && self.api.may_write(user).await? {
                writers.insert(user);
            }
        }
        Ok(writers)
    }
}

/// Only such a URL may become a link in Hangar's pages.
fn is_web_url(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

async fn within_lease<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    timeout(ATTEMPT_TIMEOUT, work)
        .await
        .unwrap_or_else(|_| Err(Failure::transient("the forge took too long")))
}
