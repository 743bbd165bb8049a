//! The records of branches, and the audit log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ids::{DispatchId, SandboxId, SessionId};

/// A branch that was created through Hangar, or that a session or job holds.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Branch {
    /// The name of a Repository resource for this repository. Null if none exists any more.
    pub repository: Option<String>,
    /// The repository's host and path.
    pub repository_identity: String,
    pub branch: String,
    pub creator: Option<Creator>,
    pub hold: Option<Hold>,
    /// The commit that the branch pointed to when Hangar last saw it.
    pub last_commit: Option<String>,
}

/// A record of whose sandbox created a branch.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Creator {
    /// The creator's email address. Null if the sandbox belonged to no person.
    pub person: Option<String>,
    pub session_id: SessionId,
    pub sandbox_id: SandboxId,
    pub dispatch_id: Option<DispatchId>,
    pub first_commit: String,
    pub created_at: Timestamp,
    /// True while it is not known whether the push that creates the branch succeeded. Meanwhile the branch counts as
    /// created.
    pub pending: bool,
}

/// The reservation of a branch for one session or job, which lasts until that session or job ends.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    pub person: Option<String>,
    pub session_id: SessionId,
    pub since: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Timestamp,
    pub action: String,
    /// The person who acted. For a push, this is the person that the sandbox belongs to.
    pub person: Option<String>,
    /// The person who requested the dispatch that was running at the time.
    pub asked_by: Option<String>,
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub session_id: Option<SessionId>,
    pub sandbox_id: Option<SandboxId>,
    pub dispatch_id: Option<DispatchId>,
    #[serde(rename = "ref")]
    pub ref_name: Option<String>,
    pub old_commit: Option<String>,
    pub new_commit: Option<String>,
    #[schema(value_type = Object)]
    pub detail: serde_json::Value,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BranchFilter {
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// The email address of the person who created or holds the branch.
    pub person: Option<String>,
    pub held: Option<bool>,
    /// Lets the filters take part of a name. A person's or a repository's whole name still matches only that one.
    pub partial: Option<bool>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    pub action: Option<String>,
    /// The address of someone who acted, who asked for the work, or whose place on the roster changed.
    pub person: Option<String>,
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// The id of any commit that a push brought to the forge, or its first seven or more digits.
    pub commit: Option<String>,
    pub session: Option<SessionId>,
    pub dispatch: Option<DispatchId>,
    /// The first day to include, as `2030-01-31` in UTC, or an RFC 3339 time.
    pub from: Option<String>,
    /// The last day to include, or an RFC 3339 time before which to stop.
    pub to: Option<String>,
    /// Lets the filters take part of a name. A person's or a repository's whole name still matches only that one.
    pub partial: Option<bool>,
}
