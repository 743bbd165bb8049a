//! Commits and pushes a turn's work. Commits that cannot go on the session's branch go on a side branch under
//! `hangar/saved/`.

use hangar_domain::branch::BranchName;
use hangar_domain::ids::DispatchId;

use super::Checkout;
use super::left_out::{LeftOut, Why};
use super::selection::{Purpose, SMALL_BYTES};
use super::sync::NotPushed;

#[derive(Debug, Default)]
pub struct Saved {
    /// Notes for people on what was committed and pushed.
    pub notes: Vec<String>,
    pub left_out: Vec<LeftOut>,
    /// Says where commits went that the agent made apart from the turn's work, such as on a backup branch.
    pub other_commits: Vec<String>,
    /// True if some of those commits could not be pushed.
    pub has_unpushed_commits: bool,
    /// Set if the turn's work is not on the session's branch.
    pub off_branch: Option<OffBranch>,
}

#[derive(Debug)]
pub struct OffBranch {
    pub why: String,
    /// The side branch that has the work instead, if it has any commits that the forge lacked.
    pub saved_as: Option<String>,
}

impl Checkout {
    /// Fails if the work is nowhere on the forge. Unless `is_last_try`, it also fails if another try may still get the
    /// work onto the session's branch. `saved` is filled in as far as the save got.
    pub async fn save(
        &self,
        dispatch: DispatchId,
        is_last_try: bool,
        saved: &mut Saved,
    ) -> Result<(), NotPushed> {
        self.renew_login().await;
        let unfinished = self.commit_leftovers(dispatch, saved).await?;
        saved.left_out.extend(self.changes_elsewhere().await?);
        let synced = self.sync(&mut saved.notes).await;
        let (ours, head, tips) = (self.local_tip().await, self.head().await, self.local_tips().await?);
        let mut problem = match synced {
            Ok(()) => None,
            Err(error) if error.is_transient && !is_last_try => return Err(error),
            Err(NotPushed { why, .. }) => ours.clone().map(|ours| (ours, why)),
        };
        let branch = &self.branch;
        if let Some(snapshot) = unfinished {
            let why = "a merge or rebase is unfinished; ask the agent to finish it or abort it";
            problem = Some((snapshot, why.into()));
        } else if let Some(head) = head.filter(|head| problem.is_none() && Some(head) != ours.as_ref())
            && self.is_off_branches(&head).await?
            && self.is_agents(&head).await?
            && !self.is_on_own_branch(&head).await
        {
            problem = Some((
                head,
                format!("the agent committed on another branch; ask it to move those commits to {branch}"),
            ));
        }
        if let Some((tip, why)) = problem {
            let saved_as = self.rescue(dispatch, &tip).await.map_err(|error| {
                let mut error = NotPushed::from(error);
                if error.why != why {
                    error.why = format!("{why}; a push to a side branch failed too: {}", error.why);
                }
                error
            })?;
            saved.off_branch = Some(OffBranch { why, saved_as });
        }
        self.rescue_others(dispatch, &tips, saved).await?;
        // The agent may have pushed commits itself, without their LFS files.
        let mut pushed = Vec::new();
        for tip in tips.into_iter().filter(|_| self.has_lfs_objects()) {
            if !self.is_unpushed(&tip).await? {
                pushed.push(tip);
            }
        }
        Ok(self.upload_lfs_files(&pushed).await?)
    }

    /// Commits what the agent left uncommitted. During a merge or a rebase it leaves the index and the branch alone,
    /// and returns a commit of the files as they are, conflict markers included.
    async fn commit_leftovers(
        &self,
        dispatch: DispatchId,
        saved: &mut Saved,
    ) -> anyhow::Result<Option<String>> {
        let mut selection = self.select(Purpose::Commit).await?;
        if self.is_mid_merge().await? {
            let (git, _index) = self.with_copy_of_index()?;
            selection.stage(&git).await?;
            saved.left_out = selection.left_out;
            let (tree, head) = (git.run(&["write-tree"]).await?, self.head().await);
            return self
                .commit_tree(&git, &tree, head.as_deref(), "Save an unfinished merge or rebase")
                .await
                .map(Some);
        } else if selection.bytes > SMALL_BYTES {
            // Staging this much could fail or fill the disk, so the agent's own commits go first.
            self.return_to_branch().await?;
            self.sync(&mut saved.notes).await.ok();
        }
        selection.stage(&self.git).await?;
        if !self.git.succeeds(&["diff", "--cached", "--quiet", "--ignore-submodules=none"]).await {
            let message = format!("Save the agent's uncommitted work\n\nHangar-Dispatch: {dispatch}");
            // Git takes a commit for empty if it changes only a submodule that `.gitmodules` says to ignore.
            self.git.run(&["commit", "--quiet", "--allow-empty", "--message", &message]).await?;
            saved.notes.push("committed what it left uncommitted".into());
        }
        for path in &selection.stale_submodules {
            self.update_submodule(path).await;
        }
        saved.left_out = selection.left_out;
        self.return_to_branch().await.map(|()| None)
    }

