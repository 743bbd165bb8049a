//! Checks out submodules, and tells a submodule that the agent moved from one that git merely left behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git::Git;
use super::left_out::{LeftOut, Why};
use super::status::to_path;
use super::{Checkout, tracking_ref};

/// Each submodule's path, and the commit that is checked out there, if any.
pub type Submodules = BTreeMap<PathBuf, Option<String>>;

/// Why a submodule's checkout is not at the commit that the index names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// A merge or a checkout changed the index, and git did not update the submodule.
    Stale,
    /// The agent checked out another commit that the submodule's forge has.
    Chosen,
    /// The agent made a commit there, which no forge has.
    Unpublished,
}

/// Finds the submodules' paths in the output of `ls-files --stage -z`.
fn gitlinks_in_index(listing: &[u8]) -> impl Iterator<Item = PathBuf> {
    let entries = listing.split(|byte| *byte == 0).filter(|entry| entry.starts_with(b"160000 "));
    entries.filter_map(|entry| entry.splitn(2, |byte| *byte == b'\t').nth(1).map(to_path))
}

impl Checkout {
    /// Git for a submodule, or `None` if the submodule is not checked out.
    pub(super) fn in_submodule(&self, path: &Path) -> Option<Git> {
        let mut git = self.git.clone();
        git.process_env.folder.push(path);
        git.process_env.folder.join(".git").exists().then_some(git)
    }

    async fn submodule_head(&self, path: &Path) -> Option<String> {
        self.in_submodule(path)?.resolve_ref("HEAD").await
    }

    pub(super) async fn list_submodules(&self) -> Submodules {
        let mut submodules = Submodules::new();
        if self.folder().join(".gitmodules").exists() {
            let listing = self.git.pipe(&["ls-files", "--stage", "-z"], &[]).await.unwrap_or_default();
            for path in gitlinks_in_index(&listing) {
                let head = self.submodule_head(&path).await;
                submodules.insert(path, head);
            }
        }
        submodules
    }

    /// Brings every submodule in the checkout to the commit that the index names, and returns those for which that
    /// failed. Each gets a command of its own, because git gives up on all of them if one cannot be cloned.
    pub async fn update_submodules(&self) -> Vec<PathBuf> {
        let mut failed = Vec::new();
        for path in self.list_submodules().await.into_keys().filter(|path| self.folder().join(path).exists())
        {
            // An update would leave the agent's own commit in the submodule unreachable.
            if let Some(head) = self.submodule_head(&path).await
                && !self.known_submodules.is_empty()
                && self.is_only_in_submodule(&path, &head).await
            {
                continue;
            } else if !self.update_submodule(&path).await {
                failed.push(path);
            }
        }
        failed
    }

    pub(super) async fn update_submodule(&self, path: &Path) -> bool {
        let pathspec = format!(":(literal){}", path.display());
        let update = ["submodule", "update", "--quiet", "--init", "--", &pathspec];
        let updated = self.git.run(&update).await.inspect_err(|error| tracing::warn!("{error}")).is_ok();
        // A nested submodule that cannot be cloned must not keep this one from being checked out.
        let recursive = ["submodule", "update", "--quiet", "--init", "--recursive", "--", &pathspec];
        updated
            && (!self.folder().join(path).join(".gitmodules").exists() || self.git.succeeds(&recursive).await)
    }

    /// True for a folder that git left behind when a merge or a checkout removed its submodule.
    pub(super) fn was_submodule(&self, path: &Path) -> bool {
        self.known_submodules.contains_key(path)
    }

    /// Git does not look inside a submodule that is not checked out, so it would never report files there.
    pub(super) fn files_in_empty_submodules(&self) -> Vec<LeftOut> {
        let has_files = |path: &&PathBuf| {
            self.folder().join(path).read_dir().is_ok_and(|mut files| files.next().is_some())
        };
        let empty = self
            .turn
            .submodules
            .iter()
            .filter(|(path, head)| head.is_none() && self.in_submodule(path).is_none());
        empty.map(|(path, _)| path).filter(has_files).map(|path| Why::Submodule.of(path)).collect()
    }

    pub(super) async fn judge_move(&self, path: &Path) -> Verdict {
        let Some(head) = self.submodule_head(path).await else { return Verdict::Stale };
        if self.is_only_in_submodule(path, &head).await {
            return Verdict::Unpublished;
        } else if self.turn.submodules.get(path).is_some_and(|at_start| at_start.as_ref() == Some(&head)) {
            return Verdict::Stale;
        }
        // The agent may have updated the submodule for one commit of this repository, and then gone on to another.
        let since = format!("--since=@{}", self.turn.started);
        for visited in self
            .git
            .lines(&["log", "--walk-reflogs", &since, "--format=%H", "HEAD"])
            .await
            .unwrap_or_default()
        {
            if self
                .git
                .run(&["rev-parse", &format!("{visited}:{}", path.display())])
                .await
                .is_ok_and(|named| named == head)
            {
                return Verdict::Stale;
            }
        }
        Verdict::Chosen
    }

    /// True if the submodule has the commit, and neither its remote branches, its tags nor its last fetch does.
    async fn is_only_in_submodule(&self, path: &Path, commit: &str) -> bool {
        let Some(git) = self.in_submodule(path) else { return false };
        let was_cloned =
            self.known_submodules.get(path).is_some_and(|first| first.as_deref() == Some(commit));
        // The base branch may name a commit that is on none of the submodule's branches, such as a pull request's.
        let in_base =
            self.git.run(&["rev-parse", &format!("{}:{}", tracking_ref(&self.base), path.display())]).await;
        !was_cloned
            && !in_base.is_ok_and(|named| named == commit)
            && git
                .run(&[
                    "rev-list",
                    "-1",
                    "--ignore-missing",
                    commit,
                    "--not",
                    "--remotes",
                    "--tags",
                    "FETCH_HEAD",
                    "--",
                ])
                .await
                .is_ok_and(|new| !new.is_empty())
    }

    /// Returns a path at which the tree or commit `new`, unlike `old`, refers to a commit that exists only in this
    /// checkout.
    pub async fn unpublished_gitlink(&self, old: &str, new: &str) -> anyhow::Result<Option<PathBuf>> {
        let arguments = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new];
        let listing = self.git.pipe(&arguments, &[]).await?;
        for entry in Vec::from_iter(listing.split(|byte| *byte == 0)).chunks_exact(2) {
            let (header, path) = (String::from_utf8_lossy(entry[0]), to_path(entry[1]));
            if let [_, "160000", _, commit, _] = header.split(' ').collect::<Vec<_>>()[..]
                && self.is_only_in_submodule(&path, commit).await
            {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }
}
