//! Finds the changes to protected files that would make the gateway refuse a push, before the push is made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hangar_domain::protected_paths::ProtectedPaths;

use super::Checkout;
use super::status::{Change, to_path};

impl Checkout {
    /// Returns `None` if no path is protected from this checkout's pushes.
    fn protected_paths(&self) -> Option<ProtectedPaths> {
        let (_, assignment) =
            self.route.as_ref().filter(|(_, assignment)| !assignment.protected_paths.is_empty())?;
        Some(ProtectedPaths::new(&assignment.protected_paths))
    }

    /// Removes the protected files from `changes`. Returns them, and those whose change the agent has staged.
    pub(super) async fn take_protected(
        &self,
        changes: &mut Vec<Change>,
    ) -> anyhow::Result<BTreeSet<PathBuf>> {
        let Some(protected) = self.protected_paths() else { return Ok(BTreeSet::new()) };
        let is_protected = |path: &Path| protected.covers(&path.to_string_lossy());
        let staged = self.staged_paths().await?.into_iter();
        let unstaged = changes.extract_if(.., |change| is_protected(&change.path)).map(|change| change.path);
        Ok(staged.filter(|path| is_protected(path)).chain(unstaged).collect())
    }

    pub(super) async fn staged_paths(&self) -> anyhow::Result<Vec<PathBuf>> {
        let listing = self.git.pipe(&["diff", "--cached", "--name-only", "--no-renames", "-z"], &[]).await?;
        Ok(listing.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(to_path).collect())
    }

    /// Lists the protected files in which `tree` differs both from the commit at which the checkout started, and from
    /// the base as far as the agent has merged it.
    pub async fn protected_files_changed_by(&self, tree: &str) -> anyhow::Result<Vec<String>> {
        let Some(protected) = self.protected_paths() else { return Ok(Vec::new()) };
        let changed_since = async |commit: &str| {
            let paths = self.changed_paths(&[commit, tree]).await?;
            anyhow::Ok(Vec::from_iter(
                paths
                    .iter()
                    .map(|path| path.to_string_lossy().into_owned())
                    .filter(|path| protected.covers(path)),
            ))
        };
        let mut changed = changed_since(&self.start_or_empty_tree().await?).await?;
        if let Some(head) = self.newest_ancestor().await.filter(|_| !changed.is_empty()) {
            let since_base = changed_since(&self.fork_point(&self.base_tip().await, &head).await?).await?;
            changed.retain(|path| since_base.contains(path));
        }
        Ok(changed)
    }
}
