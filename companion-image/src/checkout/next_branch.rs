//! Moves a checkout on after its pull request was merged: onto the fresh base, with only the work that the merge lacked.

use hangar_domain::commit::CommitId;
use hangar_domain::companion::Merged;

use super::{Checkout, tracking_ref};

impl Checkout {
    /// Fetches the merged branch's last commits. It may have been deleted, and a checkpoint may build on them.
    pub async fn fetch_merged(&self, merged: &Merged) {
        for commit in [&merged.commit].into_iter().chain(&merged.late_commit).map(CommitId::as_str) {
            if !self.has_commit(commit).await {
                let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", commit];
                self.git.run(&fetch).await.ok();
            }
        }
    }

    async fn has_commit(&self, commit: &str) -> bool {
        self.git.succeeds(&["cat-file", "-e", commit]).await
    }

    /// Returns notices about any work that the merge lacked. Doing this a second time changes nothing.
    pub async fn leave_merged_work(&mut self, merged: &Merged) -> anyhow::Result<Vec<String>> {
        let Some(base) = self.git.resolve_ref(&tracking_ref(&self.base)).await else { return Ok(Vec::new()) };
        if self.forge_tip().await.is_some() {
            return Ok(Vec::new());
        }
        let (mut notices, mut old_tip) =
            (Vec::new(), self.git.resolve_ref(&tracking_ref(&merged.branch)).await);
        if let Some(late) = merged.late_commit.as_ref().map(CommitId::as_str).filter(|_| old_tip.is_none()) {
            if self.has_commit(late).await {
                old_tip = Some(late.into());
            } else {
                notices.push(format!(
                    "the commit {late} was pushed after the merge, and is NOT on {}, since {} has been deleted and \
                     the forge no longer gives it out",
                    self.branch, merged.branch
                ));
            }
        }
        // Without the merged commit here, no commit here can build on it.
        if self.has_commit(merged.commit.as_str()).await {
            notices.extend(self.move_onto(&base, merged.commit.as_str(), old_tip).await?);
            notices.extend(self.leave_conflicts_stashed().await?);
            self.set_synced(None).await?;
            self.update_submodules().await;
            self.published = vec![base];
            self.is_fresh &= notices.is_empty();
        }
        Ok(notices)
    }

    /// Puts the branch on `base`, with the commits that came after `last`. Those are the checkout's own or, if it has
    /// none, those up to `old_tip`. Returns a notice if there were any.
    async fn move_onto(
        &self,
        base: &str,
        last: &str,
        old_tip: Option<String>,
    ) -> anyhow::Result<Option<String>> {
        let branch = &self.branch;
        let late_commits = async |tip: &str| {
            self.git.lines(&["rev-list", "--no-merges", tip, "--not", last, base, "--"]).await
        };
        let mut late = late_commits(&branch.full_ref()).await?;
        if late.is_empty()
            && let Some(old_tip) = old_tip
            && self.git.is_ancestor(last, &old_tip).await
        {
            late = late_commits(&old_tip).await?;
            if !late.is_empty() {
                self.git.run(&["checkout", "--quiet", "--merge", "-B", branch.as_str(), &old_tip]).await?;
            }
        }
        let tip = self.tip().await?;
        // After a squash or a rebase, the base has the merged work but not its commits.
        let has_merged_commits = !self.git.is_ancestor(&self.fork_point(last, &tip).await?, base).await;
        let rebase = async |upstream: &str| {
            self.git.run(&["rebase", "--quiet", "--autostash", "--onto", base, upstream]).await
        };
        if rebase(if has_merged_commits { last } else { base }).await.is_ok() {
            return Ok((!late.is_empty())
                .then(|| format!("brought the commits that were not in the merge to {branch}")));
        }
        let kept = format!("unsaved-{tip:.8}");
        self.git.run(&["rebase", "--abort"]).await.ok();
        self.git.run(&["update-ref", "-m", "commit: kept", &format!("refs/heads/{kept}"), &tip]).await?;
        rebase("HEAD").await?;
        Ok(Some(format!(
            "the commits after {last:.12} were not in the merge, and conflict with {}; they are NOT on {branch}, \
             but on the local branch {kept}, from which the agent can cherry-pick them",
            self.base
        )))
    }

    /// A rebase succeeds even if the uncommitted changes then conflict. Git keeps those in its stash, and also leaves
    /// the conflict in the index, where it would stop every save.
    async fn leave_conflicts_stashed(&self) -> anyhow::Result<Option<String>> {
        if self.git.run(&["ls-files", "--unmerged"]).await?.is_empty() {
            return Ok(None);
        }
        self.git.run(&["reset", "--quiet", "--merge"]).await?;
        Ok(Some(format!("the uncommitted changes conflict with {}, so they are in git's stash", self.base)))
    }
}
