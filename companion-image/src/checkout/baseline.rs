//! Remembers the uncommitted changes that the agent did not make, such as a lock file that `setup` wrote. They stay out
//! of Hangar's commits for as long as the agent leaves them as they are.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Checkout;
use super::status::{Change, State, nul_terminated};
use crate::process::open_regular_file;

/// The file in the git directory that carries the baseline over a restart of a companion on a person's own machine.
const FILE: &str = "hangar-baseline";
/// Files beyond these limits are recognized only by their size and time.
const MAX_HASHED_FILES: usize = 500;
const MAX_HASHED_BYTES: u64 = 8 * 1024 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Baseline(BTreeMap<String, Entry>);

#[derive(Serialize, Deserialize)]
struct Entry {
    indexed: String,
    /// `None` if the file was deleted.
    stat: Option<Stat>,
    hash: Option<u64>,
    /// True for an untracked file that a process from `setup` keeps open, and so goes on changing.
    #[serde(default)]
    is_log: bool,
}

#[derive(PartialEq, Hash, Serialize, Deserialize)]
struct Stat {
    mode: u32,
    size: u64,
    modified: (i64, i64),
}

fn stat(path: &Path) -> Option<Stat> {
    let found = path.symlink_metadata().ok()?;
    Some(Stat { mode: found.mode(), size: found.size(), modified: (found.mtime(), found.mtime_nsec()) })
}

fn hash(path: &Path) -> Option<u64> {
    let (mut file, mut hasher) = (open_regular_file(path).ok()?, DefaultHasher::new());
    let mut piece = Vec::new();
    for _ in 0..MAX_HASHED_BYTES >> 16 {
        piece.clear();
        if (&mut file).take(1 << 16).read_to_end(&mut piece).ok()? == 0 {
            return Some(hasher.finish());
        }
        hasher.write(&piece);
    }
    None
}

/// The files that any of this user's processes has open.
fn open_files() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    descriptors.filter_map(|descriptor| std::fs::read_link(descriptor.path()).ok()).collect()
}

impl Baseline {
    pub fn lists(&self, path: &Path) -> bool {
        self.0.contains_key(&*path.to_string_lossy())
    }

    pub fn is_log(&self, change: &Change) -> bool {
        change.state == State::Untracked
            && self.0.get(&*change.path.to_string_lossy()).is_some_and(|entry| entry.is_log)
    }

    pub fn load(git_dir: &Path) -> Self {
        let file = open_regular_file(&git_dir.join(FILE)).ok().map(std::io::BufReader::new);
        file.and_then(|file| serde_json::from_reader(file).ok()).unwrap_or_default()
    }
}

impl Checkout {
    /// True if the change is in the baseline, and the file still has the same contents.
    pub(super) fn is_in_baseline(&self, change: &Change) -> bool {
        let Some(entry) = self.baseline.0.get(&*change.path.to_string_lossy()) else { return false };
        let path = self.folder().join(&change.path);
        let now = stat(&path);
        let has_same_mode = now.as_ref().map(|now| now.mode) == entry.stat.as_ref().map(|then| then.mode);
        let is_untouched =
            change.state == State::NestedRepository || now == entry.stat || self.baseline.is_log(change);
        entry.indexed == change.indexed
            && (is_untouched || (has_same_mode && entry.hash.is_some() && entry.hash == hash(&path)))
    }

    pub(super) async fn is_submodule_as_setup_left_it(&self, path: &Path) -> bool {
        match self.submodule_baselines.get(path) {
            Some(then) => self.hash_of_submodules_changes(path).await == Some(*then),
            None => false,
        }
    }

    async fn hash_of_submodules_changes(&self, path: &Path) -> Option<u64> {
        let (git, mut hasher) =
            (self.in_submodule(path)?.with([("GIT_OPTIONAL_LOCKS", "0")]), DefaultHasher::new());
        for change in git.status().await.ok()? {
            (stat(&git.process_env.folder.join(&change.path)), change.path).hash(&mut hasher);
        }
        Some(hasher.finish())
    }

    /// Lists the uncommitted changes that are not in the baseline.
    pub async fn uncommitted_paths(&self) -> anyhow::Result<HashSet<PathBuf>> {
        let changes = self.git.status().await?.into_iter();
        Ok(changes.filter(|change| !self.is_in_baseline(change)).map(|change| change.path).collect())
    }

    /// Takes all uncommitted changes as the baseline, except those to the paths in `agents`.
    pub async fn set_baseline(&mut self, agents: &HashSet<PathBuf>) -> anyhow::Result<()> {
        // Whatever `setup` staged would otherwise be part of the next commit.
        if agents.is_empty() && !self.git.succeeds(&["diff", "--cached", "--quiet"]).await {
            self.git.run(&["reset", "--quiet"]).await?;
        }
        let mut changes = self.git.status().await?;
        changes.retain(|change| !agents.contains(&change.path));
        for submodule in changes.extract_if(.., |change| matches!(change.state, State::Submodule { .. })) {
            if let Some(changes) = self.hash_of_submodules_changes(&submodule.path).await {
                self.submodule_baselines.insert(submodule.path, changes);
            }
        }
        let open = if changes.is_empty() { HashSet::new() } else { open_files() };
        // The files that a tool is likely to write again, such as lock files, are near the top.
        changes.sort_by_key(|change| change.path.components().count());
        let entries = changes.into_iter().enumerate().map(|(index, Change { path, indexed, state })| {
            let file = self.folder().join(&path);
            let hash = if index < MAX_HASHED_FILES { hash(&file) } else { None };
            let is_log = state == State::Untracked && open.contains(&file);
            (path.to_string_lossy().into_owned(), Entry { indexed, stat: stat(&file), hash, is_log })
        });
        self.baseline = Baseline(entries.collect());
        if self.is_linked_worktree() {
            std::fs::write(self.git_dir.join(FILE), serde_json::to_vec(&self.baseline)?)?;
        }
        Ok(())
    }

    /// Undoes the baseline's changes to the files that `commit` changes too, since git would refuse to merge it.
    pub(super) async fn clear_way_for(&self, commit: &str) -> anyhow::Result<()> {
        if self.baseline.0.is_empty() || self.head().await.is_none() {
            return Ok(());
        }
        let incoming = HashSet::<PathBuf>::from_iter(self.changed_paths(&["HEAD", commit]).await?);
        for change in self.git.status().await? {
            if !incoming.contains(&change.path) || !self.is_in_baseline(&change) {
                continue;
            } else if change.state == State::Untracked {
                std::fs::remove_file(self.folder().join(&change.path))?;
            } else {
                self.git
                    .pipe(
                        &["checkout-index", "--force", "-u", "-z", "--stdin"],
                        &nul_terminated([change.path]),
                    )
                    .await?;
            }
        }
        Ok(())
    }
}
