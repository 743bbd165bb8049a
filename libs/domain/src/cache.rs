//! The setup cache: its parts, its keys, and the files on which a key depends.

use regex::RegexSet;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::text::glob_as_regex;

const LOCK_FILES: [&str; 14] = [
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock*",
    "uv.lock",
    "poetry.lock",
    "Pipfile.lock",
    "requirements*.txt",
    "Cargo.lock",
    "go.sum",
    "Gemfile.lock",
    "composer.lock",
    "gradle.lockfile",
];

/// A cache has two archives, because a sandbox needs the clone before it can know its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Clone,
    /// What `setup` wrote.
    Setup,
}

/// A hash of everything that the result of `setup` depends on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CacheKey(String);
crate::text_type!(CacheKey);

impl CacheKey {
    pub fn of(inputs: &serde_json::Value) -> Self {
        Self(hex::encode(Sha256::digest(inputs.to_string())))
    }
}

impl std::str::FromStr for CacheKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hash = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then(|| Self(text.into())).ok_or("a cache's key has 64 hex digits")
    }
}

/// A sandbox's request that a cache be built.
#[derive(Serialize, Deserialize)]
pub struct CacheRequest {
    /// The key of the default branch.
    pub key: CacheKey,
    /// True if the sandbox could not unpack what it got.
    pub is_damaged: bool,
}

/// Matches paths against `cache.keyFiles`. It holds `None` if the patterns are too large to compile, and every file
/// then counts.
pub struct KeyFiles(Option<RegexSet>);

impl KeyFiles {
    /// With no patterns, the lock files count. As in `.gitignore`, a pattern with no slash matches in any folder.
    pub fn new(patterns: &[String]) -> Self {
        let own = patterns.iter().map(|pattern| pattern.trim().trim_end_matches('/'));
        let globs = own.chain(LOCK_FILES.into_iter().filter(|_| patterns.is_empty())).flat_map(|pattern| {
            let is_anywhere = pattern.starts_with("**/") || !pattern.contains('/');
            let path = pattern.trim_start_matches("**/").trim_start_matches("./").trim_start_matches('/');
            let path = path.replace("/**/", "/*");
            let folders = [Some(""), is_anywhere.then_some("*/")].into_iter().flatten();
            folders.flat_map(move |folder| [format!("{folder}{path}"), format!("{folder}{path}/*")])
        });
        Self(RegexSet::new(globs.map(|glob| glob_as_regex(&glob))).ok())
    }

    pub fn covers(&self, path: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.is_match(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_files_are_the_lock_files_in_any_folder_unless_others_are_named() {
        let paths = ["uv.lock", "web/yarn.lock", "tools/a.sh", "web/tools/b.sh", "Makefile", "web/Makefile"];
        let covered = |patterns: &[&str]| {
            let files = KeyFiles::new(&Vec::from_iter(patterns.iter().map(ToString::to_string)));
            Vec::from_iter(paths.into_iter().filter(|path| files.covers(path))).join(" ")
        };
        assert_eq!(covered(&[]), "uv.lock web/yarn.lock");
        assert_eq!(covered(&["./tools/", " /Makefile"]), "tools/a.sh Makefile");
        assert_eq!(covered(&["**/Makefile", "tools/**/*.sh"]), "tools/a.sh Makefile web/Makefile");
        assert_eq!(covered(&["*.sh"]), "tools/a.sh web/tools/b.sh");
    }
}