    /// True if a save would commit something.
    pub async fn has_uncommitted_work(&self) -> bool {
        let selection = self.select(Purpose::Commit).await.unwrap_or_default();
        !selection.added.is_empty()
            || !selection.removed.is_empty()
            || self.is_mid_merge().await.unwrap_or_default()
    }

    /// Lists the stashes and the other worktrees that hold changes. In a person's own clone, those are the person's.
    pub(super) async fn changes_elsewhere(&self) -> anyhow::Result<Vec<LeftOut>> {
        let stashes = 0..self.stashes().await.len();
        let mut found: Vec<_> = stashes.map(|number| Why::Stash.of(format!("stash@{{{number}}}"))).collect();
        if self.git_dir_has("worktrees") {
            let listing = self.git.lines(&["worktree", "list", "--porcelain"]).await?;
            for folder in listing.iter().filter_map(|line| line.strip_prefix("worktree ")).skip(1) {
                if self
                    .git
                    .run(&["-C", folder, "status", "--porcelain"])
                    .await
                    .is_ok_and(|status| !status.is_empty())
                {
                    found.push(Why::OtherWorktree.of(folder));
                }
            }
        }
        Ok(found)
    }

    /// The stashes' commits, the newest first.
    pub(super) async fn stashes(&self) -> Vec<String> {
        if !self.git_dir_has("logs/refs/stash") {
            return Vec::new();
        }
        self.git.lines(&["stash", "list", "--format=%H"]).await.unwrap_or_default()
    }

    pub(super) async fn is_mid_merge(&self) -> anyhow::Result<bool> {
        let marks = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
        Ok(marks.iter().any(|mark| self.git_dir_has(mark))
            || !self.git.run(&["ls-files", "--unmerged"]).await?.is_empty())
    }

    /// Makes sure that the forge has `tip`, and returns a branch there that holds it. Returns `None` if the session's
    /// own branch does.
    async fn rescue(&self, dispatch: DispatchId, tip: &str) -> anyhow::Result<Option<String>> {
        if self.is_unpushed(tip).await? {
            let branch = BranchName::exact(&format!("hangar/saved/{}-{tip:.8}", dispatch.short()))?;
            self.push(tip, &branch, None).await?;
            return Ok(Some(branch.to_string()));
        }
        let holders =
            ["for-each-ref", "--format=%(refname:lstrip=3)", "--contains", tip, "refs/remotes/origin"];
        let mut holders = self.git.lines(&holders).await?;
        holders.retain(|name| name != "HEAD");
        Ok(holders.first().filter(|_| !holders.iter().any(|name| name == self.branch.as_str())).cloned())
    }

    /// Pushes the unpushed commits of other local branches. If they are all that the turn made, they are its work.
    async fn rescue_others(
        &self,
        dispatch: DispatchId,
        tips: &[String],
        saved: &mut Saved,
    ) -> anyhow::Result<()> {
        let ours = self.local_tip().await;
        for tip in tips.iter().filter(|tip| Some(*tip) != ours.as_ref()) {
            let is_turns_work = saved.off_branch.is_none()
                && ours == self.turn.tip
                && !self.turn.tips.contains(tip)
                && !self.is_on_own_branch(tip).await;
            if !is_turns_work && !self.is_unpushed(tip).await? {
                continue;
            }
            match self.rescue(dispatch, tip).await {
                Ok(saved_as) if is_turns_work => {
                    let why = format!(
                        "the agent committed on another branch; ask it to move those commits to {}",
                        self.branch
                    );
                    saved.off_branch = Some(OffBranch { why, saved_as });
                }
                Ok(name) => saved
                    .other_commits
                    .extend(name.map(|name| format!("commits on another local branch were saved as {name}"))),
                Err(error) if is_turns_work => return Err(error),
                Err(error) => {
                    saved.has_unpushed_commits = true;
                    saved
                        .other_commits
                        .push(format!("commits on another local branch could not be pushed: {error}"));
                }
            }
        }
        Ok(())
    }

    /// True if `commit` has history that is nowhere on the forge, and never was.
    pub(super) async fn is_unpushed(&self, commit: &str) -> anyhow::Result<bool> {
        self.has_new_commits(commit, &["--remotes=origin"]).await
    }

    /// Like [`Self::is_unpushed`], but history that is only on a side branch counts as unpushed too.
    pub(super) async fn is_off_branches(&self, commit: &str) -> anyhow::Result<bool> {
        self.has_new_commits(commit, &["--exclude=origin/hangar/saved/*", "--remotes=origin"]).await
    }

    /// Whether `commit` has any history that is not reachable from `known` and was never on the session's branch.
    pub(super) async fn has_new_commits(&self, commit: &str, known: &[&str]) -> anyhow::Result<bool> {
        let mut arguments = vec!["rev-list", "-1", "--ignore-missing", commit, "--not"];
        arguments
            .extend(self.published.iter().map(String::as_str).chain(known.iter().copied()).chain(["--"]));
        Ok(!self.git.run(&arguments).await?.is_empty())
    }
}
