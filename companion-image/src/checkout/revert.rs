//! Takes changes back: a finished turn's commits, and whatever changed during a turn that only plans.

use anyhow::Context;
use hangar_domain::companion::CommitRange;
use hangar_domain::ids::DispatchId;

use super::Checkout;

/// The checkout's commit and files at one moment.
pub struct Mark {
    /// The full name of the branch that was checked out, if one was.
    branch: Option<String>,
    head: Option<String>,
    tree: String,
}

impl Checkout {
    /// Makes one commit that reverts the session's own commits in `range`. Returns its id, or `None` if that would
    /// change nothing. After an error the checkout is as it was.
    pub async fn revert(&self, range: &CommitRange, dispatch: DispatchId) -> anyhow::Result<Option<String>> {
        let (from, to) = (range.from.as_str(), range.to.as_str());
        let current = self.git.run(&["symbolic-ref", "--quiet", "HEAD"]).await.unwrap_or_default();
        anyhow::ensure!(current == self.branch.full_ref(), "the checkout is not on {}", self.branch);
        let is_intact = self.git.is_ancestor(from, to).await && self.git.is_ancestor(to, "HEAD").await;
        anyhow::ensure!(is_intact, "the branch's history has been rewritten");
        let is_clean =
            self.git.succeeds(&["diff", "--cached", "--quiet"]).await && !self.git_dir_has("MERGE_HEAD");
        anyhow::ensure!(is_clean, "the checkout has staged changes or an unfinished merge");
        let span = format!("{from}..{to}");
        // Git would treat a reverted merge as merged for good, and the other branch's changes would never come back.
        anyhow::ensure!(
            self.git.run(&["rev-list", "--merges", &span]).await?.is_empty(),
            "it merged another branch"
        );
        // The turn's work may have been rebased on commits that someone else pushed meanwhile, and those stay.
        let identity = self.git.run(&["var", "GIT_COMMITTER_IDENT"]).await?;
        let email = identity.split(['<', '>']).nth(1).context("git knows no committer")?;
        let commits = self
            .git
            .lines(&["rev-list", "--fixed-strings", &format!("--committer=<{email}>"), &span])
            .await?;
        if commits.is_empty() {
            return Ok(None);
        }
        let revert =
            Vec::from_iter(["revert", "--no-commit"].into_iter().chain(commits.iter().map(String::as_str)));
        if let Err(error) = self.git.run(&revert).await {
            self.git.run(&["reset", "--quiet", "--merge"]).await.ok();
            self.git.run(&["revert", "--quit"]).await.ok();
            return Err(error.context("later changes conflict with it"));
        } else if self.git.succeeds(&["diff", "--cached", "--quiet"]).await {
            return self.git.run(&["revert", "--quit"]).await.map(|_| None);
        }
        let message = format!(
            "Revert an earlier turn\n\nThis reverts {}.\n\nHangar-Dispatch: {dispatch}",
            commits.join(",\n")
        );
        self.git.run(&["commit", "--quiet", "--message", &message]).await?;
        Ok(self.head().await)
    }

    pub async fn mark(&self) -> anyhow::Result<Mark> {
        let branch = self.git.run(&["symbolic-ref", "--quiet", "HEAD"]).await.ok();
        Ok(Mark { branch, head: self.head().await, tree: self.write_tree().await? })
    }

    /// Puts the commit and the files back as they were at `mark`. Returns false if nothing had changed.
    pub async fn return_to(&self, mark: &Mark) -> anyhow::Result<bool> {
        let now = self.mark().await?;
        let has_moved = (&now.branch, &now.head) != (&mark.branch, &mark.head);
        if now.tree != mark.tree {
            self.restore_tree(&mark.tree).await?;
        }
        if has_moved && let Some((branch, head)) = mark.branch.as_ref().zip(mark.head.as_ref()) {
            self.git.run(&["symbolic-ref", "HEAD", branch]).await?;
            self.git.run(&["reset", "--quiet", "--mixed", head]).await?;
        }
        Ok(has_moved || now.tree != mark.tree)
    }
}
