//! Carries commits that could not be pushed from one sandbox to the next.

use std::collections::BTreeSet;

use anyhow::Context;
use hangar_domain::ids::DispatchId;

use super::Checkout;
use crate::checkpoint::read_within;
use crate::processes::open_plain;

const UNSAVED: &str = "refs/hangar/unsaved";
/// Under [`UNSAVED`], the tip of the session's branch. Any other is named after its commit.
const BRANCH: &str = "branch";
const OUTGOING: &str = "hangar-outgoing.bundle";
const INCOMING: &str = "hangar.bundle";

impl Checkout {
    /// None if the forge has everything.
    pub async fn bundle(&self, dispatch: DispatchId, room: usize) -> anyhow::Result<Option<Vec<u8>>> {
        self.bundle_of(self.gather(dispatch, &mut Vec::new()).await?, room).await
    }

    pub async fn bundle_of(&self, tips: Vec<String>, room: usize) -> anyhow::Result<Option<Vec<u8>>> {
        let (branch, mut refs) = (self.git.exact(&self.branch.full_ref()).await, Vec::new());
        for tip in BTreeSet::from_iter(tips) {
            if self.is_only_here(&tip).await? {
                let name = format!("{UNSAVED}/{}", if branch.as_ref() == Some(&tip) { BRANCH } else { &tip });
                self.git.run(&["update-ref", &name, &tip]).await?;
                refs.push(name);
            }
        }
        if refs.is_empty() {
            return Ok(None);
        }
        let path = self.own_folder.join(OUTGOING);
        let mut arguments = vec!["bundle", "create", "--quiet", path.to_str().context("a path is not text")?];
        arguments.extend(refs.iter().map(String::as_str).chain(["--not", "--remotes=origin"]));
        self.git.run(&arguments).await?;
        let bundle = read_within(open_plain(&path)?, room);
        std::fs::remove_file(path)?;
        bundle.map(Some)
    }

    /// A bundle has only the pointers to large files.
    pub fn bundles_whole(&self) -> bool {
        !self.has_large_files()
    }

    pub fn has_unapplied_bundle(&self) -> bool {
        self.has(INCOMING)
    }

    /// Leaves out what has reached the forge since. If it fails, the bundle stays in the git folder.
    pub async fn unbundle(&self, bundle: &[u8]) -> anyhow::Result<()> {
        let path = self.own_folder.join(INCOMING);
        std::fs::write(&path, bundle)?;
        let tips =
            self.git.run(&["bundle", "unbundle", path.to_str().context("a path is not text")?]).await?;
        for (tip, name) in tips.lines().filter_map(|line| line.split_once(' ')) {
            if !self.is_only_here(tip).await? {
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
