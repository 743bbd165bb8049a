//! Computes a cache's key from everything that the result of `setup` is taken to depend on.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use hangar_domain::cache::{CacheKey, KeyFiles};
use hangar_domain::companion::Assignment;
use serde_json::{Value, json};

use crate::checkout::TreeEntry;
use crate::environment::{Environment, Script};

/// A release that changes what is in an archive counts this up, and so ignores the caches of other releases.
const FORMAT: u32 = 1;

pub struct KeyRule {
    /// The inputs that are the same on every branch.
    fixed: Value,
    key_files: KeyFiles,
    /// The words of `setup`. A file that it names, such as `./scripts/setup.sh`, is as good as part of it.
    words: HashSet<String>,
}

impl KeyRule {
    /// `found` has the inputs that only the running sandbox knows, such as its programs.
    pub fn new(
        assignment: &Assignment,
        environment: &Environment,
        key_files: &[String],
        found: Value,
    ) -> Self {
        let (settings, setup) = (&assignment.settings, environment.setup.as_ref());
        let also_read = BTreeSet::from_iter(assignment.also_read.iter().map(|remote| remote.url.as_str()));
        let written = setup.map_or("", |script| &script.written);
        let words = written.split(|c: char| c.is_whitespace() || ";&|<>()=\"'".contains(c));
        Self {
            fixed: json!({
                "format": FORMAT, "image": settings.image, "found": found, "setup": setup.map(Script::source),
                "variables": [environment.variables, settings.env, settings.secret_env],
                "checkout": [assignment.repository.name, assignment.sparse_paths, assignment.direct, also_read],
            }),
            key_files: KeyFiles::new(key_files),
            words: words.map(|word| word.trim_start_matches("./").to_owned()).collect(),
        }
    }

    pub fn depends_on(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.words.contains(&*path) || self.key_files.covers(&path)
    }

    /// A submodule always counts, since its lock files cannot be seen from here.
    pub fn key_of(&self, tree: &[TreeEntry]) -> CacheKey {
        let counted = tree.iter().filter(|entry| entry.is_submodule || self.depends_on(&entry.path));
        let files = Vec::from_iter(counted.map(|entry| (entry.path.to_string_lossy(), &entry.id)));
        CacheKey::of(&json!([self.fixed, files]))
    }
}

/// Lists the sizes of the image's programs. A pod cannot see its image's digest, and these tell when a tag has moved.
pub fn programs() -> Value {
    let folders =
        Vec::<PathBuf>::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let sizes = entries.map(|entry| {
        (entry.path().to_string_lossy().into_owned(), entry.path().metadata().map_or(0, |found| found.len()))
    });
    json!([std::env::consts::ARCH, BTreeMap::from_iter(sizes)])
}
