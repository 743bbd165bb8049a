//! Captures a job's work as git trees. Only the state of the files counts, whatever the agent did with commits and
//! branches.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::git::Git;
use super::left_out::{LeftOut, Why};
use super::selection::Purpose;
use super::status::{nul_terminated, to_path};
use super::{Checkout, tracking_ref};
use crate::process::open_regular_file;

impl Checkout {
    /// Writes a tree of the working files as they are, without the ignored ones, and returns its id.
    pub async fn write_tree(&self) -> anyhow::Result<String> {
        self.staged().await?.0.run(&["write-tree"]).await
    }

    /// Lists the agent's changes that a job's tree does not hold.
    pub async fn left_out_of_tree(&self, tree: Option<&str>) -> anyhow::Result<Vec<LeftOut>> {
        let mut selection = self.select(Purpose::Commit).await?;
        let (git, _index) = self.with_copy_of_index()?;
        selection.stage(&git).await?;
        selection.left_out.retain(|file| file.why != Why::Secret);
        if let Some(tree) = tree {
            let delivered = self.changed_paths(&[&self.start_or_empty_tree().await?, tree]).await?;
            let (delivered, added) =
                (HashSet::<PathBuf>::from_iter(delivered), self.added_baseline_paths().await?);
            let undelivered = added.into_iter().filter(|path| !delivered.contains(path));
            selection.left_out.extend(undelivered.map(|path| Why::Setup.of(path)));
        }
        Ok([selection.left_out, self.changes_elsewhere().await?].concat())
    }

    /// Returns the tip of a local branch whose unpushed commits are not part of the files as they are now.
    pub async fn commits_elsewhere(&self) -> anyhow::Result<Option<String>> {
        let head = self.head().await.unwrap_or_default();
        for tip in self.local_tips().await? {
            if !self.git.is_ancestor(&tip, &head).await && self.is_unpushed(&tip).await? {
                return Ok(Some(tip));
            }
        }
        Ok(None)
    }

    /// True if a merge or a rebase has left conflict markers in a file.
    pub async fn has_conflict_markers(&self) -> bool {
        let unmerged =
            self.git.run(&["diff", "--name-only", "-z", "--diff-filter=U"]).await.unwrap_or_default();
        let paths: Vec<_> = unmerged.split_terminator('\0').take(1000).collect();
        let search = [&["--literal-pathspecs", "grep", "--quiet", "^<<<<<<< ", "--"], &paths[..]].concat();
        !paths.is_empty() && self.git.succeeds(&search).await
    }

    /// Resets the working files to `tree`.
    pub async fn restore_tree(&self, tree: &str) -> anyhow::Result<()> {
        let (git, _index) = self.staged().await?;
        let changed = self.changed_paths(&[tree, &git.run(&["write-tree"]).await?]).await?;
        restore_paths(&git, tree, &["--staged"], changed).await
    }

    /// Lists the paths that `git diff-tree` finds for these arguments.
    pub(super) async fn changed_paths(&self, arguments: &[&str]) -> anyhow::Result<Vec<PathBuf>> {
        let listing =
            self.git.pipe(&[&["diff-tree", "-r", "-z", "--name-only"], arguments].concat(), &[]).await?;
        Ok(listing.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(to_path).collect())
    }

    /// Applies the changes between the trees `before` and `after` to the branch's starting tree, and returns the new
    /// tree. This leaves out the files that `setup` wrote, unless adding them to git is all that the agent did, as when
    /// it is asked to update a lock file. Returns `None` if nothing changes.
    pub async fn tree_with_changes(&self, before: &str, after: &str) -> anyhow::Result<Option<String>> {
        if let Some(tree) = self.apply_to_start(before, after, |_| true).await? {
            return Ok(Some(tree));
        }
        let (start, added) = (self.start_or_empty_tree().await?, self.added_baseline_paths().await?);
        self.apply_to_start(&start, after, |path| added.iter().any(|added| added == path)).await
    }

