//! Finds out what a credential may do on a repository, without changing anything there.

use hangar_domain::forge::Forge;
use hangar_store::checkups::CheckedRepository;

use super::failure::Outcome;
use super::forges;
use crate::Gateway;
use crate::git::{self, RECEIVE_PACK};

#[derive(Clone, Copy, PartialEq)]
pub enum Permission {
    Push,
    PullRequests,
    Issues,
    /// To ask whether a user may write. Only Gitea keeps that from a credential that may push.
    UsersRights,
}

impl Permission {
    pub fn needed_for(repository: &CheckedRepository) -> Vec<Self> {
        let has_api = repository.on_forge.forge != Forge::Plain;
        let has_issues = has_api && repository.on_forge.issue_label.is_some();
        let asks_gitea = repository.follows_reviews && repository.on_forge.forge == Forge::Gitea;
        let needs = [
            (Self::Push, true),
            (Self::PullRequests, has_api),
            (Self::Issues, has_issues),
            (Self::UsersRights, asks_gitea),
        ];
        needs.into_iter().filter_map(|(permission, is_needed)| is_needed.then_some(permission)).collect()
    }

    pub fn action(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::PullRequests => "open pull requests",
            Self::Issues => "answer issues",
            Self::UsersRights => "read reviewers' rights",
        }
    }

    /// The permission as the forge's settings call it.
    pub fn name_on(self, gateway: &Gateway, repository: &CheckedRepository) -> &'static str {
        forges::open(gateway, &repository.on_forge)
            .map_or("write access", |forge| forge.permission_name(self))
    }

    /// `Err` is what the forge said.
    pub async fn check(self, gateway: &Gateway, repository: &CheckedRepository) -> Result<(), String> {
        self.try_out(gateway, repository).await.map_err(|failure| failure.message)
    }

    async fn try_out(self, gateway: &Gateway, repository: &CheckedRepository) -> Outcome<()> {
        let on_forge = &repository.on_forge;
        if self == Self::Push {
            let forge = git::Forge::open(gateway, on_forge.address.clone(), true).await?;
            forge.send(forge.advertisement(RECEIVE_PACK)).await?;
        }
        if on_forge.forge == Forge::Plain {
            return Ok(());
        }
        forges::open(gateway, on_forge)?.try_permission(self, repository.default_branch.as_str()).await
    }
}
