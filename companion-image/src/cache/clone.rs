//! Caches the clone, so that a new sandbox fetches only what is new.

use std::path::{Path, PathBuf};

use hangar_domain::cache::{CacheKey, Part};
use hangar_domain::companion::Assignment;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::transfer::{self, Miss};
use crate::checkout::Route;

/// With these parts of `.git`, another clone can use it as a reference.
const PARTS: [&str; 7] = ["HEAD", "config", "packed-refs", "refs", "reftable", "objects", "lfs"];

#[derive(Serialize, Deserialize)]
struct CloneNote {
    /// A partial clone lacks objects that a full one must have.
    is_partial: bool,
}

pub async fn store(
    route: &Route,
    assignment: &Assignment,
    key: &CacheKey,
    git_dir: &Path,
) -> anyhow::Result<()> {
    let mut paths = Vec::new();
    for entry in
        PARTS.iter().map(|part| git_dir.join(part)).filter(|path| path.exists()).flat_map(WalkDir::new)
    {
        paths.push(PathBuf::from(entry?.path().strip_prefix(git_dir)?));
    }
    let note = CloneNote { is_partial: assignment.clone_filter.is_some() };
    transfer::upload(route, (Part::Clone, key), note, git_dir.into(), paths).await
}

/// Unpacks the cached clone, if there is one, into a temporary folder in `workspace`.
pub async fn fetch(route: &Route, assignment: &Assignment, workspace: &Path) -> Result<TempDir, Miss> {
    if !assignment.has_cached_clone {
        return Err(Miss::Absent);
    }
    let folder = TempDir::new_in(workspace).map_err(anyhow::Error::from)?;
    let note: CloneNote =
        transfer::download(route, "clone", folder.path().into(), vec![folder.path().into()]).await?;
    if note.is_partial && assignment.clone_filter.is_none() { Err(Miss::Absent) } else { Ok(folder) }
}
