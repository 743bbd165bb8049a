//! Branch names that are safe to pass to git. The database decides who may use a branch.

use serde::{Deserialize, Serialize};

pub const MAX_BYTES: usize = 200;
pub const HEADS: &str = "refs/heads/";

/// A branch's name, without `refs/heads/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BranchName(String);
crate::text_type!(BranchName);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} cannot be a branch's name: {cause}")]
pub struct InvalidBranch {
    name: String,
    cause: &'static str,
}

impl BranchName {
    /// Validates a name without trimming or normalising it, as a name that comes from a push requires.
    pub fn exact(name: &str) -> Result<Self, InvalidBranch> {
        match invalid_reason(name) {
            None => Ok(Self(name.to_owned())),
            Some(cause) => Err(InvalidBranch { name: crate::text::truncate(name, MAX_BYTES), cause }),
        }
    }

    pub fn full_ref(&self) -> String {
        format!("{HEADS}{self}")
    }
}

/// Parses a name that a person typed. Surrounding whitespace and a `refs/heads/` prefix are removed.
impl std::str::FromStr for BranchName {
    type Err = InvalidBranch;

    fn from_str(text: &str) -> Result<Self, InvalidBranch> {
        let text = text.trim();
        Self::exact(text.strip_prefix(HEADS).unwrap_or(text))
    }
}

/// Returns why `name` is not a valid branch name, or `None` if it is valid.
fn invalid_reason(name: &str) -> Option<&'static str> {
    if name.len() > MAX_BYTES {
        Some("it is longer than 200 bytes")
    } else if name.starts_with('-') {
        Some("git would read it as an option")
    } else if name == "@" || name.eq_ignore_ascii_case("HEAD") {
        Some("git would read it as the current commit")
    } else if name.split('/').any(|part| part.eq_ignore_ascii_case("refs")) {
        // If `refs/heads/x` does not exist, git resolves a fetch of it to `refs/heads/refs/heads/x`.
        Some("a part named refs lets it pose as another ref")
    } else if name.contains(|c: char| c.is_whitespace() || crate::text::is_invisible(c)) {
        Some("it holds a space or an invisible character")
    } else if gix_validate::reference::name(format!("{HEADS}{name}").as_str().into()).is_err() {
        Some("git does not allow it (see git check-ref-format)")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_forms_mean_the_clean_name() {
        for text in ["feature/login", " feature/login\r\n", "refs/heads/feature/login"] {
            assert_eq!(text.parse::<BranchName>().unwrap().as_str(), "feature/login");
        }
    }

    #[test]
    fn odd_names_that_git_allows_are_kept() {
        for name in ["a$(id)", "a;b", "100%", "größe", "a_b", "x'y"] {
            assert_eq!(BranchName::exact(name).unwrap().as_str(), name);
        }
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (name, cause) in [
            ("-f", "an option"),
            ("HEAD", "current commit"),
            ("refs/heads/new", "pose as another ref"),
            ("a/Refs/b", "pose as another ref"),
            ("a\u{202e}b", "invisible"),
            ("a b", "a space"),
            ("", "git does not allow"),
            ("a..b", "git does not allow"),
            ("a/", "git does not allow"),
            ("a.lock", "git does not allow"),
            (&"x".repeat(201), "longer than 200"),
        ] {
            let error = BranchName::exact(name).unwrap_err().to_string();
            assert!(error.contains(cause), "{name}: {error}");
        }
    }
}
