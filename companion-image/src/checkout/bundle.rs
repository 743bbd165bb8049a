//! Packs a checkout's unpushed work as a git bundle, and restores it in the next sandbox.
//!
//! A bundle is also made while the agent works. So that writes no ref, no object and no index in the agent's
//! repository.

use std::collections::{BTreeMap, HashSet};

use anyhow::Context;
use hangar_domain::companion::MAX_CHECKPOINT_BYTES;
use tempfile::TempDir;

use super::git::Git;
use super::left_out::Why;
use super::selection::{Purpose, add_to_index};
use super::trees::restore_paths;
use super::{Checkout, SAVED_REFS, committer};
use crate::checkpoint::{Position, Work};

/// The bundle's refs are under this prefix. Apart from the three names below, each is named after its commit.
const UNSAVED: &str = "refs/hangar/unsaved/";
/// The tip of the session's branch.
const BRANCH: &str = "branch";
/// A commit whose difference from its parent is the uncommitted files.
const FILES: &str = "files";
/// The start of a stash's name, which ends in its number.
const STASH: &str = "stash-";
const INCOMING: &str = "hangar.bundle";

/// Commits by their names in a bundle.
type Refs = BTreeMap<String, String>;

pub struct Snapshot {
    /// `None` if the forge has all of the work.
    pub work: Option<Work>,
    /// Says what unpushed work is not in the bundle.
    pub warning: Option<String>,
}

impl Checkout {
    /// Bundles the commits that are not on the session's branch on the forge, the uncommitted files and the stashes.
    pub async fn snapshot(&self, max_bytes: usize) -> anyhow::Result<Snapshot> {
        let (git, _folder) = self.with_scratch_objects()?;
        let (mut refs, mut tip) = (Refs::new(), self.local_tip().await);
        let mut warning = self.add_files(&git, max_bytes, &mut refs, &mut tip).await?;
        if let Some(tip) = &tip
            && self.is_off_branches(tip).await?
        {
            refs.insert(BRANCH.into(), tip.clone());
        }
        let local_tips = self.local_tips().await?;
        for other in local_tips.iter().filter(|other| Some(*other) != tip.as_ref()) {
            if self.is_off_branches(other).await? {
                refs.insert(other.clone(), other.clone());
            }
        }
        let stashes = self.stashes().await.into_iter().rev().enumerate();
        refs.extend(stashes.map(|(number, stash)| (format!("{STASH}{number:04}"), stash)));
        if !self.lfs_files_to_upload(&local_tips).await?.is_empty() {
            warning = Some("files in Git LFS are not in the checkpoint".into());
        }
        if refs.is_empty() {
            return Ok(Snapshot { work: None, warning });
        }
        // Anyone may delete a side branch, so the bundle relies on one only if it would not fit otherwise.
        let mut bundle = self.bundle(&git, &refs, false, max_bytes).await?;
        if bundle.is_none() && !git.run(&["for-each-ref", "--count=1", SAVED_REFS]).await?.is_empty() {
            bundle = self.bundle(&git, &refs, true, max_bytes).await?;
        }
        if bundle.is_none() && refs.remove(FILES).is_some() {
            warning = Some(format!("the uncommitted files are not in the checkpoint, since {}", too_large()));
            bundle = self.bundle(&git, &refs, true, max_bytes).await?;
        }
        let position = Position { tip, synced: self.synced().await };
        Ok(Snapshot { work: Some(Work { bundle: bundle.with_context(too_large)?, position }), warning })
    }

    /// Bundles one commit as the tip of the session's branch.
    pub async fn bundle_commit(&self, commit: &str, max_bytes: usize) -> anyhow::Result<Work> {
        let bundle =
            self.bundle(&self.git, &Refs::from([(BRANCH.into(), commit.into())]), true, max_bytes).await?;
        Ok(Work { bundle: bundle.with_context(too_large)?, position: Position::default() })
    }

