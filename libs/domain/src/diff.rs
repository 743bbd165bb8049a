//! The diff of a whole branch against its base.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::scrub::scrub;

pub const MAX_DIFF_FILES: usize = 3000;
/// The size limit for all of a diff's patches together. The largest are left out first.
pub const MAX_DIFF_BYTES: usize = 6 * 1024 * 1024;

/// What a session's branch on the forge changes, since it left its base.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct BranchDiff {
    /// The branch's tip when a turn last looked. Null if nothing has been pushed.
    pub commit: Option<String>,
    pub total_files: usize,
    /// The changed files, up to the first 3,000.
    pub files: Vec<FilePatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FilePatch {
    pub path: String,
    /// The path that a renamed file had before.
    pub old_path: Option<String>,
    pub status: FileStatus,
    pub added: u64,
    pub removed: u64,
    /// True for a binary file, and for any file of over 2 MiB.
    pub is_binary: bool,
    /// True for a lock file, a minified file, and one that `.gitattributes` marks as generated.
    pub is_generated: bool,
    /// The file's hunks in git's unified format. Null if it is binary, or does not fit in the 6 MiB that all patches
    /// share.
    pub patch: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FileStatus {
    Added,
    Modified,
    Renamed,
    Deleted,
}

impl BranchDiff {
    /// Applies the limits, so that a large file costs only its own patch.
    pub fn fit(&mut self) {
        self.files.truncate(MAX_DIFF_FILES);
        let mut patches = Vec::from_iter(self.files.iter_mut().map(|file| &mut file.patch));
        patches.sort_by_key(|patch| patch.as_ref().map(String::len));
        let mut bytes = 0;
        for patch in patches {
            bytes += patch.as_ref().map_or(0, String::len);
            patch.take_if(|_| bytes > MAX_DIFF_BYTES);
        }
    }

    pub fn scrub(&mut self) {
        for FilePatch { path, old_path, patch, .. } in &mut self.files {
            for text in [path].into_iter().chain(old_path).chain(patch) {
                *text = scrub(text);
            }
        }
    }
}
