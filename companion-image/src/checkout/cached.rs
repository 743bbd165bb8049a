//! What the setup cache needs from git.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hangar_domain::companion::Assignment;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::git::Git;
use super::status::to_path;
use super::{Checkout, Route};

/// A file or a submodule in a commit.
pub struct TreeEntry {
    pub path: PathBuf,
    pub id: String,
    pub is_submodule: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct GitSetting {
    /// False for a setting of the checkout's own.
    pub is_global: bool,
    pub key: String,
    pub values: Vec<String>,
}

/// Clones with the objects of the repository in `cached`, and takes those over. Every ref still comes from the forge.
pub(super) async fn clone_with(git: &Git, cached: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    let (git_dir, reference) =
        (git.process_env.folder.join(".git"), format!("--reference={}", cached.display()));
    let cloned = async {
        git.run(&[&["clone", &reference], arguments].concat()).await?;
        let is_object = |entry: &walkdir::DirEntry| entry.file_name() != "info";
        for entry in WalkDir::new(cached.join("objects")).into_iter().filter_entry(is_object) {
            let entry = entry?;
            let target = git_dir.join(entry.path().strip_prefix(cached)?);
            if entry.file_type().is_dir() {
                fs::create_dir_all(target)?
            } else {
                fs::rename(entry.path(), target)?
            }
        }
        // Most repositories have no LFS files, and Git LFS fetches any that are missing.
        fs::rename(cached.join("lfs"), git_dir.join("lfs")).ok();
        anyhow::Ok(fs::remove_file(git_dir.join("objects/info/alternates"))?)
    };
    cloned.await.inspect_err(|_| drop(fs::remove_dir_all(&git_dir)))
}

impl Checkout {
    /// How to reach the gateway, and the sandbox's assignment. It is `None` on a person's own machine.
    pub fn route(&self) -> Option<&(Route, Assignment)> {
        self.route.as_ref()
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub async fn tree_at(&self, revision: &str) -> anyhow::Result<Vec<TreeEntry>> {
        let listing = self.git.pipe(&["ls-tree", "-r", "-z", revision], &[]).await?;
        let entry = |line: &[u8]| {
            let mut parts = line.splitn(2, |byte| *byte == b'\t');
            let fields = Vec::from_iter(str::from_utf8(parts.next()?).ok()?.split(' '));
            let [_mode, kind, id] = fields[..] else { return None };
            Some(TreeEntry { path: to_path(parts.next()?), id: id.into(), is_submodule: kind == "commit" })
        };
        Ok(listing.split(|byte| *byte == 0).filter_map(entry).collect())
    }

    /// Returns a tracked file that differs from the commit at which the checkout started.
    pub async fn first_changed_file(&self) -> anyhow::Result<Option<PathBuf>> {
        let start = self.start().unwrap_or("HEAD");
        let changed = self
            .git
            .pipe(&["diff", "--name-only", "-z", "--ignore-submodules=untracked", start, "--"], &[])
            .await?;
        Ok(changed.split(|byte| *byte == 0).find(|name| !name.is_empty()).map(to_path))
    }

    pub async fn git_settings(&self) -> anyhow::Result<Vec<GitSetting>> {
        let mut settings = BTreeMap::<_, Vec<_>>::new();
        for is_global in [true, false] {
            let listing = self.git.pipe(&["config", scope(is_global), "--list", "-z"], &[]).await?;
            for entry in String::from_utf8_lossy(&listing).split_terminator('\0') {
                // A key with no value is true.
                let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
                settings.entry((is_global, key.to_owned())).or_default().push(value.to_owned());
            }
        }
        Ok(settings
            .into_iter()
            .map(|((is_global, key), values)| GitSetting { is_global, key, values })
            .collect())
    }

    pub async fn set_git_settings(&self, settings: &[GitSetting]) -> anyhow::Result<()> {
        for GitSetting { is_global, key, values } in settings {
            for (index, value) in values.iter().enumerate() {
                let action = if index == 0 { "--replace-all" } else { "--add" };
                self.git.run(&["config", scope(*is_global), action, "--", key, value]).await?;
            }
        }
        Ok(())
    }
}

fn scope(is_global: bool) -> &'static str {
    if is_global { "--global" } else { "--local" }
}
