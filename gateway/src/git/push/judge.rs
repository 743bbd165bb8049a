//! The decisions about a push that the gateway makes by itself. The database decides who may push to which branch.

use gix_hash::ObjectId;
use hangar_domain::branch::{BranchName, HEADS};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_store::gateway::{Intent, Outcome, PushCommand, UpdateKind};

use crate::git::wire::commands::Command;

/// Converts a parsed command for the database, classified as a branch's creation, update or deletion, or as refused.
pub fn read_intent(command: &Command) -> PushCommand {
    PushCommand {
        name: String::from_utf8_lossy(&command.name).into_owned(),
        old: command.old.to_string(),
        new: command.new.to_string(),
        intent: intent(command).unwrap_or_else(|refusal| Intent::Refused { refusal }),
    }
}

fn intent(command: &Command) -> Result<Intent, Cause> {
    let name = str::from_utf8(&command.name)
        .map_err(|_| Cause::new(Reason::InvalidBranch, "the name is not UTF-8"))?;
    let name = name.strip_prefix(HEADS).ok_or_else(|| {
        Cause::new(Reason::NotABranch, "a sandbox may push only branches, not tags or other refs")
    })?;
    let branch = BranchName::exact(name).map_err(|error| Cause::new(Reason::InvalidBranch, error))?;
    let kind = match (command.old.is_null(), command.new.is_null()) {
        // If both ids are zero, a forge would delete the branch regardless of where it points.
        (true, true) => return Err(Cause::new(Reason::NothingToDelete, "there is no such branch to delete")),
        (false, true) => UpdateKind::Delete,
        (true, false) => UpdateKind::Create,
        (false, false) => UpdateKind::Update,
    };
    Ok(Intent::Branch { branch, kind })
}

/// Infers the outcome of a forwarded update whose report was lost, from its branch's current tip. `None` means that the
/// forge may still apply the update. `overdue` is true once the time allowed for that has passed.
pub fn infer_outcome(old: &str, new: &str, tip: Option<&ObjectId>, overdue: bool) -> Option<Outcome> {
    let points_at = |id: &str| tip.map_or(id.bytes().all(|digit| digit == b'0'), |tip| *tip == id);
    if points_at(new) {
        Some(Outcome::Accepted)
    } else if points_at(old) {
        overdue.then_some(Outcome::Rejected)
    } else {
        Some(Outcome::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(digit: &str) -> ObjectId {
        ObjectId::from_hex(digit.repeat(40).as_bytes()).unwrap()
    }

    #[test]
    fn only_plain_branches_have_an_intent() {
        let read = |old, new, name: &[u8]| match intent(&Command {
            old: id(old),
            new: id(new),
            name: name.into(),
        }) {
            Ok(Intent::Branch { kind, .. }) => format!("{kind:?}"),
            Ok(Intent::Refused { refusal }) | Err(refusal) => refusal.reason,
        };
        assert_eq!(read("0", "a", b"refs/heads/x"), "Create");
        assert_eq!(read("a", "b", b"refs/heads/x"), "Update");
        assert_eq!(read("a", "0", b"refs/heads/x"), "Delete");
        assert_eq!(read("0", "0", b"refs/heads/x"), "NothingToDelete");
        assert_eq!(read("0", "a", b"refs/tags/x"), "NotABranch");
        assert_eq!(read("0", "a", b"refs/heads/refs/heads/x"), "InvalidBranch");
        assert_eq!(read("0", "a", b"refs/heads/\xff"), "InvalidBranch");
    }

    #[test]
    fn a_lost_report_is_judged_by_the_branchs_tip() {
        let infer = |old: &str, new: &str, tip: Option<&str>, overdue| {
            infer_outcome(&old.repeat(40), &new.repeat(40), tip.map(id).as_ref(), overdue)
        };
        assert_eq!(infer("0", "a", Some("a"), false), Some(Outcome::Accepted));
        assert_eq!(infer("0", "a", None, false), None);
        assert_eq!(infer("0", "a", None, true), Some(Outcome::Rejected));
        assert_eq!(infer("0", "a", Some("b"), false), Some(Outcome::Unknown));
        assert_eq!(infer("a", "0", None, false), Some(Outcome::Accepted));
        assert_eq!(infer("a", "b", Some("a"), true), Some(Outcome::Rejected));
    }
}
