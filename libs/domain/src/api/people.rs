//! People, their tokens and their companions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::email::Email;
use crate::ids::{CompanionId, PersonId, TokenId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    #[default]
    Member,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Member => "member",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub id: PersonId,
    #[schema(value_type = String)]
    pub email: Email,
    pub role: Role,
}

impl Identity {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }
}

/// A person on the roster, which is the list of people who may use this installation.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RosterEntry {
    pub email: String,
    /// The person's name, if the identity provider gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The person's effective role: the higher of `given_role` and `group_role`.
    pub role: Role,
    /// The role assigned in the Helm chart's values, or by an admin.
    pub given_role: Option<Role>,
    /// The role that the person's identity provider groups gave them at their last sign-in.
    pub group_role: Option<Role>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub name: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// When the token was last used, to within a minute.
    pub last_used_at: Option<Timestamp>,
}

/// Which events Hangar sends a person as a direct message in Slack. What is left out is off.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notifications {
    /// A turn or a job that the person asked for has ended.
    pub turn_ends: bool,
    /// Such a turn or job asks a question.
    pub questions: bool,
    /// Someone mentions the person in a room.
    pub mentions: bool,
}

/// A sign-in from a terminal, which waits for approval in a browser.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TerminalLogin {
    /// What the person types on the page `/terminal`.
    pub code: String,
    /// A personal token that starts to work once the code is approved. Until then, `GET /api/me` answers it with 401.
    pub token: String,
    pub expires_in_seconds: u64,
}

/// A companion that runs sessions on someone's own machine instead of in a sandbox pod.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Companion {
    pub id: CompanionId,
    pub name: String,
    pub owner: String,
    /// The email addresses of the people, besides the owner, who may send work to this companion.
    pub allowed: Vec<String>,
    /// True if the companion has contacted the server in the last minute.
    pub online: bool,
    pub seen_at: Option<Timestamp>,
    pub created_at: Timestamp,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RosterFilter {
    /// Lists only the people whose email address or name contains this text.
    #[serde(default)]
    pub q: String,
}
