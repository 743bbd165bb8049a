//! Reads `git status`, to find how the working files differ from the index.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git::Git;

const SUBMODULE_MODE: &str = "160000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Untracked,
    /// An untracked folder that is a git repository of its own.
    NestedRepository,
    /// A new file that the agent has staged.
    Added,
    /// The contents differ from the index, and the mode does not.
    Modified,
    /// The mode or the type differs, or the file has a merge conflict.
    Replaced,
    Deleted,
    Submodule {
        has_moved: bool,
        has_changes: bool,
    },
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub path: PathBuf,
    pub state: State,
    /// The id of the object that the index has for the path. It is empty if there is none.
    pub indexed: String,
}

impl Git {
    pub async fn status(&self) -> anyhow::Result<Vec<Change>> {
        let arguments = [
            "status",
            "--porcelain=v2",
            "-z",
            "--untracked-files=all",
            "--no-renames",
            "--ignore-submodules=none",
        ];
        Ok(self.pipe(&arguments, &[]).await?.split(|byte| *byte == 0).filter_map(parse).collect())
    }
}

fn parse(entry: &[u8]) -> Option<Change> {
    let field_count = match entry.first()? {
        b'?' => 1,
        b'1' => 8,
        b'u' => 10,
        _ => return None,
    };
    let mut parts: Vec<_> = entry.splitn(field_count + 1, |byte| *byte == b' ').collect();
    let path = parts.pop()?;
    let fields: Vec<_> = parts.into_iter().map(|field| str::from_utf8(field).unwrap_or_default()).collect();
    let (state, indexed) = match fields[..] {
        ["?"] if path.ends_with(b"/") => (State::NestedRepository, ""),
        ["?"] => (State::Untracked, ""),
        ["1", codes, submodule, _, index_mode, mode, _, indexed] => {
            let state = match codes.as_bytes() {
                [_, b'D'] => State::Deleted,
                _ if mode == SUBMODULE_MODE && index_mode == SUBMODULE_MODE => State::Submodule {
                    has_moved: submodule.contains('C'),
                    has_changes: submodule.contains(['M', 'U']),
                },
                [b'A', _] | [_, b'A'] => State::Added,
                [_, b'.'] => return None,
                _ if mode == index_mode => State::Modified,
                _ => State::Replaced,
            };
            (state, indexed)
        }
        ["u", _, _, _, _, _, "000000", ..] => (State::Deleted, ""),
        _ => (State::Replaced, ""),
    };
    Some(Change { path: to_path(path.strip_suffix(b"/").unwrap_or(path)), state, indexed: indexed.into() })
}

pub fn to_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Joins paths as input for a git command that takes `-z`.
pub fn nul_terminated(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_ref().as_os_str().as_bytes(), b"\0"].concat()).collect()
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_path_is_always_the_end_of_its_entry(entry in r"[?1u#] ((\.M|A\.|\.D|SCMU|100644|160000|000000|\PC) ){0,11}\PC{0,3}") {
            if let Some(change) = parse(entry.as_bytes()) {
                prop_assert!(entry.strip_suffix('/').unwrap_or(&entry).ends_with(change.path.to_str().unwrap()));
            }
        }
    }
}