    async fn apply_to_start(
        &self,
        before: &str,
        after: &str,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> anyhow::Result<Option<String>> {
        let (git, _index) = self.with_new_index()?;
        git.run(&["read-tree", self.start().unwrap_or("--empty")]).await?;
        let unchanged = git.run(&["write-tree", "--missing-ok"]).await?;
        let changes = git.pipe(&["diff-tree", "-r", "-z", "--no-renames", before, after], &[]).await?;
        git.pipe(&["update-index", "-z", "--index-info"], &index_entries(&changes, is_wanted)).await?;
        Ok(Some(git.run(&["write-tree", "--missing-ok"]).await?).filter(|tree| *tree != unchanged))
    }

    /// Lists the files that `setup` wrote, and that the agent has staged or committed.
    async fn added_baseline_paths(&self) -> anyhow::Result<Vec<PathBuf>> {
        let start = self.start_or_empty_tree().await?;
        let listing =
            self.git.pipe(&["diff-index", "--cached", "-z", "--name-only", &start, "--"], &[]).await?;
        Ok(listing.split(|byte| *byte == 0).map(to_path).filter(|path| self.baseline.lists(path)).collect())
    }

    /// The commit that the files build on. If the agent has resolved a merge and not committed it, that is the commit
    /// that it merged.
    pub async fn newest_ancestor(&self) -> Option<String> {
        match self.git_dir_has("MERGE_HEAD") {
            true => self.git.run(&["rev-parse", "--verify", "MERGE_HEAD"]).await.ok(),
            false => self.head().await,
        }
    }

    /// Fetches the base branch before a push. Git omits the history that the forge already has only if it has the
    /// forge's tips locally.
    pub async fn fetch_base(&self) {
        self.renew_login().await;
        let refspec = format!("+{}:{}", self.base.full_ref(), tracking_ref(&self.base));
        self.git
            .run(&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", &refspec])
            .await
            .ok();
    }

    /// Points the branch at `commit`. Returns the starting commit, or the empty tree, to diff it against.
    pub async fn move_branch_to(&self, commit: &str) -> anyhow::Result<String> {
        self.git.run(&["update-ref", &self.branch.full_ref(), commit]).await?;
        self.start_or_empty_tree().await
    }

    /// Creates a commit that no branch points at. Its date is the turn's start, so the same tree gives the same commit.
    pub(super) async fn commit_tree(
        &self,
        git: &Git,
        tree: &str,
        parent: Option<&str>,
        message: &str,
    ) -> anyhow::Result<String> {
        let date = format!("@{} +0000", self.turn.started);
        let mut arguments = vec!["commit-tree", "-m", message, tree];
        arguments.extend(parent.iter().flat_map(|parent| ["-p", parent]));
        git.with([("GIT_AUTHOR_DATE", &*date), ("GIT_COMMITTER_DATE", &*date)]).run(&arguments).await
    }

    fn with_new_index(&self) -> anyhow::Result<(Git, TempDir)> {
        let (mut git, folder) = (self.git.clone(), TempDir::new()?);
        git.process_env.env.insert("GIT_INDEX_FILE".into(), folder.path().join("index").into());
        Ok((git, folder))
    }

    /// Stages a job's files in a temporary copy of the index.
    async fn staged(&self) -> anyhow::Result<(Git, TempDir)> {
        let (git, folder) = self.with_copy_of_index()?;
        self.select(Purpose::Job).await?.stage(&git).await?;
        Ok((git, folder))
    }

    /// The copy knows which files a sparse checkout omits, and which are unchanged and need not be read.
    pub(super) fn with_copy_of_index(&self) -> anyhow::Result<(Git, TempDir)> {
        let (git, folder) = self.with_new_index()?;
        if let Ok(mut index) = open_regular_file(&self.git_dir.join("index")) {
            let mut copy = std::fs::File::create_new(folder.path().join("index"))?;
            std::io::copy(&mut index, &mut copy)?;
            copy.set_modified(index.metadata()?.modified()?)?;
        }
        Ok((git, folder))
    }
}

/// Makes the working files at `paths` as they are in `source`, also outside a sparse checkout's folders.
pub(super) async fn restore_paths(
    git: &Git,
    source: &str,
    options: &[&str],
    paths: Vec<PathBuf>,
) -> anyhow::Result<()> {
    // If a file takes a folder's place or the reverse, git accepts only the shorter path.
    let listed: HashSet<_> = paths.iter().map(|path| &**path).collect();
    let outermost = nul_terminated(
        paths.iter().filter(|path| !path.ancestors().skip(1).any(|above| listed.contains(above))),
    );
    if !outermost.is_empty() {
        let source = format!("--source={source}");
        let restore = [
            "restore",
            &source,
            "--worktree",
            "--ignore-skip-worktree-bits",
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
        ];
        git.with([("GIT_LITERAL_PATHSPECS", "1")]).pipe(&[&restore, options].concat(), &outermost).await?;
    }
    Ok(())
}

/// Converts the output of `diff-tree -z` (`:OLD-MODE MODE OLD-ID ID STATUS`, then the path) to the input of
/// `update-index --index-info` (`MODE ID`, a tab and the path).
fn index_entries(changes: &[u8], is_wanted: impl Fn(&Path) -> bool) -> Vec<u8> {
    let fields: Vec<_> = changes.split(|byte| *byte == 0).collect();
    let entry = |pair: &[&[u8]]| {
        let words: Vec<_> = pair[0].split(|byte| *byte == b' ').collect();
        Some([*words.get(1)?, b" ", words.get(3)?, b"\t", pair[1], b"\0"].concat())
    };
    fields.chunks_exact(2).filter(|pair| is_wanted(&to_path(pair[1]))).filter_map(entry).flatten().collect()
}
