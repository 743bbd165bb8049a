//! Moves a checkout on after its pull request was merged: onto the fresh base, with only the work that the merge lacked.

use hangar_domain::companion::Merged;

use super::{Checkout, tracking_ref};

impl Checkout {
    /// Fetches the last commit that was merged. Its branch may have been deleted, and a checkpoint may build on it.
    pub async fn fetch_merged(&self, merged: &Merged) {
        let commit = merged.commit.as_str();
        if !self.git.succeeds(&["cat-file", "-e", commit]).await {
            self.git
                .run(&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", commit])
                .await
                .ok();
        }
    }

    /// Returns a notice if there was work that the merge lacked. Doing this a second time changes nothing.
    pub async fn leave_merged_work(&mut self, merged: &Merged) -> anyhow::Result<Option<String>> {
        let (branch, last) = (self.branch.clone(), merged.commit.as_str());
        let Some(base) = self.git.resolve_ref(&tracking_ref(&self.base)).await else { return Ok(None) };
        // Without that commit here, no commit here can build on it.
        if self.forge_tip().await.is_some() || !self.git.succeeds(&["cat-file", "-e", last]).await {
            return Ok(None);
        }
        let late_commits = async |tip: &str| {
            self.git.lines(&["rev-list", "--no-merges", tip, "--not", last, &base, "--"]).await
        };
        let mut late = late_commits(&branch.full_ref()).await?;
        if late.is_empty()
            && let Some(old_tip) = self.git.resolve_ref(&tracking_ref(&merged.branch)).await
            && self.git.is_ancestor(last, &old_tip).await
        {
            late = late_commits(&old_tip).await?;
            if !late.is_empty() {
                self.git.run(&["checkout", "--quiet", "--merge", "-B", branch.as_str(), &old_tip]).await?;
            }
        }
        let tip = self.tip().await?;
        // After a squash or a rebase, the base has the merged work but not its commits.
        let has_merged_commits = !self.git.is_ancestor(&self.fork_point(last, &tip).await?, &base).await;
        let upstream = if has_merged_commits { last } else { &base };
        let rebase = async |upstream: &str| {
            self.git.run(&["rebase", "--quiet", "--autostash", "--onto", &base, upstream]).await
        };
        let notice = if rebase(upstream).await.is_ok() {
            (!late.is_empty()).then(|| format!("brought the commits that were not in the merge to {branch}"))
        } else {
            let kept = format!("unsaved-{tip:.8}");
            self.git.run(&["rebase", "--abort"]).await.ok();
            self.git.run(&["update-ref", "-m", "commit: kept", &format!("refs/heads/{kept}"), &tip]).await?;
            rebase("HEAD").await?;
            Some(format!(
                "the commits after {last:.12} were not in the merge, and conflict with {}; they are NOT on {branch}, \
                 but on the local branch {kept}, from which the agent can cherry-pick them",
                self.base
            ))
        };
        self.set_synced(None).await?;
        self.update_submodules().await;
        self.published = vec![base];
        self.is_fresh &= notice.is_none();
        Ok(notice)
    }
}
