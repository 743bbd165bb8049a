//! Gets a turn's work out of the pod. It never forces a push: what cannot go on the session's branch
//! goes on a new one.

use hangar_domain::branch::BranchName;
use hangar_domain::ids::DispatchId;

use super::{Checkout, tracking};

#[derive(Debug)]
pub struct Saved {
    /// The session's branch on the forge, if it is there.
    pub commit: Option<String>,
    /// What was done, for people.
    pub notes: Vec<String>,
}

impl Checkout {
    pub async fn save(&self, dispatch: DispatchId) -> anyhow::Result<Saved> {
        let mut notes = Vec::new();
        if self.commit_leftovers(dispatch).await? {
            notes.push("committed what it left uncommitted".into());
        }
        self.return_to_branch().await?;
        if let Some(tip) = self.new_tip().await? {
            notes.push(match self.push(&tip, &self.branch).await {
                Ok(()) => format!("pushed {}", self.branch),
                Err(error) => format!("could not push {}: {error}", self.branch),
            });
        }
        let heads = self.git.run(&["for-each-ref", "--format=%(objectname)", "refs/heads"]).await?;
        for tip in self.git.exact("HEAD").await.as_deref().into_iter().chain(heads.lines()) {
            if self.is_only_here(tip).await? {
                let refuge = BranchName::exact(&format!("hangar/saved/{}-{tip:.8}", dispatch.short()))?;
                self.push(tip, &refuge).await?;
                notes.insert(0, format!("saved commits that are not on the session's branch as {refuge}"));
            }
        }
        Ok(Saved { commit: self.git.exact(&tracking(&self.branch)).await, notes })
    }

    async fn commit_leftovers(&self, dispatch: DispatchId) -> anyhow::Result<bool> {
        // One file that git cannot take, such as an empty nested repository, must not hold back the rest.
        if let Err(error) = self.git.run(&["add", "--all", "--ignore-errors"]).await {
            anyhow::ensure!(!error.to_string().contains("fatal:"), error);
        }
        if self.git.succeeds(&["diff", "--cached", "--quiet"]).await {
            return Ok(false);
        }
        let message = format!("Save the agent's uncommitted work\n\nHangar-Dispatch: {dispatch}");
        self.git.run(&["commit", "--quiet", "--message", &message]).await?;
        Ok(true)
    }

    /// Agents like to make a branch of their own. New commits there that continue ours become ours.
    async fn return_to_branch(&self) -> anyhow::Result<()> {
        let (Some(head), ours) =
            (self.git.exact("HEAD").await, self.git.exact(&self.branch.full_ref()).await)
        else {
            return Ok(());
        };
        let continues = match &ours {
            Some(ours) => *ours != head && self.git.is_ancestor(ours, &head).await,
            None => true,
        };
        if continues && self.is_only_here(&head).await? {
            self.git.run(&["checkout", "--quiet", "-B", self.branch.as_str()]).await?;
        }
        Ok(())
    }

    async fn new_tip(&self) -> anyhow::Result<Option<String>> {
        let Some(tip) = self.git.exact(&self.branch.full_ref()).await else { return Ok(None) };
        let on_forge = self.git.exact(&tracking(&self.branch)).await;
        Ok(self.goes_beyond(&tip, on_forge.as_deref()).await?.then_some(tip))
    }

    async fn is_only_here(&self, commit: &str) -> anyhow::Result<bool> {
        self.goes_beyond(commit, Some("--remotes=origin")).await
    }

    /// Whether `commit` has history that is neither in `known` nor was ever published.
    async fn goes_beyond(&self, commit: &str, known: Option<&str>) -> anyhow::Result<bool> {
        let mut arguments = vec!["rev-list", "-1", "--ignore-missing", commit, "--not"];
        arguments.extend(self.published.iter().map(String::as_str).chain(known).chain(["--"]));
        Ok(!self.git.run(&arguments).await?.is_empty())
    }

    async fn push(&self, commit: &str, branch: &BranchName) -> anyhow::Result<()> {
        // With hooks off, large files need a push of their own.
        if self.git.0.folder.join(".git/lfs/objects").exists() {
            self.git.run(&["lfs", "push", "origin", commit]).await?;
        }
        let refspec = format!("{commit}:{}", branch.full_ref());
        self.git.run(&["push", "--quiet", "--no-follow-tags", "origin", &refspec]).await.map(drop)
    }
}
