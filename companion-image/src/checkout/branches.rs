//! Tells the local branches that hold the agent's work from those that it has only fetched or looked at.

use super::{Checkout, committer};

/// A reflog entry for a new commit starts with one of these. For a merge, it contains "Merge made".
const CREATING_ACTIONS: [&str; 6] =
    ["commit", "cherry-pick:", "revert:", "am:", "rebase (pick)", "rebase (continue)"];

impl Checkout {
    /// The tip of the session's branch, and the tips of the other local branches.
    pub(super) async fn list_branches(&self) -> anyhow::Result<(Option<String>, Vec<String>)> {
        let listed =
            self.git.lines(&["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads"]).await?;
        let (mut own, mut others) = (None, Vec::new());
        for (tip, name) in listed.iter().filter_map(|line| line.split_once(' ')) {
            if name == self.branch.full_ref() {
                own = Some(tip.to_owned());
            } else {
                others.push(tip.to_owned());
            }
        }
        Ok((own, others))
    }

    /// The tips of the session's branch, and of the other local branches that end in a commit of the agent's.
    pub(super) async fn local_tips(&self) -> anyhow::Result<Vec<String>> {
        let ((own, others), created) =
            tokio::try_join!(self.list_branches(), async { Ok(self.created_commits().await) })?;
        let mut tips = Vec::from_iter(own);
        for tip in others {
            if self.is_among(&tip, &created).await? {
                tips.push(tip);
            }
        }
        Ok(tips)
    }

    /// True if the commit was made in this checkout.
    pub(super) async fn is_agents(&self, commit: &str) -> anyhow::Result<bool> {
        self.is_among(commit, &self.created_commits().await).await
    }

    /// Git's low-level commands leave no telling reflog entry. In a sandbox, the committer gives such a commit away.
    async fn is_among(&self, commit: &str, created: &[String]) -> anyhow::Result<bool> {
        Ok(created.iter().any(|created| created == commit)
            || (!self.is_linked_worktree()
                && committer::is_hangars(&self.git.run(&["log", "-1", "--format=%ce", commit]).await?)
                && self.is_unpushed(commit).await?))
    }

    /// The commits whose creation the reflogs record. In a person's own clone, only this worktree's reflog counts.
    async fn created_commits(&self) -> Vec<String> {
        let mut arguments = vec!["log", "--walk-reflogs", "--format=%H %gs", "--ignore-missing", "HEAD"];
        arguments.extend((!self.is_linked_worktree()).then_some("--branches"));
        let entries = self.git.lines(&arguments).await.unwrap_or_default();
        let creates = |action: &str| {
            CREATING_ACTIONS.iter().any(|start| action.starts_with(start)) || action.contains("Merge made")
        };
        entries
            .iter()
            .filter_map(|entry| entry.split_once(' '))
            .filter(|(_, action)| creates(action))
            .map(|(commit, _)| commit.into())
            .collect()
    }

    /// True if the session's branch in the checkout contains the commit.
    pub(super) async fn is_on_own_branch(&self, commit: &str) -> bool {
        self.git.is_ancestor(commit, &self.branch.full_ref()).await
    }

    /// True if `head` is the tip of the session's branch, or is a commit that the agent made on top of it.
    pub(super) async fn continues_branch(&self, head: &str) -> anyhow::Result<bool> {
        Ok(match self.local_tip().await {
            Some(ours) if ours == head => true,
            Some(ours) if !self.git.is_ancestor(&ours, head).await => false,
            _ => self.is_agents(head).await?,
        })
    }

    /// Agents often create a branch of their own. If it continues the session's branch, moves that branch to its tip
    /// and checks it out.
    pub(super) async fn return_to_branch(&self) -> anyhow::Result<()> {
        if let Some(head) = self.head().await
            && self.local_tip().await.as_ref() != Some(&head)
            && self.continues_branch(&head).await?
        {
            self.git.run(&["checkout", "--quiet", "-B", self.branch.as_str()]).await?;
        }
        Ok(())
    }
}
