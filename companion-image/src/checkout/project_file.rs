//! Reads `.hangar.yaml` from the default branch, where no agent can have changed it.

use anyhow::Context;
use hangar_domain::branch::BranchName;
use hangar_domain::outcome::Cause;
use hangar_domain::project_file::{MAX_BYTES, NAMES, ProjectFile};
use hangar_domain::reason::Reason;

use super::{Checkout, tracking_ref};

impl Checkout {
    /// Call this before anything from the repository has run, since that could move the branch's tracking ref.
    pub async fn project_file(&self, default_branch: &BranchName) -> Result<ProjectFile, Cause> {
        let unreadable = |error| {
            Cause::new(Reason::CloneFailed, format!("the file {} cannot be read: {error:#}", NAMES[0]))
        };
        let Some((name, text)) = self.project_files_text(default_branch).await.map_err(unreadable)? else {
            return Ok(ProjectFile::default());
        };
        ProjectFile::parse(&text).map_err(|mistake| {
            Cause::new(
                Reason::InvalidProjectFile,
                format!("the file {name} on {default_branch} has a mistake: {mistake:.1500}"),
            )
        })
    }

    async fn project_files_text(
        &self,
        default_branch: &BranchName,
    ) -> anyhow::Result<Option<(String, String)>> {
        let tip = tracking_ref(default_branch);
        let names =
            match self.git.lines(&[&["ls-tree", "--name-only", &tip, "--"], &NAMES[..]].concat()).await {
                Err(_) if self.git.resolve_ref(&tip).await.is_none() => Vec::new(),
                listed => listed?,
            };
        let Some(name) = names.into_iter().next() else { return Ok(None) };
        let content =
            self.git.pipe_at_most(&["cat-file", "blob", &format!("{tip}:{name}")], &[], MAX_BYTES).await?;
        let content = content.context("it is past the limit of 64 KiB")?;
        Ok(Some((name, String::from_utf8_lossy(&content).into_owned())))
    }
}
