//! Captures a job's work as git trees. Only the state of the files counts, whatever the agent did with commits and
//! branches.

use std::io::{Seek, Write};
use std::process::Stdio;

use tempfile::TempDir;

use super::git::Git;
use super::save::stage_all;
use super::{Checkout, tracking_ref};
use crate::process::open_regular_file;

impl Checkout {
    /// Writes a tree of the working files as they are, without the ignored ones, and returns its id.
    pub async fn write_tree(&self) -> anyhow::Result<String> {
        self.staged().await?.0.run(&["write-tree"]).await
    }

    /// Returns a message that lists the changes that a tree cannot hold, such as nested repositories, if there are any.
    pub async fn describe_omitted(&self) -> Option<String> {
        let status = self
            .staged()
            .await
            .ok()?
            .0
            .pipe(&["status", "--porcelain", "--untracked-files=normal"], Stdio::null())
            .await
            .ok()?;
        let status = String::from_utf8_lossy(&status);
        let paths = status
            .lines()
            .filter(|line| line.get(1..2) != Some(" "))
            .filter_map(|line| line.get(3..))
            .collect::<Vec<_>>()
            .join(" ");
        (!paths.is_empty())
            .then(|| format!("NOT included, being in another repository or unfit for git: {paths:.500}"))
    }

    /// Resets the working files to `tree`.
    pub async fn restore_tree(&self, tree: &str) -> anyhow::Result<()> {
        let (git, _index) = self.staged().await?;
        if git.run(&["write-tree"]).await? != tree {
            git.run(&["read-tree", "--reset", "-u", tree]).await?;
        }
        Ok(())
    }

    /// Applies the changes between the trees `before` and `after` to the branch's starting tree, and returns the new
    /// tree. This leaves out the files that `setup` wrote. Returns `None` if nothing changes.
    pub async fn tree_with_changes(&self, before: &str, after: &str) -> anyhow::Result<Option<String>> {
        let (git, _index) = self.with_new_index()?;
        git.run(&["read-tree", self.start().unwrap_or("--empty")]).await?;
        let unchanged = git.run(&["write-tree", "--missing-ok"]).await?;
        let changes =
            git.pipe(&["diff-tree", "-r", "-z", "--no-renames", before, after], Stdio::null()).await?;
        let mut entries = tempfile::tempfile()?;
        entries.write_all(&index_entries(&changes))?;
        entries.rewind()?;
        git.pipe(&["update-index", "-z", "--index-info"], entries.into()).await?;
        Ok(Some(git.run(&["write-tree", "--missing-ok"]).await?).filter(|tree| *tree != unchanged))
    }

    /// Fetches the base branch before a push. Git omits the history that the forge already has only if it has the
    /// forge's tips locally.
    pub async fn fetch_base(&self) {
        self.renew_login().await;
        let refspec = format!("+{}:{}", self.base.full_ref(), tracking_ref(&self.base));
        self.git.run(&["fetch", "--quiet", "--no-tags", "origin", &refspec]).await.ok();
    }

    pub async fn head(&self) -> Option<String> {
        self.git.resolve_ref("HEAD").await
    }

    /// Points the branch at `commit`. Returns the starting commit, or the empty tree, to diff it against.
    pub async fn move_branch_to(&self, commit: &str) -> anyhow::Result<String> {
        self.git.run(&["update-ref", &self.branch.full_ref(), commit]).await?;
        match self.start() {
            Some(start) => Ok(start.into()),
            None => self.empty_tree().await,
        }
    }

    fn with_new_index(&self) -> anyhow::Result<(Git, TempDir)> {
        let (mut git, folder) = (self.git.clone(), TempDir::new()?);
        git.0.env.insert("GIT_INDEX_FILE".into(), folder.path().join("index").into());
        Ok((git, folder))
    }

    /// Stages all files in a temporary copy of the index. It starts from the real index, which knows which files a
    /// sparse checkout omits and which are unchanged and need not be read.
    async fn staged(&self) -> anyhow::Result<(Git, TempDir)> {
        let (git, folder) = self.with_new_index()?;
        if let Ok(mut index) = open_regular_file(&self.git_dir.join("index")) {
            let mut copy = std::fs::File::create_new(folder.path().join("index"))?;
            std::io::copy(&mut index, &mut copy)?;
            copy.set_modified(index.metadata()?.modified()?)?;
        }
        stage_all(&git, self.is_sparse).await?;
        Ok((git, folder))
    }
}

/// Converts the output of `diff-tree -z` (`:OLD-MODE MODE OLD-ID ID STATUS`, then the path) to the input of
/// `update-index --index-info` (`MODE ID`, a tab and the path).
fn index_entries(changes: &[u8]) -> Vec<u8> {
    let fields: Vec<_> = changes.split(|byte| *byte == 0).collect();
    let entry = |pair: &[&[u8]]| {
        let words: Vec<_> = pair[0].split(|byte| *byte == b' ').collect();
        Some([*words.get(1)?, b" ", words.get(3)?, b"\t", pair[1], b"\0"].concat())
    };
    fields.chunks_exact(2).filter_map(entry).flatten().collect()
}