    /// Adds commits of the uncommitted files to `refs`. If the agent has continued the session's branch under another
    /// name, moves `tip` there. Returns a warning if some file does not fit.
    async fn add_files(
        &self,
        git: &Git,
        max_bytes: usize,
        refs: &mut Refs,
        tip: &mut Option<String>,
    ) -> anyhow::Result<Option<String>> {
        let mut selection = self.select(Purpose::Checkpoint(max_bytes as u64 * 3 / 4)).await?;
        selection.stage(git).await?;
        let commit_on = async |parent: Option<String>| {
            let tree = git.run(&["write-tree"]).await?;
            let old = match &parent {
                Some(parent) => git.run(&["rev-parse", &format!("{parent}^{{tree}}")]).await?,
                None => self.empty_tree().await?,
            };
            if tree == old {
                return anyhow::Ok(None);
            }
            self.commit_tree(git, &tree, parent.as_deref(), "Save uncommitted files").await.map(Some)
        };
        let mut parent = self.head().await;
        if let Some(head) = parent.clone() {
            if !self.is_mid_merge().await? && self.continues_branch(&head).await? {
                *tip = Some(head);
            } else {
                // These files belong to another commit, and may have conflict markers. They come back as a local
                // branch, so that the next save does not commit them to the session's.
                let snapshot = commit_on(parent).await?;
                if snapshot.is_some() || (self.is_agents(&head).await? && self.is_off_branches(&head).await?)
                {
                    refs.extend(
                        [snapshot.clone().unwrap_or(head.clone())].map(|commit| (commit.clone(), commit)),
                    );
                }
                parent = snapshot.or(Some(head));
            }
        }
        add_to_index(git, selection.files_with_secrets().chain(selection.held_back())).await?;
        refs.extend(commit_on(parent).await?.map(|files| (FILES.into(), files)));
        let unfit = selection.left_out.iter().find(|file| file.why == Why::NoRoom);
        Ok(unfit
            .map(|file| format!("{} is not in the checkpoint, since {}", file.path.display(), too_large())))
    }

    /// Returns `None` if the bundle would be too large. `git bundle` is of no use here, since it needs real refs.
    async fn bundle(
        &self,
        git: &Git,
        refs: &Refs,
        trusts_side_branches: bool,
        max_bytes: usize,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let on_forge =
            git.lines(&["for-each-ref", "--format=^%(objectname) %(refname)", "refs/remotes/origin"]).await?;
        let on_forge = on_forge.iter().filter_map(|line| line.split_once(' '));
        let excluded = on_forge
            .filter(|(_, name)| trusts_side_branches || !name.starts_with(SAVED_REFS))
            .map(|(id, _)| id);
        let range: String =
            refs.values().map(String::as_str).chain(excluded).flat_map(|line| [line, "\n"]).collect();
        if largest_object_bytes(git, &range).await? > max_bytes {
            return Ok(None);
        }
        let commits =
            String::from_utf8(git.pipe(&["rev-list", "--boundary", "--stdin"], range.as_bytes()).await?)?;
        let is_sha256 = refs.values().any(|commit| commit.len() == 64);
        let mut header = String::from(if is_sha256 {
            "# v3 git bundle\n@object-format=sha256\n"
        } else {
            "# v2 git bundle\n"
        });
        header
            .extend(commits.lines().filter(|line| line.starts_with('-')).flat_map(|needed| [needed, " \n"]));
        header.extend(refs.iter().map(|(name, commit)| format!("{commit} {UNSAVED}{name}\n")));
        header.push('\n');
        let pack = ["pack-objects", "--quiet", "--revs", "--stdout", "--threads=1", "--delta-base-offset"];
        let pack = git.pipe_at_most(&pack, range.as_bytes(), max_bytes.saturating_sub(header.len())).await?;
        Ok(pack.map(|pack| [header.into_bytes(), pack].concat()))
    }

    /// Returns a git that works on a copy of the index, and writes new objects to a temporary folder.
    fn with_scratch_objects(&self) -> anyhow::Result<(Git, TempDir)> {
        let (git, folder) = self.with_copy_of_index()?;
        // A bundle cannot carry LFS files, so their contents are stored in place of pointers.
        let no_lfs = "'filter.lfs.process=' 'filter.lfs.clean=' 'filter.lfs.required=false'";
        let mut git = git.with([("GIT_CONFIG_PARAMETERS", no_lfs)]);
        git.process_env.env.insert("GIT_OBJECT_DIRECTORY".into(), folder.path().into());
        git.process_env
            .env
            .insert("GIT_ALTERNATE_OBJECT_DIRECTORIES".into(), self.common_dir.join("objects").into());
        Ok((git, folder))
    }

    pub fn has_unapplied_bundle(&self) -> bool {
        self.git_dir_has(INCOMING)
    }

