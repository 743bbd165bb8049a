//! Matches paths against a Repository's `protectedPaths`. Letter case is ignored, since on some machines a checkout
//! would put `.GitHub` and `.github` in one folder.

use regex::RegexSet;

use crate::text::glob_as_regex;

pub struct ProtectedPaths {
    /// `None` if the patterns are too large to compile. Every path then counts as protected.
    patterns: Option<RegexSet>,
    /// The part of each pattern that comes before its first wildcard.
    starts: Vec<String>,
}

impl ProtectedPaths {
    pub fn new(patterns: &[String]) -> Self {
        let patterns = Vec::from_iter(patterns.iter().map(|pattern| pattern.to_lowercase()));
        let with_contents =
            |pattern: &String| [glob_as_regex(pattern), glob_as_regex(&format!("{pattern}/*"))];
        Self {
            patterns: RegexSet::new(patterns.iter().flat_map(with_contents)).ok(),
            starts: patterns.iter().filter_map(|pattern| pattern.split('*').next()).map(Into::into).collect(),
        }
    }

    /// True if a pattern names the file or a folder above it. It is also true for a file, such as a symbolic link, in
    /// the place of a protected folder.
    pub fn covers(&self, path: &str) -> bool {
        let path = path.to_lowercase();
        self.patterns.as_ref().is_none_or(|patterns| patterns.is_match(&path))
            || self.starts.iter().any(|start| start.starts_with(&format!("{path}/")))
    }

    /// False if no file in this folder can be protected.
    pub fn reaches_into(&self, folder: &str) -> bool {
        let folder = format!("{}/", folder.to_lowercase());
        self.starts.iter().any(|start| start.starts_with(&folder) || folder.starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_its_files_its_folders_and_whatever_takes_their_place() {
        let protected = ProtectedPaths::new(&[".github/workflows/*".into(), "deploy".into()]);
        for path in [".github/workflows/ci.yml", ".GitHub/Workflows/a/b.yml", ".github", "deploy/a", "deploy"]
        {
            assert!(protected.covers(path), "{path}");
        }
        for path in [".github/CODEOWNERS", "docs/.github/workflows/ci.yml", "deployment"] {
            assert!(!protected.covers(path), "{path}");
        }
        assert_eq!(
            [".github", "deploy/a", "src"].map(|folder| protected.reaches_into(folder)),
            [true, true, false]
        );
        assert!(ProtectedPaths::new(&["*.tf".into()]).reaches_into("src"));
    }
}
