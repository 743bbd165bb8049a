//! The session's working copy.

mod bundle;
mod catch_up;
mod changes;
mod courier;
mod git;
mod listing;
mod route;
mod save;
#[cfg(test)]
mod tests;
mod trees;
pub mod worktree;

use std::path::PathBuf;
use std::time::Duration;

pub use courier::{Courier, Undelivered};
use git::Git;
use hangar_domain::branch::BranchName;
use hangar_domain::companion::Assignment;
use hangar_domain::email::Email;
pub use route::Route;
pub use save::Saved;

use crate::processes::Surroundings;

const COMMITTER: (&str, &str) = ("Claude (Hangar)", "claude@hangar.invalid");

/// Enough to outlast a restart of the gateway or its database.
const CLONE_PAUSES: [u64; 7] = [1, 2, 4, 8, 15, 30, 60];
const PASSING_TROUBLE: [&str; 6] =
    ["Failed to connect", "Connection reset", "Empty reply", "RPC failed", "early EOF", "error: 503"];

pub struct Checkout {
    git: Git,
    /// Git's folder for this working copy, and the one that it may share with others.
    own_folder: PathBuf,
    common_folder: PathBuf,
    /// In a sandbox.
    route: Option<(Route, Assignment)>,
    is_sparse: bool,
    pub branch: BranchName,
    base: BranchName,
    /// Commits that have been on the forge. If someone removed them there, saving must not bring them back.
    published: Vec<String>,
    /// The branch was not on the forge, so it began at its base.
    pub began_at_base: bool,
    /// The address that git was last given.
    author: String,
}

fn tracking(branch: &BranchName) -> String {
    format!("refs/remotes/origin/{branch}")
}

impl Checkout {
    pub async fn make(
        surroundings: &Surroundings,
        route: &Route,
        assignment: &Assignment,
    ) -> anyhow::Result<Self> {
        std::fs::create_dir_all(&surroundings.folder)?;
        let git = Git(surroundings.clone());
        route.configure(&git, assignment).await?;
        let (branch, base) = (&assignment.branch, &assignment.base_branch);
        let mut options = vec![
            format!("--config=branch.{branch}.remote=origin"),
            format!("--config=branch.{branch}.merge={}", branch.full_ref()),
        ];
        options.extend(assignment.clone_filter.as_ref().map(|filter| format!("--filter={filter}")));
        let options = Vec::from_iter(options.iter().map(String::as_str));
        // Origin keeps the forge's own URL, against which relative submodule URLs resolve.
        let source = ["--", assignment.repository.url.as_str(), "."];
        clone(&git, &[&["clone", "--quiet", "--no-checkout"], options.as_slice(), &source].concat()).await?;
        narrow(&git, assignment).await?;

        let names = [tracking(branch), tracking(base)];
        let (continued, base_tip) = tokio::join!(git.exact(&names[0]), git.exact(&names[1]));
        let (began_at_base, start) = (continued.is_none(), continued.or(base_tip));
        match &start {
            Some(commit) => {
                git.run(&["checkout", "--quiet", "--no-track", "-B", branch.as_str(), commit]).await?;
            }
            None if git.run(&["for-each-ref", "--count=1", "refs/remotes"]).await?.is_empty() => {
                git.run(&["symbolic-ref", "HEAD", &branch.full_ref()]).await?;
            }
            None => anyhow::bail!(
                "the repository has no branch {base}; check baseBranch and the Repository's defaultBranch"
            ),
        }
        update_submodules(&git).await;
        Ok(Self {
            route: Some((route.clone(), assignment.clone())),
            is_sparse: !assignment.sparse_paths.is_empty(),
            ..Self::plain(git, assignment, start, began_at_base)
        })
    }

    fn plain(git: Git, assignment: &Assignment, start: Option<String>, began_at_base: bool) -> Self {
        Self {
            own_folder: git.0.folder.join(".git"),
            common_folder: git.0.folder.join(".git"),
            is_sparse: false,
            git,
            route: None,
            branch: assignment.branch.clone(),
            base: assignment.base_branch.clone(),
            published: start.into_iter().collect(),
            began_at_base,
            author: String::new(),
        }
    }

    /// For one that we did not clone.
    async fn open(
        git: Git,
        assignment: &Assignment,
        start: Option<String>,
        began_at_base: bool,
    ) -> anyhow::Result<Self> {
        let folder = async |which| anyhow::Ok(git.0.folder.join(git.run(&["rev-parse", which]).await?));
        Ok(Self {
            own_folder: folder("--git-dir").await?,
            common_folder: folder("--git-common-dir").await?,
            is_sparse: git
                .run(&["config", "--bool", "core.sparseCheckout"])
                .await
                .is_ok_and(|set| set == "true"),
            ..Self::plain(git.clone(), assignment, start, began_at_base)
        })
    }

    /// It is a worktree of a person's own clone, whose settings and other branches are not ours to touch.
    fn is_borrowed(&self) -> bool {
        self.own_folder != self.common_folder
    }

    /// Commits name whoever asked for the turn.
    pub async fn set_author(&mut self, asker: Option<&Email>) -> anyhow::Result<()> {
        let (name, email) = asker.map_or(COMMITTER, |email| (email.as_str(), email.as_str()));
        if !self.is_borrowed() && self.author != email {
            self.author.clear();
            self.git.set("author.name", name).await?;
            self.git.set("author.email", email).await?;
            self.author = email.into();
        }
        Ok(())
    }

    pub async fn renew_login(&self) {
        if let Some((route, assignment)) = &self.route
            && let Err(error) = route.renew(&self.git, assignment).await
        {
            tracing::warn!("keeps the forge's credential as it was: {error:#}");
        }
    }

    /// Where the branch began, unless the repository is empty.
    pub fn start(&self) -> Option<&str> {
        self.published.first().map(String::as_str)
    }

    pub fn is_there(&self) -> bool {
        self.has("HEAD") && self.git.0.folder.join(".git").exists()
    }

    fn has(&self, name: &str) -> bool {
        self.own_folder.join(name).exists()
    }

    fn has_large_files(&self) -> bool {
        self.common_folder.join("lfs/objects").exists()
    }

    /// For when a git command may have been killed halfway.
    pub fn clear_locks(&self) {
        let branch = self.branch.full_ref();
        for (folder, name) in
            [(&self.own_folder, "index"), (&self.own_folder, "HEAD"), (&self.common_folder, &branch)]
        {
            std::fs::remove_file(folder.join(format!("{name}.lock"))).ok();
        }
    }
}

async fn clone(git: &Git, arguments: &[&str]) -> anyhow::Result<()> {
    for pause in CLONE_PAUSES {
        match git.run(arguments).await {
            Err(error) if PASSING_TROUBLE.iter().any(|words| error.to_string().contains(words)) => {
                tokio::time::sleep(Duration::from_secs(pause)).await
            }
            outcome => return outcome.map(drop),
        }
    }
    git.run(arguments).await.map(drop)
}

async fn narrow(git: &Git, assignment: &Assignment) -> anyhow::Result<()> {
    if !assignment.sparse_paths.is_empty() {
        let paths = assignment.sparse_paths.iter().map(String::as_str);
        git.run(&["sparse-checkout", "init", "--cone"]).await?;
        git.run(&Vec::from_iter(["sparse-checkout", "set", "--"].into_iter().chain(paths))).await?;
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
