//! Decides which uncommitted changes Hangar commits for the agent, and stages them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::git::Git;
use super::left_out::{LeftOut, Why};
use super::status::{Change, State, nul_terminated, to_path};
use super::submodules::Verdict;
use super::{Checkout, build_output};
use crate::process::open_regular_file;

/// GitHub refuses a larger file.
const MAX_NEW_FILE_BYTES: u64 = 100 * 1024 * 1024;
/// Up to this much is staged without measuring the disk, which can be slow.
pub const SMALL_BYTES: u64 = 8 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A session's commit.
    Commit,
    /// A checkpoint, which has room for this many bytes of files.
    Checkpoint(u64),
    /// A job's tree. It includes the baseline, which the job subtracts itself, and files with secrets, since the work
    /// is delivered whole or not at all.
    Job,
}

#[derive(Default)]
pub struct Selection {
    pub added: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
    /// The total size of the files in `added`.
    pub bytes: u64,
    pub left_out: Vec<LeftOut>,
    /// The submodules whose checkouts lag behind the commits that the index names.
    pub stale_submodules: Vec<PathBuf>,
}

impl Selection {
    pub fn files_with_secrets(&self) -> impl Iterator<Item = &Path> {
        self.left_out.iter().filter(|file| file.why == Why::Secret).map(|file| &*file.path)
    }

    /// The files that a commit must leave as they were, even if the agent has staged them.
    pub fn held_back(&self) -> impl Iterator<Item = &Path> {
        self.left_out
            .iter()
            .filter(|file| matches!(file.why, Why::Protected | Why::KnownSecret))
            .map(|file| &*file.path)
    }

    /// Applies the selection to the index that `git` uses.
    pub async fn stage(&mut self, git: &Git) -> anyhow::Result<()> {
        let held_back = nul_terminated(self.held_back());
        if !held_back.is_empty() {
            let unstage =
                ["--literal-pathspecs", "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"];
            git.pipe(&unstage, &held_back).await?;
        }
        let unwanted =
            nul_terminated(self.removed.iter().map(|path| &**path).chain(self.files_with_secrets()));
        if !unwanted.is_empty() {
            git.pipe(&["update-index", "--force-remove", "-z", "--stdin"], &unwanted).await?;
        }
        if self.added.is_empty() {
            return Ok(());
        }
        add_to_index(git, &self.added).await?;
        // Git passes over a name that it refuses, such as `git~1`, without failing.
        let untracked = git.pipe(&["ls-files", "-z", "--others", "--exclude-standard"], &[]).await?;
        let untracked: HashSet<_> = untracked.split(|byte| *byte == 0).map(to_path).collect();
        self.left_out.extend(
            self.added.iter().filter(|path| untracked.contains(*path)).map(|path| Why::Unfit.of(path)),
        );
        Ok(())
    }
}

pub async fn add_to_index(git: &Git, paths: impl IntoIterator<Item: AsRef<Path>>) -> anyhow::Result<()> {
    let arguments = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
    git.pipe(&arguments, &nul_terminated(paths)).await.map(drop)
}

impl Checkout {
    pub(super) async fn select(&self, purpose: Purpose) -> anyhow::Result<Selection> {
        // The agent may be running git during a checkpoint, and must not find the index locked.
        let is_background = matches!(purpose, Purpose::Checkpoint(_));
        let mut changes =
            self.git.with(is_background.then_some(("GIT_OPTIONAL_LOCKS", "0"))).status().await?;
        changes.retain(|change| match purpose {
            Purpose::Job => !self.baseline.is_log(change),
            _ => !self.is_in_baseline(change),
        });
        let moved = self.moved_files(&changes).await;
        let mut selection = Selection { left_out: self.files_in_empty_submodules(), ..Selection::default() };
        // A merge brings the base's own changes to protected files, and a job's work is delivered whole or not at all.
        if purpose != Purpose::Job && !self.git_dir_has("MERGE_HEAD") {
            let forbidden = self.take_protected(&mut changes).await?;
            selection.left_out.extend(forbidden.into_iter().map(|path| Why::Protected.of(path)));
        }
        for folder in self.generated_folders(&changes, &moved).await? {
            changes.retain(|change| change.state != State::Untracked || !change.path.starts_with(&folder));
            selection.left_out.push(Why::BuildOutput.of(folder));
        }
        if purpose != Purpose::Job {
            let leaking = self.take_with_known_secrets(&mut changes).await?;
            selection.left_out.extend(leaking.into_iter().map(|path| Why::KnownSecret.of(path)));
        }
        let unchanged = self.with_indexed_bytes(&changes).await;
        let mut files = Vec::new();
        for change in changes.into_iter().filter(|change| !unchanged.contains(&change.path)) {
            match change.state {
                State::Deleted => selection.removed.push(change.path),
                State::NestedRepository if self.was_submodule(&change.path) => {}
                State::NestedRepository => selection.left_out.push(Why::NestedRepository.of(change.path)),
                State::Submodule { has_moved, has_changes } => {
                    let verdict = if has_moved { Some(self.judge_move(&change.path).await) } else { None };
                    let has_changes = has_changes && !self.is_submodule_as_setup_left_it(&change.path).await;
                    if has_changes || verdict == Some(Verdict::Unpublished) {
                        selection.left_out.push(Why::Submodule.of(&change.path));
                    }
                    match verdict {
                        Some(Verdict::Stale) => selection.stale_submodules.push(change.path),
                        Some(Verdict::Chosen) => selection.added.push(change.path),
                        Some(Verdict::Unpublished) | None => {}
                    }
                }
                _ => files.push(change),
            }
        }
        self.select_files(files, &moved, purpose, &mut selection).await;
        Ok(selection)
    }

