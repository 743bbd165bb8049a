//! Finds the changed files whose contents git already has: those that were only moved, and those that git wrongly
//! calls modified.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Checkout;
use super::status::{Change, State};

impl Checkout {
    /// Finds the files that git calls modified although they have exactly the bytes that are in the index. That happens
    /// if a file was committed before `.gitattributes` asked for other line endings, or for Git LFS.
    pub(super) async fn with_indexed_bytes(&self, changes: &[Change]) -> HashSet<PathBuf> {
        let modified = changes.iter().filter(|change| change.state == State::Modified);
        self.with_id(modified, |change, id| change.indexed == id).await
    }

    /// Finds the untracked files that have the bytes of a deleted one.
    pub(super) async fn moved_files(&self, changes: &[Change]) -> HashSet<PathBuf> {
        let with_state = |state| changes.iter().filter(move |change| change.state == state);
        let deleted = HashSet::<&str>::from_iter(with_state(State::Deleted).map(|change| &*change.indexed));
        if deleted.is_empty() || with_state(State::Untracked).next().is_none() {
            return HashSet::new();
        }
        // Comparing sizes first saves reading all of a large new folder.
        let ids = Vec::from_iter(deleted.iter().copied()).join("\n");
        let sizes = self.git.pipe(&["cat-file", "--batch-check=%(objectsize)"], ids.as_bytes()).await;
        let sizes = String::from_utf8_lossy(&sizes.unwrap_or_default()).into_owned();
        let sizes = HashSet::<u64>::from_iter(sizes.lines().filter_map(|size| size.parse().ok()));
        let candidates =
            with_state(State::Untracked).filter(|change| sizes.contains(&self.size_of(&change.path)));
        self.with_id(candidates, |_, id| deleted.contains(id)).await
    }

    pub(super) fn size_of(&self, path: &Path) -> u64 {
        self.folder().join(path).symlink_metadata().map_or(0, |found| found.len())
    }

    /// Hashes the files as they are on disk, and returns those whose object id `is_wanted`.
    async fn with_id<'a>(
        &self,
        changes: impl Iterator<Item = &'a Change>,
        is_wanted: impl Fn(&Change, &str) -> bool,
    ) -> HashSet<PathBuf> {
        let can_be_hashed = |change: &&Change| {
            let name = change.path.as_os_str().as_bytes();
            !name.contains(&b'\n')
                && !name.starts_with(b"\"")
                && !self.folder().join(&change.path).is_symlink()
        };
        let candidates: Vec<_> = changes.filter(can_be_hashed).collect();
        if candidates.is_empty() {
            return HashSet::new();
        }
        let names: Vec<_> = candidates.iter().map(|change| change.path.as_os_str().as_bytes()).collect();
        let ids = self.git.pipe(&["hash-object", "--no-filters", "--stdin-paths"], &names.join(&b'\n')).await;
        let ids = String::from_utf8_lossy(&ids.unwrap_or_default()).into_owned();
        let pairs = candidates.into_iter().zip(ids.lines());
        pairs.filter(|(change, id)| is_wanted(change, id)).map(|(change, _)| change.path.clone()).collect()
    }
}
