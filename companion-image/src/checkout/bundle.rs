//! Git bundles, which carry unpushed commits from one sandbox to the next.

use std::collections::BTreeSet;

use anyhow::Context;
use hangar_domain::ids::DispatchId;

use super::Checkout;
use crate::checkpoint::read_limited;
use crate::process::open_regular_file;

const UNSAVED: &str = "refs/hangar/unsaved";
/// The name, under [`UNSAVED`], of the ref for the tip of the session's branch. Every other tip's ref is named after
/// its commit.
const BRANCH: &str = "branch";
const OUTGOING: &str = "hangar-outgoing.bundle";
const INCOMING: &str = "hangar.bundle";

impl Checkout {
    /// Commits any uncommitted work, and bundles all unpushed commits. Returns `None` if the forge has them all.
    pub async fn bundle(&self, dispatch: DispatchId, max_bytes: usize) -> anyhow::Result<Option<Vec<u8>>> {
        self.bundle_of(self.commit_and_list_tips(dispatch, &mut Vec::new()).await?, max_bytes).await
    }

    pub async fn bundle_of(&self, tips: Vec<String>, max_bytes: usize) -> anyhow::Result<Option<Vec<u8>>> {
        let (branch, mut refs) = (self.git.resolve_ref(&self.branch.full_ref()).await, Vec::new());
        for tip in BTreeSet::from_iter(tips) {
            if self.is_unpushed(&tip).await? {
                let name = format!("{UNSAVED}/{}", if branch.as_ref() == Some(&tip) { BRANCH } else { &tip });
                self.git.run(&["update-ref", &name, &tip]).await?;
                refs.push(name);
            }
        }
        if refs.is_empty() {
            return Ok(None);
        }
        let path = self.git_dir.join(OUTGOING);
        let mut arguments = vec!["bundle", "create", "--quiet", path.to_str().context("a path is not text")?];
        arguments.extend(refs.iter().map(String::as_str).chain(["--not", "--remotes=origin"]));
        self.git.run(&arguments).await?;
        let bundle = read_limited(open_regular_file(&path)?, max_bytes);
        std::fs::remove_file(path)?;
        bundle.map(Some)
    }

    /// False if the checkout uses Git LFS, since a bundle holds only the pointers to LFS files.
    pub fn bundle_is_complete(&self) -> bool {
        !self.has_lfs_objects()
    }

    pub fn has_unapplied_bundle(&self) -> bool {
        self.git_dir_has(INCOMING)
    }

    /// Restores the commits in a bundle, except those that have reached the forge since. On failure, the bundle stays
    /// in the git directory.
    pub async fn unbundle(&self, bundle: &[u8]) -> anyhow::Result<()> {
        let path = self.git_dir.join(INCOMING);
        std::fs::write(&path, bundle)?;
        let tips =
            self.git.run(&["bundle", "unbundle", path.to_str().context("a path is not text")?]).await?;
        for (tip, name) in tips.lines().filter_map(|line| line.split_once(' ')) {
            if !self.is_unpushed(tip).await? {
                continue;
            } else if name == format!("{UNSAVED}/{BRANCH}") {
                self.git.run(&["checkout", "--quiet", "-B", self.branch.as_str(), tip]).await?;
            } else {
                self.git.run(&["update-ref", &format!("refs/heads/unsaved-{tip:.8}"), tip]).await?;
            }
        }
        Ok(std::fs::remove_file(path)?)
    }
}
