//! What the agent's work amounts to, for the room to show.

use hangar_domain::companion::{ChangedFile, Changes, MAX_CHANGED_FILES, MAX_EVENT_BYTES};
use hangar_domain::text::truncate;

use super::{Checkout, tracking};

/// The agent's own settings must not choose a program to run, or another format.
const PLAIN_DIFF: [&str; 5] = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames"];
const MAX_PIECES: usize = 16;
/// Past this, a diff is not worth the memory.
const MAX_DIFF_LINES: u64 = 20_000;

impl Checkout {
    /// The branch's commit or, while it has none, the empty tree.
    pub async fn tip(&self) -> anyhow::Result<String> {
        match self.git.exact(&self.branch.full_ref()).await {
            Some(commit) => Ok(commit),
            None => self.empty_tree().await,
        }
    }

    pub(super) async fn empty_tree(&self) -> anyhow::Result<String> {
        self.git.run(&["hash-object", "-t", "tree", "/dev/null"]).await
    }

    /// Against where the branch left its base.
    pub async fn changes(&self) -> anyhow::Result<Changes> {
        let fork = match self.git.run(&["merge-base", &tracking(&self.base), &self.branch.full_ref()]).await {
            Ok(commit) => commit,
            Err(_) => self.empty_tree().await?,
        };
        Ok(summarise(&self.diff(&["--numstat", "-z"], &fork).await?))
    }

    /// In pieces that each fit a console event, and end where a file does. None if nothing has changed since `start`.
    pub async fn patch_since(&self, start: &str) -> anyhow::Result<Vec<String>> {
        let size = summarise(&self.diff(&["--numstat", "-z"], start).await?);
        let format = if size.added + size.removed > MAX_DIFF_LINES { "--stat=160" } else { "--patch" };
        Ok(pieces(&self.diff(&[format], start).await?))
    }

    async fn diff(&self, format: &[&str], since: &str) -> anyhow::Result<String> {
        // Git takes a larger file for binary, and so leaves its lines out.
        let large = ["-c", "core.bigFileThreshold=1m", "-c", "core.quotePath=false"];
        self.git.run(&[&large[..], &PLAIN_DIFF, format, &[since, &self.tip().await?, "--"]].concat()).await
    }
}

fn pieces(patch: &str) -> Vec<String> {
    let starts = patch.match_indices("\ndiff --git ").map(|(at, _)| at + 1).chain([patch.len()]);
    let (mut pieces, mut from) = (Vec::<String>::new(), 0);
    for end in starts.filter(|end| *end > 0) {
        let file = truncate(&patch[std::mem::replace(&mut from, end)..end], MAX_EVENT_BYTES);
        match pieces.last_mut().filter(|piece| piece.len() + file.len() <= MAX_EVENT_BYTES) {
            Some(piece) => piece.push_str(&file),
            None => pieces.push(file),
        }
    }
    if pieces.len() > MAX_PIECES {
        pieces.splice(MAX_PIECES.., ["The other files are left out.".to_owned()]);
    }
    pieces
}

fn summarise(numstat: &str) -> Changes {
    let file = |entry: &str| {
        let mut fields = entry.splitn(3, '\t');
        let mut lines = || fields.next().map(|count| count.parse().unwrap_or_default());
        Some(ChangedFile { added: lines()?, removed: lines()?, path: fields.next()?.to_owned() })
    };
    let files: Vec<_> = numstat.split('\0').filter_map(file).collect();
    Changes {
        total_files: files.len(),
        added: files.iter().map(|file| file.added).sum(),
        removed: files.iter().map(|file| file.removed).sum(),
        files: files.into_iter().take(MAX_CHANGED_FILES).collect(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_patch_is_split_between_files() {
        let file = format!("diff --git a/x b/x\n+{}\n", "x".repeat(30_000));
        assert_eq!(super::pieces(&file.repeat(3)), [file.repeat(2), file.clone()]);
        assert_eq!(super::pieces(&file.repeat(40)).len(), 17);
        assert!(super::pieces("").is_empty());
    }
}
