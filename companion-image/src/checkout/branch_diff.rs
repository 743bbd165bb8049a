//! The diff of the whole branch against its base, file by file.

use std::collections::HashSet;

use hangar_domain::diff::{BranchDiff, FilePatch, FileStatus, MAX_DIFF_BYTES, MAX_DIFF_FILES};

use super::Checkout;
use super::status::nul_terminated;

/// These options keep git settings that the agent made from running an external program or changing the diff's format.
const DIFF: [&str; 11] = [
    "-c",
    "core.bigFileThreshold=2m",
    "-c",
    "diff.suppressBlankEmpty=false",
    "--literal-pathspecs",
    "--no-replace-objects",
    "diff-tree",
    "-r",
    "--find-renames",
    "--no-ext-diff",
    "--no-textconv",
];
/// If all the patches together are larger than this, only the smallest files' are read, one by one.
const MAX_READ_BYTES: usize = 4 * MAX_DIFF_BYTES;
const MAX_SINGLE_READS: usize = 200;
const GENERATED_ENDINGS: [&str; 8] =
    [".lock", "-lock.json", "-lock.yaml", "go.sum", ".min.js", ".min.css", ".js.map", ".pb.go"];

impl Checkout {
    pub async fn branch_diff(&self, tip: &str) -> anyhow::Result<BranchDiff> {
        let fork = self.fork_point(&self.base_tip().await, tip).await?;
        let diff = |options: &[&'static str]| [&DIFF[..], options, &[&fork, tip, "--"]].concat();
        let listed = self.git.pipe(&diff(&["--raw", "--numstat", "-z"]), &[]).await?;
        let mut files = parse_listing(&String::from_utf8_lossy(&listed));
        let (total_files, all_patches) = (files.len(), diff(&["--patch"]));
        let all = self.git.pipe_at_most(&all_patches, &[], MAX_READ_BYTES).await?;
        match all
            .map(|all| split_patches(&String::from_utf8_lossy(&all)))
            .filter(|all| all.len() == total_files)
        {
            Some(patches) => files.iter_mut().zip(patches).for_each(|(file, patch)| file.patch = Some(patch)),
            None => {
                let mut smallest = Vec::from_iter(files.iter_mut().take(MAX_DIFF_FILES));
                smallest.sort_by_key(|file| file.added + file.removed);
                for FilePatch { path, old_path, patch, .. } in smallest.into_iter().take(MAX_SINGLE_READS) {
                    let arguments = [&all_patches[..], &[path], old_path.as_deref().as_slice()].concat();
                    let one =
                        self.git.pipe_at_most(&arguments, &[], MAX_DIFF_BYTES / MAX_SINGLE_READS * 4).await?;
                    *patch = one.map(|one| split_patches(&String::from_utf8_lossy(&one)).concat());
                }
            }
        }
        let marked = self.marked_as_generated(&files).await;
        for file in &mut files {
            file.patch.take_if(|_| file.is_binary);
            file.is_generated =
                marked.contains(&file.path) || GENERATED_ENDINGS.iter().any(|end| file.path.ends_with(end));
        }
        let mut diff = BranchDiff { commit: Some(tip.into()), total_files, files };
        diff.fit();
        Ok(diff)
    }

    async fn marked_as_generated(&self, files: &[FilePatch]) -> HashSet<String> {
        let paths = nul_terminated(files.iter().take(MAX_DIFF_FILES).map(|file| &file.path));
        if paths.is_empty() {
            return HashSet::new();
        }
        let answer = self.git.pipe(&["check-attr", "-z", "--stdin", "linguist-generated"], &paths).await;
        let answer = String::from_utf8_lossy(&answer.unwrap_or_default()).into_owned();
        let fields = Vec::from_iter(answer.split('\0'));
        fields
            .chunks_exact(3)
            .filter(|entry| ["set", "true"].contains(&entry[2]))
            .map(|entry| entry[0].into())
            .collect()
    }
}

/// Git prints each file's status, and then each file's counts in the same order.
fn parse_listing(listed: &str) -> Vec<FilePatch> {
    let (mut fields, mut files) = (listed.split('\0').peekable(), Vec::new());
    while let Some(header) = fields.next_if(|field| field.starts_with(':')) {
        let status = match header.rsplit(' ').next().and_then(|letters| letters.chars().next()) {
            Some('A') => FileStatus::Added,
            Some('D') => FileStatus::Deleted,
            Some('R') => FileStatus::Renamed,
            _ => FileStatus::Modified,
        };
        let old_path = fields.next_if(|_| status == FileStatus::Renamed).map(Into::into);
        let path = fields.next().unwrap_or_default().into();
        files.push(FilePatch {
            path,
            old_path,
            status,
            added: 0,
            removed: 0,
            is_binary: false,
            is_generated: false,
            patch: None,
        });
    }
    for file in &mut files {
        let mut counts = fields.next().unwrap_or_default().split('\t').map(|count| count.parse().ok());
        let (added, removed) = (counts.next().flatten(), counts.next().flatten());
        (file.added, file.removed, file.is_binary) =
            (added.unwrap_or(0), removed.unwrap_or(0), added.is_none());
        if file.status == FileStatus::Renamed {
            fields.nth(1);
        }
    }
    files
}

/// Returns each file's hunks. A file that became a link, or the reverse, has two sections with the same first line.
fn split_patches(all: &str) -> Vec<String> {
    let (mut patches, mut header, mut in_hunks) = (Vec::<String>::new(), "", false);
    for line in all.split_inclusive('\n') {
        if line.starts_with("diff --git ") {
            patches.extend((line != header).then(String::new));
            (header, in_hunks) = (line, false);
        }
        in_hunks |= line.starts_with("@@ ");
        if let Some(patch) = patches.last_mut().filter(|_| in_hunks) {
            patch.push_str(line);
        }
    }
    patches
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_output_of_git_gives_more_files_than_it_has_headers(
            listing in r"(:100644 0 [ADRM]\x00|:|\x00|1\t2\t|-\t-\t|\PC){0,16}",
            diff in r"(diff --git [ab]\n|@@ |\+|\n|\PC){0,16}",
        ) {
            prop_assert!(parse_listing(&listing).len() <= listing.matches(':').count());
            let patches = split_patches(&diff);
            prop_assert!(patches.len() <= diff.matches("diff --git ").count());
            prop_assert!(patches.iter().all(|patch| patch.is_empty() || patch.starts_with("@@ ")));
        }
    }
}
