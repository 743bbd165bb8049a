//! Branch names that are safe to hand to git. Who may use one is decided in the database.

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
    /// Takes the name as it stands, as it must be taken from a push.
    pub fn exact(name: &str) -> Result<Self, InvalidBranch> {
        match flaw(name) {
            None => Ok(Self(name.to_owned())),
            Some(cause) => Err(InvalidBranch { name: crate::text::truncate(name, MAX_BYTES), cause }),
        }
    }

    pub fn full_ref(&self) -> String {
        format!("{HEADS}{self}")
    }
}

/// Takes the name as people type it: padded, or in its full form.
impl std::str::FromStr for BranchName {
    type Err = InvalidBranch;

    fn from_str(text: &str) -> Result<Self, InvalidBranch> {
        let text = text.trim();
        Self::exact(text.strip_prefix(HEADS).unwrap_or(text))
    }
}

fn flaw(name: &str) -> Option<&'static str> {
    if name.len() > MAX_BYTES {
        Some("it is longer than 200 bytes")
    } else if name.starts_with('-') {
        Some("git would read it as an option")
    } else if name == "@" || name.eq_ignore_ascii_case("HEAD") {
        Some("git would read it as the current commit")
    } else if name.split('/').any(|part| part.eq_ignore_ascii_case("refs")) {
        // `refs/heads/refs/heads/x` answers a fetch of `refs/heads/x` while that is absent.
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
