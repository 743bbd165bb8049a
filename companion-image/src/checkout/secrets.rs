//! Finds the secrets that would make the gateway refuse a push, before the push is made.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use hangar_domain::secrets;

use super::Checkout;
use crate::process::open_regular_file;

/// How much of the start of each new file is searched.
const SEARCHED_BYTES: u64 = 1024 * 1024;
const MAX_DIFF_BYTES: usize = 8 * 1024 * 1024;

impl Checkout {
    fn is_scanned(&self, path: &Path) -> bool {
        let allowed = self.route.as_ref().and_then(|(_, assignment)| assignment.secret_paths.as_ref());
        allowed.is_some_and(|allowed| !secrets::is_allowed(&path.to_string_lossy(), allowed))
    }

    /// Returns those of the new files that hold a secret which has not merely moved there from another file.
    pub(super) async fn with_new_secrets(&self, new_files: Vec<&Path>) -> HashSet<PathBuf> {
        let read = |path: &Path| {
            let mut start = Vec::new();
            let file = open_regular_file(&self.folder().join(path));
            file.and_then(|file| file.take(SEARCHED_BYTES).read_to_end(&mut start)).ok();
            start
        };
        let scanned = new_files.into_iter().filter(|path| self.is_scanned(path));
        let suspects: Vec<_> = scanned.filter(|path| secrets::find(&read(path)).is_some()).collect();
        if suspects.is_empty() {
            return HashSet::new();
        }
        let moved = self.secrets_in_diff(&["HEAD"]).await.1;
        let has_new =
            |path: &&Path| secrets::find_all(&read(path)).any(|secret| !moved.contains(&secret.identity));
        suspects.into_iter().filter(has_new).map(PathBuf::from).collect()
    }

    /// Describes each secret that `tree` adds to the commit at which the checkout started.
    pub async fn secrets_added_by(&self, tree: &str) -> anyhow::Result<Vec<String>> {
        let start = self.start_or_empty_tree().await?;
        let (added, removed) = self.secrets_in_diff(&[&start, tree]).await;
        let new = added
            .into_iter()
            .filter(|(path, secret)| self.is_scanned(path) && !removed.contains(&secret.identity));
        Ok(new.map(|(path, secret)| format!("{} holds {}", path.display(), secret.kind)).collect())
    }

    /// Returns the secrets on a diff's added lines, and the identities of those on its removed lines. A diff that is
    /// too large yields none, which leaves the decision to the gateway.
    async fn secrets_in_diff(&self, range: &[&str]) -> (Vec<(PathBuf, secrets::Secret)>, HashSet<[u8; 32]>) {
        let options =
            ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--no-prefix", "-U0"];
        let diff = self.git.pipe_at_most(&[&options[..], range, &["--"]].concat(), &[], MAX_DIFF_BYTES).await;
        let diff = diff.ok().flatten().unwrap_or_default();
        let (mut added, mut removed) = (Vec::new(), HashSet::new());
        for file in String::from_utf8_lossy(&diff).split("\ndiff --git ") {
            let side =
                |sign| Vec::from_iter(file.lines().filter_map(|line| line.strip_prefix(sign))).join("\n");
            let path = file.lines().find_map(|line| line.strip_prefix("+++ ")).unwrap_or_default().trim_end();
            added.extend(secrets::find_all(side('+').as_bytes()).map(|secret| (path.into(), secret)));
            removed.extend(secrets::find_all(side('-').as_bytes()).map(|secret| secret.identity));
        }
        (added, removed)
    }
}
