//! Finds the changes that would put the value of one of the sandbox's own secrets on the forge.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Checkout;
use super::status::{Change, to_path};

const SEARCHED_BYTES: usize = 8 * 1024 * 1024;

impl Checkout {
    /// Removes from `changes` the files that have gained a secret's value since the last commit. Returns them, and the
    /// staged files that have.
    pub(super) async fn take_with_known_secrets(&self, changes: &mut Vec<Change>) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        for path in self.files_with_known_secrets(&["--untracked"]).await {
            let content = self.git.process_env.read_file(&path, SEARCHED_BYTES).await.unwrap_or_default();
            if self.mask.is_added(&self.text_at("HEAD", &path).await, &String::from_utf8_lossy(&content)) {
                found.insert(path);
            }
        }
        changes.retain(|change| !found.contains(&change.path));
        found
    }

    /// Lists the files of `tree` that have gained a secret's value since the commit at which the checkout started.
    pub async fn known_secrets_added_by(&self, tree: &str) -> anyhow::Result<Vec<String>> {
        let mut found = Vec::new();
        for name in self.files_with_known_secrets(&[tree]).await {
            let path = name.to_string_lossy().replacen(&format!("{tree}:"), "", 1);
            let before = self.text_at(&self.start_or_empty_tree().await?, path.as_ref()).await;
            if self.mask.is_added(&before, &self.text_at(tree, path.as_ref()).await) {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// Git fails if it finds nothing.
    async fn files_with_known_secrets(&self, place: &[&str]) -> Vec<PathBuf> {
        if self.mask.is_empty() {
            return Vec::new();
        }
        let search = ["grep", "--no-color", "--files-with-matches", "-z", "--fixed-strings", "-f", "-"];
        let listing = self.git.pipe(&[&search, place].concat(), self.mask.to_lines().as_bytes()).await;
        listing
            .unwrap_or_default()
            .split(|byte| *byte == 0)
            .filter(|path| !path.is_empty())
            .map(to_path)
            .collect()
    }

    async fn text_at(&self, revision: &str, path: &Path) -> String {
        let object = format!("{revision}:{}", path.display());
        let content = self.git.pipe_at_most(&["cat-file", "blob", &object], &[], SEARCHED_BYTES).await;
        String::from_utf8_lossy(&content.ok().flatten().unwrap_or_default()).into_owned()
    }
}
