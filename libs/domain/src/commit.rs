//! A commit's id.

use serde::{Deserialize, Serialize};

/// A full SHA-1 or SHA-256 id, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CommitId(String);
crate::text_type!(CommitId);

#[derive(Debug, thiserror::Error)]
#[error("a commit's id is 40 or 64 hexadecimal digits")]
pub struct InvalidCommit;

impl std::str::FromStr for CommitId {
    type Err = InvalidCommit;

    fn from_str(text: &str) -> Result<Self, InvalidCommit> {
        let is_id = matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_id.then(|| Self(text.to_ascii_lowercase())).ok_or(InvalidCommit)
    }
}