    /// Adds the files that fit to the selection, the smallest first. A moved file takes no room, since git has its
    /// contents already.
    async fn select_files(
        &self,
        files: Vec<Change>,
        moved: &HashSet<PathBuf>,
        purpose: Purpose,
        selection: &mut Selection,
    ) {
        let size = |change: &Change| {
            if moved.contains(&change.path) { 0 } else { self.size_of(&change.path) }
        };
        let mut files: Vec<_> = files.into_iter().map(|change| (size(&change), change)).collect();
        files.sort_by_key(|(size, _)| *size);
        let room = match purpose {
            _ if files.iter().map(|(size, _)| size).sum::<u64>() <= SMALL_BYTES => SMALL_BYTES,
            // Half of the free space is left for packing the objects, and for the agent.
            Purpose::Commit | Purpose::Job => SMALL_BYTES.max(self.free_bytes().await / 2),
            Purpose::Checkpoint(max_bytes) => max_bytes.min(SMALL_BYTES.max(self.free_bytes().await / 2)),
        };
        let new = files.iter().filter(|(_, change)| matches!(change.state, State::Untracked | State::Added));
        let new = new.filter(|_| purpose != Purpose::Job).map(|(_, change)| &*change.path);
        let with_secrets = self.with_new_secrets(new.collect()).await;
        for (size, Change { path, state, .. }) in files {
            let file = self.folder().join(&path);
            let why = if with_secrets.contains(&path) {
                Why::Secret
            } else if !file.is_symlink() && !file.is_dir() && open_regular_file(&file).is_err() {
                Why::Unfit
            } else if state == State::Untracked && size > MAX_NEW_FILE_BYTES && !self.is_in_lfs(&path).await {
                Why::TooLarge
            } else if selection.bytes + size > room && state != State::Added {
                Why::NoRoom
            } else {
                selection.bytes += size;
                selection.added.push(path);
                continue;
            };
            selection.left_out.push(why.of(path));
        }
    }

    /// The generated folders among the untracked files. One in which the repository tracks files does not count, and
    /// neither does one that mostly holds `moved` files.
    async fn generated_folders(
        &self,
        changes: &[Change],
        moved: &HashSet<PathBuf>,
    ) -> anyhow::Result<Vec<PathBuf>> {
        let untracked = changes.iter().filter(|change| change.state == State::Untracked);
        let untracked = Vec::from_iter(untracked.map(|change| &*change.path));
        let mut folders = build_output::folders(&untracked);
        if folders.is_empty() {
            return Ok(folders);
        }
        let tracked = self.git.pipe(&["ls-files", "-z"], &[]).await?;
        let tracked = Vec::from_iter(tracked.split(|byte| *byte == 0).map(to_path));
        let with_tracked_files =
            HashSet::<&Path>::from_iter(tracked.iter().flat_map(|path| path.ancestors()));
        folders.retain(|folder| !with_tracked_files.contains(&**folder));
        let mut folders = build_output::outermost(&folders);
        folders.retain(|folder| {
            let moved_here = moved.iter().filter(|path| path.starts_with(folder)).count();
            2 * moved_here <= untracked.iter().filter(|path| path.starts_with(folder)).count()
        });
        Ok(folders)
    }
}
