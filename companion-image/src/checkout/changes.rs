//! Diffs and summaries of the agent's work, for the room to show.

use hangar_domain::companion::{ChangedFile, Changes, MAX_CHANGED_FILES, MAX_EVENT_BYTES};
use hangar_domain::text::truncate;

use super::{Checkout, tracking_ref};

/// These options keep git settings that the agent made from running an external program or changing the diff's format.
const PLAIN_DIFF: [&str; 5] = ["--literal-pathspecs", "diff", "--no-ext-diff", "--no-textconv", "--no-color"];
const MAX_PIECES: usize = 16;
/// To save memory, a diff with more changed lines than this is shown as a summary and the patches of its smallest files.
const MAX_DIFF_LINES: u64 = 20_000;

impl Checkout {
    /// Returns the branch's tip, or the empty tree if the branch has no commit yet.
    pub async fn tip(&self) -> anyhow::Result<String> {
        match self.git.resolve_ref(&self.branch.full_ref()).await {
            Some(commit) => Ok(commit),
            None => self.empty_tree().await,
        }
    }

    pub(super) async fn empty_tree(&self) -> anyhow::Result<String> {
        self.git.run(&["hash-object", "-t", "tree", "/dev/null"]).await
    }

    /// The commit that the checkout started from, or the empty tree if there was none.
    pub async fn start_or_empty_tree(&self) -> anyhow::Result<String> {
        match self.start() {
            Some(start) => Ok(start.into()),
            None => self.empty_tree().await,
        }
    }

    /// Summarizes what `tip` changes since its merge base with the base branch.
    pub async fn changes_of(&self, tip: &str) -> anyhow::Result<Changes> {
        self.changes_between(&self.base_tip().await, tip).await
    }

    /// The base of a continued branch may have been merged and deleted since. The default branch then stands in for it.
    pub(super) async fn base_tip(&self) -> String {
        self.git.resolve_ref(&tracking_ref(&self.base)).await.unwrap_or("refs/remotes/origin/HEAD".into())
    }

    /// Returns the merge base of two commits, or the empty tree if they have none.
    pub(super) async fn fork_point(&self, other: &str, tip: &str) -> anyhow::Result<String> {
        match self.git.run(&["merge-base", other, tip]).await {
            Ok(commit) => Ok(commit),
            Err(_) => self.empty_tree().await,
        }
    }

    /// Summarizes what the checkout's branch has and the forge's branch lacks.
    pub async fn unpushed_changes(&self) -> anyhow::Result<Changes> {
        let on_forge = self.forge_tip().await.unwrap_or_else(|| tracking_ref(&self.base));
        self.changes_between(&on_forge, &self.tip().await?).await
    }

    async fn changes_between(&self, other: &str, tip: &str) -> anyhow::Result<Changes> {
        let fork = self.fork_point(other, tip).await?;
        let files =
            parse_numstat(&self.diff(&["--find-renames", "--numstat", "-z", &fork, tip, "--"]).await?);
        Ok(Changes {
            total_files: files.len(),
            added: files.iter().map(|file| file.added).sum(),
            removed: files.iter().map(|file| file.removed).sum(),
            files: files.into_iter().take(MAX_CHANGED_FILES).collect(),
        })
    }

    /// Returns the diff since `start`, split between files into pieces that each fit in a console event. There are no
    /// pieces if nothing has changed.
    pub async fn patch_since(&self, start: &str) -> anyhow::Result<Vec<String>> {
        let tip = self.tip().await?;
        let diff = async |format: &[&str], paths: &[&str]| {
            self.diff(&[&["--no-renames"], format, &[start, &tip, "--"], paths].concat()).await
        };
        let files = parse_numstat(&diff(&["--numstat", "-z"], &[]).await?);
        if files.iter().map(changed_lines).sum::<u64>() <= MAX_DIFF_LINES {
            return Ok(split_patch(&diff(&["--patch"], &[]).await?));
        }
        let mut shown = diff(&["--stat=160"], &[]).await?;
        let smallest = smallest_files(&files);
        if !smallest.is_empty() {
            shown = format!("{shown}\n{}", diff(&["--patch"], &smallest).await?);
        }
        Ok(split_patch(&shown))
    }

    async fn diff(&self, arguments: &[&str]) -> anyhow::Result<String> {
        // Git treats a file over this threshold as binary, and so leaves its lines out of the diff.
        let large = ["-c", "core.bigFileThreshold=1m", "-c", "core.quotePath=false"];
        self.git.run(&[&large[..], &PLAIN_DIFF, arguments].concat()).await
    }
}

fn split_patch(patch: &str) -> Vec<String> {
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

fn changed_lines(file: &ChangedFile) -> u64 {
    file.added + file.removed
}

/// Returns the paths of as many of the smallest files as fit in the limit on lines.
fn smallest_files(files: &[ChangedFile]) -> Vec<&str> {
    let mut by_size = Vec::from_iter(files);
    by_size.sort_by_key(|file| changed_lines(file));
    let mut lines = 0;
    let fitting = by_size.into_iter().take(MAX_CHANGED_FILES).take_while(|file| {
        lines += changed_lines(file);
        lines <= MAX_DIFF_LINES
    });
    fitting.map(|file| &*file.path).collect()
}

/// A renamed file's entry has no path. Its old path and its new path follow as fields of their own.
fn parse_numstat(numstat: &str) -> Vec<ChangedFile> {
    let mut fields = numstat.split('\0');
    let next_file = || {
        let mut parts = fields.next()?.splitn(3, '\t');
        let mut lines = || parts.next().map(|count| count.parse().unwrap_or_default());
        let (added, removed) = (lines()?, lines()?);
        let path = Some(parts.next()?).filter(|path| !path.is_empty()).or_else(|| fields.nth(1))?;
        Some(ChangedFile { added, removed, path: path.to_owned() })
    };
    std::iter::from_fn(next_file).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_patch_is_split_between_files() {
        let file = format!("diff --git a/x b/x\n+{}\n", "x".repeat(30_000));
        assert_eq!(super::split_patch(&file.repeat(3)), [file.repeat(2), file.clone()]);
        assert_eq!(super::split_patch(&file.repeat(40)).len(), 17);
        assert!(super::split_patch("").is_empty());
    }
}
