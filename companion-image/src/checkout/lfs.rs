//! Uploads Git LFS files. Git LFS does that from a hook, which never runs for the companion. It does not run for the
//! agent either if a tool such as husky has moved git's hooks.

use std::collections::BTreeSet;
use std::path::Path;

use super::status::nul_terminated;
use super::{Checkout, tracking_ref};

impl Checkout {
    pub(super) fn has_lfs_objects(&self) -> bool {
        self.common_dir.join("lfs/objects").exists()
    }

    pub(super) async fn is_in_lfs(&self, path: &Path) -> bool {
        let answer = self.git.pipe(&["check-attr", "-z", "--stdin", "filter"], &nul_terminated([path])).await;
        answer.is_ok_and(|answer| answer.ends_with(b"\0lfs\0"))
    }

    /// Lists the files that are stored here, that the session's commits up to `tips` add, and that this companion has
    /// not uploaded. It makes no difference whether the commits have been pushed.
    pub(super) async fn lfs_files_to_upload(&self, tips: &[String]) -> anyhow::Result<BTreeSet<String>> {
        if !self.has_lfs_objects() || tips.is_empty() {
            return Ok(BTreeSet::new());
        }
        let base = tracking_ref(&self.base);
        let patches =
            ["-p", "--cc", "-U0", "--no-textconv", "--no-ext-diff", "--no-color", "--no-renames", "--text"];
        let mut arguments = vec!["log", "--format=", "--ignore-missing", "-G^oid sha256:"];
        arguments.extend(patches.into_iter().chain(tips.iter().map(String::as_str)));
        arguments.extend(["--not", &base].into_iter().chain(self.start()).chain(["--"]));
        let is_waiting = |id: &&str| {
            let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_id
                && !self.uploaded_lfs_files.borrow().contains(*id)
                && self.common_dir.join("lfs/objects").join(&id[..2]).join(&id[2..4]).join(id).exists()
        };
        let log = self.git.run(&arguments).await?;
        let added = log.lines().filter_map(|line| line.trim_start_matches('+').strip_prefix("oid sha256:"));
        Ok(added.filter(is_waiting).map(str::to_owned).collect())
    }

    pub(super) async fn upload_lfs_files(&self, tips: &[String]) -> anyhow::Result<()> {
        let ids = Vec::from_iter(self.lfs_files_to_upload(tips).await?);
        for batch in ids.chunks(500) {
            let ids = batch.iter().map(String::as_str);
            self.git
                .run(&Vec::from_iter(["lfs", "push", "--object-id", "origin"].into_iter().chain(ids)))
                .await?;
            self.uploaded_lfs_files.borrow_mut().extend(batch.iter().cloned());
        }
        Ok(())
    }
}