    /// Restores the work in a bundle, except what has reached the forge since, and describes each part that it
    /// restored. On failure, the bundle stays in the git directory.
    pub async fn restore(&self, Work { bundle, position }: &Work) -> anyhow::Result<Vec<String>> {
        let path = self.git_dir.join(INCOMING);
        std::fs::write(&path, bundle)?;
        let listed =
            self.git.lines(&["bundle", "unbundle", path.to_str().context("a path is not text")?]).await?;
        let named = listed.iter().filter_map(|line| line.split_once(&format!(" {UNSAVED}")));
        let mut refs: BTreeMap<_, _> = named.map(|(commit, name)| (name, commit)).collect();
        let (files, mut restored) = (refs.remove(FILES), Vec::new());
        let mut superseded = HashSet::new();
        if let Some(tip) = refs.remove(BRANCH).or(position.tip.as_deref()) {
            let has_commits = self.is_off_branches(tip).await?;
            if !has_commits && let Some(later) = self.later_push_by_a_sandbox(tip).await {
                superseded.extend(self.changed_paths(&[tip, &later]).await?);
            } else if has_commits || files.is_some() {
                // Uncommitted files must go onto the commit that they were edited from, or they would undo later
                // changes.
                self.restore_branch(tip, position.synced.as_deref()).await?;
            }
            restored.extend(has_commits.then(|| "the commits that are not on the forge's branch yet".into()));
        }
        if let Some(files) = files {
            let changed = self.changed_paths(&["--root", "--no-commit-id", files]).await?;
            let (old, current): (Vec<_>, Vec<_>) =
                changed.into_iter().partition(|path| superseded.contains(path));
            restored.extend((!current.is_empty()).then(|| "the uncommitted files".into()));
            restore_paths(&self.git, files, &[], current).await?;
            refs.extend((!old.is_empty()).then_some((files, files)));
        }
        for (name, commit) in refs {
            if name.starts_with(STASH) {
                self.git.run(&["stash", "store", "--message", "Restored by Hangar", commit]).await?;
                restored.push("a stash".into());
            } else if self.is_off_branches(commit).await? {
                self.git
                    .run(&[
                        "update-ref",
                        "-m",
                        "commit: restored",
                        &format!("refs/heads/unsaved-{commit:.8}"),
                        commit,
                    ])
                    .await?;
                restored.push(format!("other work, as the local branch unsaved-{commit:.8}"));
            }
        }
        std::fs::remove_file(path)?;
        Ok(restored)
    }

    async fn restore_branch(&self, tip: &str, synced: Option<&str>) -> anyhow::Result<()> {
        // An LFS file that was never uploaded must not stop the checkout halfway.
        self.git
            .with([("GIT_LFS_SKIP_DOWNLOAD_ERRORS", "1")])
            .run(&["checkout", "--quiet", "-B", self.branch.as_str(), tip])
            .await?;
        if synced.is_none() || self.set_synced(synced).await.is_err() {
            let theirs = self.forge_tip().await.unwrap_or_default();
            self.set_synced(self.git.run(&["merge-base", tip, &theirs]).await.ok().as_deref()).await?;
        }
        self.update_submodules().await;
        Ok(())
    }

    /// Returns the forge's tip if a sandbox has pushed on top of `tip`. The agent can push after the last checkpoint,
    /// and its commits then supersede the drafts in that checkpoint.
    async fn later_push_by_a_sandbox(&self, tip: &str) -> Option<String> {
        let theirs = self.forge_tip().await?;
        let committers = self
            .git
            .lines(&["log", "--ancestry-path", "--format=%ce", &format!("{tip}..{theirs}")])
            .await
            .ok()?;
        committers.iter().any(|email| committer::is_hangars(email)).then_some(theirs)
    }
}

/// The compressed size of the largest object in a range of commits. This is far quicker to find than a pack's size.
async fn largest_object_bytes(git: &Git, range: &str) -> anyhow::Result<usize> {
    let list = ["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"];
    let objects = git.pipe(&list, range.as_bytes()).await?;
    let sizes = git.pipe(&["cat-file", "--batch-check=%(objectsize:disk)"], &objects).await?;
    Ok(String::from_utf8(sizes)?.lines().filter_map(|size| size.parse().ok()).max().unwrap_or_default())
}

fn too_large() -> String {
    format!("it is past a checkpoint's limit of {} MiB", MAX_CHECKPOINT_BYTES >> 20)
}
