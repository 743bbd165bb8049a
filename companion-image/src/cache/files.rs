//! Finds the files that `setup` wrote, and searches them for secrets.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use walkdir::WalkDir;

use crate::process::open_regular_file;

/// Tools install themselves in these parts of `.git`. The rest of it belongs to the session's own clone.
const CACHED_IN_GIT_DIR: [&str; 2] = ["hooks", "hangar-tools"];

/// Lists what is under `roots`, each folder before its contents.
pub fn list(roots: &[PathBuf], git_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        entry.path().parent() != Some(git_dir)
            || CACHED_IN_GIT_DIR.iter().any(|name| entry.file_name() == *name)
    };
    let entries =
        roots.iter().flat_map(|root| WalkDir::new(root).min_depth(1).into_iter().filter_entry(is_wanted));
    let (mut seen, mut paths) = (HashSet::new(), Vec::new());
    for entry in entries {
        // One root may be inside another.
        paths.extend(Some(entry?.into_path()).filter(|path| seen.insert(path.clone())));
    }
    Ok(paths)
}

/// Returns the first of `paths` that has one of `secrets` in its name, its contents or its link.
pub fn find_secret<'a>(paths: &'a [PathBuf], secrets: &AhoCorasick) -> io::Result<Option<&'a Path>> {
    for path in paths {
        let found = path.symlink_metadata()?;
        let is_inside = if found.is_symlink() {
            secrets.is_match(path.read_link()?.as_os_str().as_bytes())
        } else {
            found.is_file()
                && secrets.stream_find_iter(open_regular_file(path)?).next().transpose()?.is_some()
        };
        if is_inside || secrets.is_match(path.as_os_str().as_bytes()) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// True for the `.git` file of a submodule or a worktree, which points into the part of the clone that is not cached.
pub fn points_into_clone(path: &Path) -> bool {
    let mut start = [0; 7];
    path.ends_with(".git")
        && open_regular_file(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && &start == b"gitdir:"
}
