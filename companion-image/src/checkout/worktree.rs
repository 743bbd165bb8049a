//! A session's working copy on a person's own machine: a worktree of their clone.

use std::path::{Path, PathBuf};

use anyhow::Context;
use hangar_domain::branch::BranchName;
use hangar_domain::companion::Assignment;
use hangar_domain::repository::RepositoryUrl;
use url::Url;

use super::git::Git;
use super::{Checkout, tracking, update_submodules};
use crate::processes::Surroundings;

pub struct OwnClone {
    pub folder: PathBuf,
    origin: String,
}

impl OwnClone {
    pub async fn find(folder: &Path) -> anyhow::Result<Self> {
        let not_one = || format!("{} is not a git checkout with a remote named origin", folder.display());
        let folder = folder.canonicalize().with_context(not_one)?;
        let origin = in_folder(&folder).run(&["config", "--local", "--get", "remote.origin.url"]).await.ok();
        Ok(Self { origin: origin.with_context(not_one)?, folder })
    }

    pub fn is_of(&self, repository: &RepositoryUrl) -> bool {
        names(&self.origin, repository)
    }

    /// Makes the worktree at `surroundings`, or takes up the one that is there, as it was left.
    pub async fn borrow(
        &self,
        surroundings: &Surroundings,
        assignment: &Assignment,
    ) -> anyhow::Result<Checkout> {
        let (clone, git) = (in_folder(&self.folder), Git(surroundings.clone()));
        let (branch, base) = (&assignment.branch, &assignment.base_branch);
        if surroundings.folder.join(".git").exists() {
            let start = git.exact(&tracking(branch)).await;
            return Checkout::open(git, assignment, start, false).await;
        }
        let continued = fetch(&clone, branch).await?;
        let start = continued.clone().or(fetch(&clone, base).await?);
        let start = start.with_context(|| format!("the repository has no branch {base}"))?;
        if let Some(theirs) = clone.exact(&branch.full_ref()).await {
            anyhow::ensure!(
                clone.is_ancestor(&theirs, &start).await,
                "the clone's own {branch} has commits that are not on origin; push or rename it"
            );
        }
        let folder = surroundings.folder.to_str().context("the workspace's path is not text")?;
        // Git still counts one that was deleted by hand.
        clone.run(&["worktree", "remove", folder]).await.ok();
        // This refuses to move a branch that is checked out elsewhere.
        clone.run(&["branch", "--quiet", "--force", "--no-track", "--", branch.as_str(), &start]).await?;
        clone.run(&["worktree", "add", "--quiet", "--", folder, branch.as_str()]).await?;
        update_submodules(&git).await;
        Checkout::open(git, assignment, Some(start), continued.is_none()).await
    }
}

/// Keeps one that has uncommitted work. Its branch stays in any case.
pub async fn remove(folder: &Path) -> anyhow::Result<()> {
    let git = in_folder(folder);
    let status =
        git.run(&["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"]).await?;
    anyhow::ensure!(status.is_empty(), "it has uncommitted work");
    // Without force, git keeps any that has a submodule.
    git.run(&["worktree", "remove", "--force", "."]).await?;
    Ok(std::fs::remove_file(folder.with_extension("lock"))?)
}

fn in_folder(folder: &Path) -> Git {
    Git(Surroundings::inherited(folder.into()))
}

async fn fetch(git: &Git, branch: &BranchName) -> anyhow::Result<Option<String>> {
    let Some(tip) = git.tip_on_forge(branch).await? else { return Ok(None) };
    git.run(&["fetch", "--quiet", "--no-tags", "origin", &format!("+{tip}:{}", tracking(branch))]).await?;
    Ok(Some(tip.to_string()))
}

/// Over SSH only the path counts, since people give hosts names of their own.
fn names(origin: &str, repository: &RepositoryUrl) -> bool {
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
        let is_app = |origin| super::names(origin, &"https://git.example.com/acme/app.git".parse().unwrap());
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
