//! The session's working copy.

mod bundle;
mod catch_up;
mod changes;
mod delivery;
mod git;
mod listing;
mod route;
mod save;
#[cfg(test)]
mod tests;
mod trees;
pub mod worktree;

use std::path::PathBuf;

use backon::{ExponentialBuilder, Retryable};
pub use delivery::{DeliveryError, DeliveryRepo};
use git::Git;
use hangar_domain::branch::BranchName;
use hangar_domain::companion::Assignment;
use hangar_domain::email::Email;
pub use route::Route;
pub use save::Saved;

use crate::process::ProcessEnv;

const COMMITTER: (&str, &str) = ("Claude (Hangar)", "claude@hangar.invalid");

/// These retries take about two minutes, which covers a restart of the gateway or its database.
const CLONE_RETRIES: ExponentialBuilder = ExponentialBuilder::new().with_max_times(7);
/// A clone is retried if git's error contains one of these.
const TRANSIENT_ERRORS: [&str; 6] =
    ["Failed to connect", "Connection reset", "Empty reply", "RPC failed", "early EOF", "error: 503"];

pub struct Checkout {
    git: Git,
    /// This working copy's git directory.
    git_dir: PathBuf,
    /// The git directory that all worktrees of the clone share. In a sandbox it is the same as `git_dir`.
    common_dir: PathBuf,
    /// How to reach the gateway, and the sandbox's assignment. `None` on a person's own machine.
    route: Option<(Route, Assignment)>,
    is_sparse: bool,
    pub branch: BranchName,
    base: BranchName,
    /// Commits that have been on the forge. If someone has removed them there, saving must not push them again.
    published: Vec<String>,
    /// True if the branch did not exist on the forge, so the checkout started from the base branch.
    pub began_at_base: bool,
    /// The email address that was last configured as git's author.
    author: String,
}

fn tracking_ref(branch: &BranchName) -> String {
    format!("refs/remotes/origin/{branch}")
}

impl Checkout {
    /// Clones the repository in a sandbox, and checks out the session's branch.
    pub async fn create(
        process_env: &ProcessEnv,
        route: &Route,
        assignment: &Assignment,
    ) -> anyhow::Result<Self> {
        std::fs::create_dir_all(&process_env.folder)?;
        let git = Git(process_env.clone());
        route.configure(&git, assignment).await?;
        let (branch, base) = (&assignment.branch, &assignment.base_branch);
        let mut options = vec![
            format!("--config=branch.{branch}.remote=origin"),
            format!("--config=branch.{branch}.merge={}", branch.full_ref()),
        ];
        options.extend(assignment.clone_filter.as_ref().map(|filter| format!("--filter={filter}")));
        let options = Vec::from_iter(options.iter().map(String::as_str));
        // `origin` keeps the forge's own URL, since relative submodule URLs resolve against it. An `insteadOf` setting
        // sends the requests to the gateway, except in direct mode.
        let source = ["--", assignment.repository.url.as_str(), "."];
        clone(&git, &[&["clone", "--quiet", "--no-checkout"], options.as_slice(), &source].concat()).await?;
        set_sparse_paths(&git, assignment).await?;

        let names = [tracking_ref(branch), tracking_ref(base)];
        let (continued, base_tip) = tokio::join!(git.resolve_ref(&names[0]), git.resolve_ref(&names[1]));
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
            ..Self::new(git, assignment, start, began_at_base)
        })
    }

    fn new(git: Git, assignment: &Assignment, start: Option<String>, began_at_base: bool) -> Self {
        Self {
            git_dir: git.0.folder.join(".git"),
            common_dir: git.0.folder.join(".git"),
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

    /// Opens a working copy that the companion did not clone itself.
    async fn open(
        git: Git,
        assignment: &Assignment,
        start: Option<String>,
        began_at_base: bool,
    ) -> anyhow::Result<Self> {
        let folder = async |which| anyhow::Ok(git.0.folder.join(git.run(&["rev-parse", which]).await?));
        Ok(Self {
            git_dir: folder("--git-dir").await?,
            common_dir: folder("--git-common-dir").await?,
            is_sparse: git
                .run(&["config", "--bool", "core.sparseCheckout"])
                .await
                .is_ok_and(|set| set == "true"),
            ..Self::new(git.clone(), assignment, start, began_at_base)
        })
    }

    /// True for a worktree of a person's own clone, whose settings and other branches the companion must leave alone.
    fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Makes whoever asked for the turn the author of new commits. Does nothing in a person's own clone.
    pub async fn set_author(&mut self, asker: Option<&Email>) -> anyhow::Result<()> {
        let (name, email) = asker.map_or(COMMITTER, |email| (email.as_str(), email.as_str()));
        if !self.is_linked_worktree() && self.author != email {
            self.author.clear();
            self.git.set("author.name", name).await?;
            self.git.set("author.email", email).await?;
            self.author = email.into();
        }
        Ok(())
    }

    /// In direct mode, refreshes the forge credential that git uses.
    pub async fn renew_login(&self) {
        if let Some((route, assignment)) = &self.route
            && let Err(error) = route.renew(&self.git, assignment).await
        {
            tracing::warn!("keeps the forge's credential as it was: {error:#}");
        }
    }

    /// The commit that the checkout started from. `None` if the repository was empty.
    pub fn start(&self) -> Option<&str> {
        self.published.first().map(String::as_str)
    }

    pub fn exists(&self) -> bool {
        self.git_dir_has("HEAD") && self.git.0.folder.join(".git").exists()
    }

    fn git_dir_has(&self, name: &str) -> bool {
        self.git_dir.join(name).exists()
    }

    fn has_lfs_objects(&self) -> bool {
        self.common_dir.join("lfs/objects").exists()
    }

    /// Removes the lock files that a killed git command may have left behind.
    pub fn clear_locks(&self) {
        let branch = self.branch.full_ref();
        for (folder, name) in [(&self.git_dir, "index"), (&self.git_dir, "HEAD"), (&self.common_dir, &branch)]
        {
            std::fs::remove_file(folder.join(format!("{name}.lock"))).ok();
        }
    }
}

async fn clone(git: &Git, arguments: &[&str]) -> anyhow::Result<()> {
    let is_transient =
        |error: &anyhow::Error| TRANSIENT_ERRORS.iter().any(|words| error.to_string().contains(words));
    (|| git.run(arguments)).retry(CLONE_RETRIES).when(is_transient).await.map(drop)
}

async fn set_sparse_paths(git: &Git, assignment: &Assignment) -> anyhow::Result<()> {
    if !assignment.sparse_paths.is_empty() {
        let paths = assignment.sparse_paths.iter().map(String::as_str);
        git.run(&["sparse-checkout", "init", "--cone"]).await?;
        git.run(&Vec::from_iter(["sparse-checkout", "set", "--"].into_iter().chain(paths))).await?;
    }
    Ok(())
}

/// Checks out submodules. A failure is only logged: a submodule that is not in `alsoRead` stays empty, and many
/// repositories work without it.
async fn update_submodules(git: &Git) {
    if git.0.folder.join(".gitmodules").exists()
        && let Err(error) = git.run(&["submodule", "update", "--quiet", "--init", "--recursive"]).await
    {
        tracing::warn!("not every submodule is checked out: {error}");
    }
}
