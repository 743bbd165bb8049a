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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RosterEntry {
    pub email: String,
    /// The higher of the next two.
    pub role: Role,
    /// From the chart's values, or from an admin.
    pub given_role: Option<Role>,
    /// From their groups, as of their last sign-in.
    pub group_role: Option<Role>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub name: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// To within a minute.
    pub last_used_at: Option<Timestamp>,
}

/// A companion on someone's own machine.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Companion {
    pub id: CompanionId,
    pub name: String,
    pub owner: String,
    /// Who else may dispatch to it.
    pub allowed: Vec<String>,
    /// It has called in the last minute.
    pub online: bool,
    pub seen_at: Option<Timestamp>,
    pub created_at: Timestamp,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RosterFilter {
    /// Part of an address.
    #[serde(default)]
    pub q: String,
}
