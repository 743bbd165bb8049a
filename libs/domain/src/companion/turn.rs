//! A dispatch that a companion has claimed, and the news that reaches it while it runs.

use serde::{Deserialize, Serialize};

use crate::attachment::AgentFile;
use crate::commit::CommitId;
use crate::email::Email;
use crate::ids::DispatchId;
use crate::inbox::InboxItem;
use crate::options::DispatchOptions;
use crate::outcome::Cause;
use crate::reason::Reason;

/// A dispatch that this companion has claimed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: DispatchId,
    pub brief: String,
    pub asker: Option<Email>,
    /// Where the session's branch pointed when Hangar last saw it.
    pub last_seen: Option<CommitId>,
    #[serde(default)]
    pub options: DispatchOptions,
    /// The request itself, if it has the form of a command.
    pub command: Option<String>,
    /// The session's attachments, newest first.
    #[serde(default)]
    pub files: Vec<AgentFile>,
    /// If this is set, the companion reverts these commits, and the agent does not run.
    pub undo: Option<CommitRange>,
}

/// The commits after `from`, up to and including `to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitRange {
    pub from: CommitId,
    pub to: CommitId,
}

/// A change that someone outside the session made to its branch, found when the companion fetched before a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum OutsideChange {
    FastForwarded {
        commit: CommitId,
    },
    /// The checkout already has the commit, from a fresh clone or from the agent's own pull.
    AlreadyIncluded {
        commit: CommitId,
    },
    Diverged {
        commit: CommitId,
    },
    Deleted,
}

impl OutsideChange {
    /// Describes the change. The agent, the console and the resource's status all get this same text.
    pub fn news(&self) -> Cause {
        let moved = |commit: &CommitId, outcome| {
            format!("someone outside this session moved its branch to {:.12}; {outcome}", commit.as_str())
        };
        match self {
            Self::FastForwarded { commit } => {
                Cause::new(Reason::FastForwarded, moved(commit, "the checkout has been fast-forwarded to it"))
            }
            Self::AlreadyIncluded { commit } => {
                Cause::new(Reason::AlreadyIncluded, moved(commit, "the checkout already includes it"))
            }
            Self::Diverged { commit } => Cause::new(
                Reason::Diverged,
                moved(
                    commit,
                    "the checkout has diverged from it, and must be merged with it or rebased on it before a push",
                ),
            ),
            Self::Deleted => Cause::new(
                Reason::Deleted,
                "the session's branch was deleted on the forge; new commits will create it again",
            ),
        }
    }
}

/// A summary of what people and the gateway have sent to a running turn. When it changes, an [`EventReceipt`] has news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnState {
    pub cancel: bool,
    /// How many items the inbox has had, read or not.
    pub items: u32,
    pub notices: u32,
}

/// The response to an [`EventBatch`](super::EventBatch).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventReceipt {
    /// True if someone has asked to cancel the dispatch.
    pub cancel: bool,
    /// The gateway's notices for the console since this turn began, such as a host that it refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// What people have sent to the turn, in order. An item is repeated until the companion reports that it was read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inbox: Vec<InboxItem>,
}
