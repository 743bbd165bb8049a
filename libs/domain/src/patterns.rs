//! Validates the patterns that people write in a Repository.

use crate::branch::{BranchName, HEADS};
use crate::outcome::Cause;
use crate::reason::Reason;

/// Normalizes a `protectedBranches` pattern. A pattern that cannot match any branch is rejected, because it would
/// silently protect nothing.
pub fn protected_branch(text: &str) -> Result<String, Cause> {
    let text = text.trim();
    let text = text.strip_prefix(HEADS).unwrap_or(text);
    let pattern = if text.ends_with('/') { format!("{text}*") } else { text.to_owned() };
    match BranchName::exact(&pattern.replace(['*', '?'], "x")) {
        Ok(_) if !pattern.contains(['{', '}']) => Ok(pattern),
        _ => Err(Cause::new(
            Reason::InvalidPattern,
            format!("{text:?} in protectedBranches is not a branch's name with * or ? in it"),
        )),
    }
}

/// Normalizes a `protectedPaths` pattern. One in a syntax that Hangar lacks is rejected, because it would silently
/// protect nothing.
pub fn protected_path(text: &str) -> Result<String, Cause> {
    let parts = Vec::from_iter(text.trim().split('/').filter(|part| !["", "."].contains(part)));
    let pattern = parts.join("/");
    if parts.is_empty()
        || parts.contains(&"..")
        || pattern.starts_with('!')
        || pattern.contains(['{', '?', '\\'])
    {
        let message =
            format!("{text:?} in protectedPaths is not a path in the repository; its only wildcard is *");
        return Err(Cause::new(Reason::InvalidPattern, message));
    }
    Ok(pattern)
}
