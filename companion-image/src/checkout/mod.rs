//! The session's working copy.

mod catch_up;
mod changes;
mod git;
mod save;
#[cfg(test)]
mod tests;

use git::Git;
use hangar_domain::branch::BranchName;
use hangar_domain::companion::Assignment;
use hangar_domain::email::Email;
use hangar_domain::token::AgentToken;
pub use save::Saved;
use url::Url;

use crate::processes::Surroundings;

const COMMITTER: (&str, &str) = ("Claude (Hangar)", "claude@hangar.invalid");

/// How git gets out of the sandbox.
pub struct Route<'a> {
    pub gateway: &'a Url,
    pub token: &'a AgentToken,
}

pub struct Checkout {
    git: Git,
    branch: BranchName,
    base: BranchName,
    /// Commits that have been on the forge. If someone removed them there, saving must not bring them back.
    published: Vec<String>,
    /// The branch was not on the forge, so it began at its base.
    pub began_at_base: bool,
}

fn tracking(branch: &BranchName) -> String {
    format!("refs/remotes/origin/{branch}")
}

impl Checkout {
    pub async fn make(
        surroundings: &Surroundings,
        route: &Route<'_>,
        assignment: &Assignment,
    ) -> anyhow::Result<Self> {
        std::fs::create_dir_all(&surroundings.folder)?;
        let git = Git(surroundings.clone());
        configure(&git, route, assignment).await?;
        // Origin keeps the forge's own URL, against which relative submodule URLs resolve.
        git.run(&["clone", "--quiet", "--no-checkout", "--", assignment.repository.url.as_str(), "."])
            .await?;

        let (branch, base) = (&assignment.branch, &assignment.base_branch);
        let continued = git.exact(&tracking(branch)).await;
        let began_at_base = continued.is_none();
        let start = continued.or(git.exact(&tracking(base)).await);
        match &start {
            Some(commit) => {
                drop(git.run(&["checkout", "--quiet", "--no-track", "-B", branch.as_str(), commit]).await?)
            }
            None if git.run(&["for-each-ref", "--count=1", "refs/remotes"]).await?.is_empty() => {
                git.run(&["symbolic-ref", "HEAD", &branch.full_ref()]).await?;
            }
            None => anyhow::bail!(
                "the repository has no branch {base}; check baseBranch and the Repository's defaultBranch"
            ),
        }
        git.run(&["config", &format!("branch.{branch}.remote"), "origin"]).await?;
        git.run(&["config", &format!("branch.{branch}.merge"), &branch.full_ref()]).await?;
        update_submodules(&git).await;
        Ok(Self {
            git,
            branch: branch.clone(),
            base: base.clone(),
            published: start.into_iter().collect(),
            began_at_base,
        })
    }

    /// Commits name whoever asked for the turn.
    pub async fn set_author(&self, asker: Option<&Email>) -> anyhow::Result<()> {
        let (name, email) = asker.map_or(COMMITTER, |email| (email.as_str(), email.as_str()));
        self.git.set("author.name", name).await?;
        self.git.set("author.email", email).await
    }

    pub fn has(&self, name: &str) -> bool {
        self.git.0.folder.join(".git").join(name).exists()
    }

    /// For when a git command may have been killed halfway.
    pub fn clear_locks(&self) {
        for name in ["index", "HEAD", &self.branch.full_ref()] {
            std::fs::remove_file(self.git.0.folder.join(format!(".git/{name}.lock"))).ok();
        }
    }
}

async fn configure(git: &Git, route: &Route<'_>, assignment: &Assignment) -> anyhow::Result<()> {
    let gateway = route.gateway.as_str().trim_end_matches('/');
    git.set(
        &format!("http.{gateway}/.extraHeader"),
        &format!("Authorization: Bearer {}", route.token.expose()),
    )
    .await?;
    git.set("user.name", COMMITTER.0).await?;
    git.set("user.email", COMMITTER.1).await?;
    git.set("push.default", "current").await?;
    for remote in std::iter::once(&assignment.repository).chain(&assignment.also_read) {
        let key = format!("url.{gateway}/git/{}.insteadOf", remote.name);
        for spelling in remote.url.spellings() {
            git.run(&["config", "--global", "--add", "--", &key, &spelling]).await?;
        }
    }
    Ok(())
}

/// A submodule outside alsoRead stays empty, which many repositories can live with.
async fn update_submodules(git: &Git) {
    if git.0.folder.join(".gitmodules").exists()
        && let Err(error) = git.run(&["submodule", "update", "--quiet", "--init", "--recursive"]).await
    {
        tracing::warn!("not every submodule is checked out: {error}");
    }
}
