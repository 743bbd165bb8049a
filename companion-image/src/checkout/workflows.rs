//! Gets past one of GitHub's rules. A credential without the Workflows permission may push a workflow file only if some
//! branch has that same file. So a new branch is refused if its base has changed a workflow since the branch began.

use super::sync::NotPushed;
use super::{Checkout, tracking_ref};

const REFUSED: &str = "to create or update workflow";
/// GitHub says this if its search of the other branches took too long.
pub(super) const TIMED_OUT: &str = "Unable to determine if workflow can be created or updated";

pub fn is_refusal(message: &str) -> bool {
    message.contains(REFUSED) || message.contains(TIMED_OUT)
}

impl Checkout {
    /// Merges the base branch if it has changes to workflows that the session's branch lacks. Returns a note if it did.
    pub(super) async fn merge_newer_workflows(&self) -> Result<Option<String>, NotPushed> {
        self.fetch_base().await;
        let (base, branch) = (&self.base, self.branch.full_ref());
        let Some(theirs) = self.git.resolve_ref(&tracking_ref(base)).await else { return Ok(None) };
        let since_fork = format!("{branch}...{theirs}");
        let changed = self.git.run(&["diff", "--name-only", &since_fork, "--", ".github/workflows"]).await;
        if changed.unwrap_or_default().is_empty() {
            return Ok(None);
        }
        let refused = |why: String| NotPushed {
            why: format!(
                "the forge accepts this branch only with the newer workflows of {base}, and {why}; \
                 ask the agent to merge origin/{base}"
            ),
            is_transient: false,
        };
        // Another person's sandbox may have pushed to any other base, and no one has chosen to build on that.
        if !self.route.as_ref().is_some_and(|(_, assignment)| assignment.base_is_protected) {
            return Err(refused("Hangar merges only a protected base by itself".into()));
        }
        let message = format!("Merge {base}, which has newer workflows");
        let command = ["merge", "--quiet", "--no-ff", "--no-autostash", "-m", &message, &theirs];
        self.join(&theirs, &command).await.map_err(|how| refused(how.to_string()))?;
        Ok(Some(format!("merged {base}, since the forge refused a branch with older workflows")))
    }

    /// Like [`Self::merge_newer_workflows`], for the commit of a job. Also returns the merged tree.
    pub async fn merge_newer_workflows_into(
        &self,
        commit: &str,
    ) -> Result<Option<(String, String)>, NotPushed> {
        // The files stay as they are, so those that `setup` wrote are still there for the check.
        self.git.run(&["symbolic-ref", "HEAD", &self.branch.full_ref()]).await?;
        self.git.run(&["reset", "--quiet", commit, "--"]).await?;
        let Some(note) = self.merge_newer_workflows().await? else { return Ok(None) };
        Ok(Some((note, self.git.run(&["rev-parse", "HEAD^{tree}"]).await?)))
    }
}
