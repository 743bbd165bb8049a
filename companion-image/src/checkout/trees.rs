//! A job's work is the state of its files, whatever the agent did with commits and branches.

use std::io::{Seek, Write};
use std::process::Stdio;

use tempfile::TempDir;

use super::git::Git;
use super::save::stage_all;
use super::{Checkout, tracking};
use crate::processes::open_plain;

impl Checkout {
    /// The tree of the files as they are, less the ignored ones.
    pub async fn files(&self) -> anyhow::Result<String> {
        self.staged().await?.0.run(&["write-tree"]).await
    }

    /// In words, if any of the agent's changes cannot be in a tree.
    pub async fn left_out(&self) -> Option<String> {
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

    /// Undoes what has happened to the files since they were `tree`.
    pub async fn put_back(&self, tree: &str) -> anyhow::Result<()> {
        let (git, _index) = self.staged().await?;
        if git.run(&["write-tree"]).await? != tree {
            git.run(&["read-tree", "--reset", "-u", tree]).await?;
        }
        Ok(())
    }

    /// The branch's tree with the changes from `before` to `after`, which leaves out what `setup` wrote. None if
    /// that changes nothing.
    pub async fn work_between(&self, before: &str, after: &str) -> anyhow::Result<Option<String>> {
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

    /// Git leaves out of a push only the history of those tips on the forge that it has too.
    pub async fn fetch_base(&self) {
        self.renew_login().await;
        let refspec = format!("+{}:{}", self.base.full_ref(), tracking(&self.base));
        self.git.run(&["fetch", "--quiet", "--no-tags", "origin", &refspec]).await.ok();
    }

    pub async fn head(&self) -> Option<String> {
        self.git.exact("HEAD").await
    }

    /// Moves the branch, and gives what to compare it with.
    pub async fn settle_on(&self, commit: &str) -> anyhow::Result<String> {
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

    /// The real index knows which files are left out of a sparse checkout, and which need no reading.
    async fn staged(&self) -> anyhow::Result<(Git, TempDir)> {
        let (git, folder) = self.with_new_index()?;
        if let Ok(mut index) = open_plain(&self.own_folder.join("index")) {
            let mut copy = std::fs::File::create_new(folder.path().join("index"))?;
            std::io::copy(&mut index, &mut copy)?;
            copy.set_modified(index.metadata()?.modified()?)?;
        }
        stage_all(&git, self.is_sparse).await?;
        Ok((git, folder))
    }
}

/// From `:OLD-MODE MODE OLD-ID ID STATUS`, then the path, to `MODE ID`, a tab and the path.
fn index_entries(changes: &[u8]) -> Vec<u8> {
    let fields: Vec<_> = changes.split(|byte| *byte == 0).collect();
    let entry = |pair: &[&[u8]]| {
        let words: Vec<_> = pair[0].split(|byte| *byte == b' ').collect();
        Some([*words.get(1)?, b" ", words.get(3)?, b"\t", pair[1], b"\0"].concat())
    };
    fields.chunks_exact(2).filter_map(entry).flatten().collect()
}
