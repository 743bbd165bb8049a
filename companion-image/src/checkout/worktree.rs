//! A session's working copy on a person's own machine: a worktree of their clone.

use std::path::{Path, PathBuf};

use anyhow::Context;
use hangar_domain::branch::BranchName;
use hangar_domain::companion::Assignment;
use hangar_domain::repository::RepositoryUrl;
use url::Url;

use super::git::Git;
use super::{Checkout, missing_base, tracking_ref};
use crate::process::ProcessEnv;

/// A clone that the person named when they started the companion.
pub struct UserClone {
    pub folder: PathBuf,
    origin: String,
}

impl UserClone {
    pub async fn find(folder: &Path) -> anyhow::Result<Self> {
        let not_one = || format!("{} is not a git checkout with a remote named origin", folder.display());
        let folder = folder.canonicalize().with_context(not_one)?;
        let origin = in_folder(&folder).run(&["config", "--local", "--get", "remote.origin.url"]).await.ok();
        Ok(Self { origin: origin.with_context(not_one)?, folder })
    }

    pub fn is_clone_of(&self, repository: &RepositoryUrl) -> bool {
        is_same_repository(&self.origin, repository)
    }

    /// Creates the session's worktree in `process_env.folder`. If one is already there, opens it as it was left.
    pub async fn open_worktree(
        &self,
        process_env: &ProcessEnv,
        assignment: &Assignment,
    ) -> anyhow::Result<Checkout> {
        let (clone, git) = (in_folder(&self.folder), Git::new(process_env.clone()));
        let (branch, base) = (&assignment.branch, &assignment.base_branch);
        if process_env.folder.join(".git").exists() {
            if assignment.merged.is_some() && git.resolve_ref(&branch.full_ref()).await.is_none() {
                fetch(&clone, base).await?.ok_or_else(|| missing_base(assignment, None))?;
                git.run(&["checkout", "--quiet", "--no-track", "-b", branch.as_str()]).await?;
            }
            let start = match git.resolve_ref(&tracking_ref(branch)).await {
                None => git.run(&["merge-base", &branch.full_ref(), &tracking_ref(base)]).await.ok(),
                pushed => pushed,
            };
            return Checkout::open(git, assignment, start, false).await;
        }
        let continued = fetch(&clone, branch).await?;
        let start = continued.clone().or(fetch(&clone, base).await?);
        let start = start.ok_or_else(|| missing_base(assignment, None))?;
        if let Some(theirs) = clone.resolve_ref(&branch.full_ref()).await {
            anyhow::ensure!(
                clone.is_ancestor(&theirs, &start).await,
                "the clone's own {branch} has commits that are not on origin; push or rename it"
            );
        }
        let folder = process_env.folder.to_str().context("the workspace's path is not text")?;
        // A worktree that was deleted by hand is still registered with git, so remove it first.
        clone.run(&["worktree", "remove", folder]).await.ok();
        // `git branch --force` refuses to move a branch that is checked out in another worktree.
        clone.run(&["branch", "--quiet", "--force", "--no-track", "--", branch.as_str(), &start]).await?;
        clone.run(&["worktree", "add", "--quiet", "--", folder, branch.as_str()]).await?;
        let checkout = Checkout::open(git, assignment, Some(start), continued.is_none()).await?;
        checkout.finish_creating().await
    }
}

/// Removes a worktree, or fails if it has uncommitted work. Its branch is kept either way.
pub async fn remove(folder: &Path) -> anyhow::Result<()> {
    let git = in_folder(folder);
    let status =
        git.run(&["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"]).await?;
    anyhow::ensure!(status.is_empty(), "it has uncommitted work");
    // Without `--force`, git refuses to remove a worktree that has a submodule.
    git.run(&["worktree", "remove", "--force", "."]).await?;
    // A session of an earlier release has no such folder.
    std::fs::remove_dir_all(crate::files::folder_beside(folder)).ok();
    Ok(std::fs::remove_file(folder.with_extension("lock"))?)
}

fn in_folder(folder: &Path) -> Git {
    Git::new(ProcessEnv::inherited(folder.into()))
}

async fn fetch(git: &Git, branch: &BranchName) -> anyhow::Result<Option<String>> {
    let Some(tip) = git.tip_on_forge(branch).await? else { return Ok(None) };
    git.run(&["fetch", "--quiet", "--no-tags", "origin", &format!("+{tip}:{}", tracking_ref(branch))])
        .await?;
    Ok(Some(tip.to_string()))
}

/// Whether the remote URL `origin` refers to `repository`. For SSH only the path is compared, since people give hosts
/// aliases in their SSH config.
fn is_same_repository(origin: &str, repository: &RepositoryUrl) -> bool {
    let path = match Url::parse(origin) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            url.set_password(None).and_then(|()| url.set_username("")).ok();
            return url
                .as_str()
                .parse()
                .is_ok_and(|origin: RepositoryUrl| origin.identity() == repository.identity());
        }
        Ok(url) if url.scheme() == "ssh" => url.path().to_lowercase(),
        _ => origin.split_once(':').unwrap_or_default().1.to_lowercase(),
    };
    let path = path.trim_matches('/');
    repository
        .identity()
        .split_once('/')
        .is_some_and(|(_, wanted)| wanted == path.strip_suffix(".git").unwrap_or(path))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_origin_is_known_however_it_is_spelt() {
        let is_app = |origin| {
            super::is_same_repository(origin, &"https://git.example.com/acme/app.git".parse().unwrap())
        };
        for origin in [
            "https://me:secret@git.example.com/Acme/app/",
            "git@git.example.com:acme/app.git",
            "work:acme/app",
            "ssh://git@git.example.com:2222/acme/app.git",
        ] {
            assert!(is_app(origin), "{origin}");
        }
        for origin in ["https://other.example.com/acme/app", "git@git.example.com:fork/app.git", "/acme/app"]
        {
            assert!(!is_app(origin), "{origin}");
        }
    }
}
