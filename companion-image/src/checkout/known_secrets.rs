//! Finds the changes that would put the value of one of the sandbox's own secrets on the forge.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use hangar_domain::mask::Mask;

use super::Checkout;
use super::status::{Change, to_path};
use crate::process::open_regular_file;

/// How much of the start of each changed file is searched.
const SEARCHED_BYTES: u64 = 8 * 1024 * 1024;

impl Checkout {
    /// Removes from `changes` the files that hold a secret's value. Returns them, and the staged files that do.
    pub(super) async fn take_with_known_secrets(
        &self,
        changes: &mut Vec<Change>,
    ) -> anyhow::Result<BTreeSet<PathBuf>> {
        if self.mask.is_empty() {
            return Ok(BTreeSet::new());
        }
        let holds = |mask: &Mask, path: &Path| {
            let (mut start, file) = (Vec::new(), open_regular_file(&self.folder().join(path)));
            file.and_then(|file| file.take(SEARCHED_BYTES).read_to_end(&mut start)).ok();
            mask.is_in(&String::from_utf8_lossy(&start))
        };
        let changed = changes.iter().map(|change| change.path.clone()).chain(self.staged_paths().await?);
        let mut found = BTreeSet::from_iter(changed.filter(|path| holds(&self.mask, path)));
        if !found.is_empty() {
            let mask = self.secrets_not_on_forge().await;
            found.retain(|path| holds(&mask, path));
        }
        changes.retain(|change| !found.contains(&change.path));
        Ok(found)
    }

    /// Lists the files of `tree` that hold a secret's value.
    pub async fn known_secrets_in(&self, tree: &str) -> Vec<String> {
        let files = async |mask: &Mask| self.search(mask, &["--files-with-matches", "-z", tree]).await;
        if files(&self.mask).await.is_empty() {
            return Vec::new();
        }
        let listing = files(&self.secrets_not_on_forge().await).await;
        let names = listing.split(|byte| *byte == 0).filter_map(|name| name.get(tree.len() + 1..));
        names.map(|name| to_path(name).display().to_string()).collect()
    }

    /// A Secret can also hold an ordinary word, such as a user's name. What the repository already has is no secret.
    pub async fn secrets_not_on_forge(&self) -> Mask {
        let mut published = Vec::new();
        for commit in [self.start().map(Into::into), self.forge_tip().await, Some(self.base_tip().await)]
            .into_iter()
            .flatten()
        {
            published.extend(self.search(&self.mask, &["-h", "--only-matching", "--text", &commit]).await);
        }
        self.mask.without(&String::from_utf8_lossy(&published))
    }

    /// Git fails if it finds nothing.
    async fn search(&self, mask: &Mask, options: &[&str]) -> Vec<u8> {
        if mask.is_empty() {
            return Vec::new();
        }
        let grep = ["grep", "--no-color", "--fixed-strings", "-f", "-"];
        self.git.pipe(&[&grep, options].concat(), mask.to_lines().as_bytes()).await.unwrap_or_default()
    }
}
