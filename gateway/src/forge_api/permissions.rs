//! Finds out what a credential may do on a repository, without changing anything there. Neither forge lists the rights
//! of every kind of token, so each write is tried with a request that the forge must reject as invalid.

use axum::http::StatusCode;
use hangar_domain::forge::Forge;
use hangar_store::checkups::CheckedRepository;
use serde_json::{Value, json};

use super::client::{Client, Failure, Kind};
use crate::Gateway;
use crate::credentials::Purpose;
use crate::git::{self, RECEIVE_PACK};

#[derive(Clone, Copy, PartialEq)]
pub enum Permission {
    Push,
    PullRequests,
    Issues,
}

impl Permission {
    pub fn needed_for(repository: &CheckedRepository) -> Vec<Self> {
        let has_api = repository.on_forge.forge != Forge::Plain;
        let has_issues = has_api && repository.on_forge.issue_label.is_some();
        let needs = [(Self::Push, true), (Self::PullRequests, has_api), (Self::Issues, has_issues)];
        needs.into_iter().filter_map(|(permission, is_needed)| is_needed.then_some(permission)).collect()
    }

    pub fn action(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::PullRequests => "open pull requests",
            Self::Issues => "answer issues",
        }
    }

    /// The permission as the forge's settings call it.
    pub fn name_on(self, forge: Forge) -> &'static str {
        match (forge, self) {
            (Forge::GitHub, Self::Push) => "Contents: write",
            (Forge::GitHub, Self::PullRequests) => "Pull requests: write",
            (Forge::GitHub, Self::Issues) => "Issues: write",
            (Forge::Gitea, Self::Push | Self::PullRequests) => {
                "write:repository, and write access for its user"
            }
            (Forge::Gitea, Self::Issues) => "write:issue, and admin rights on the repository for its user",
            (Forge::Plain, _) => "write access",
        }
    }

    /// `Err` is what the forge said.
    pub async fn check(self, gateway: &Gateway, repository: &CheckedRepository) -> Result<(), String> {
        self.try_out(gateway, repository).await.map_err(|failure| failure.message)
    }

    async fn try_out(self, gateway: &Gateway, repository: &CheckedRepository) -> Result<(), Failure> {
        let (on_forge, branch) = (&repository.on_forge, &repository.default_branch);
        let api = async |purpose| Client::open(gateway, on_forge, purpose).await;
        // Gitea checks only the token's scope before it rejects these requests, and not its user's role.
        let role_on_gitea = async |role: &str| {
            if on_forge.forge == Forge::Gitea
                && api(Purpose::Fetch).await?.describe().await?["permissions"][role] != true
            {
                return Err(Failure::transient(format!("its user lacks the right to {role}")));
            }
            Ok(())
        };
        match self {
            Self::Push => {
                let forge = git::Forge::open(gateway, on_forge.address.clone(), true).await?;
                forge.send(forge.advertisement(RECEIVE_PACK)).await?;
                role_on_gitea("push").await
            }
            Self::PullRequests => {
                let onto_itself = json!({"title": "", "head": branch, "base": branch});
                only_invalid(api(Purpose::PullRequests).await?.post("pulls", &onto_itself).await)
            }
            Self::Issues => {
                only_invalid(api(Purpose::Issues).await?.post("issues", &json!({"title": ""})).await)?;
                role_on_gitea("admin").await
            }
        }
    }
}

fn only_invalid(answer: Result<Value, Failure>) -> Result<(), Failure> {
    match answer {
        Err(failure) if failure.kind != Kind::Refused(StatusCode::UNPROCESSABLE_ENTITY) => Err(failure),
        _ => Ok(()),
    }
}
