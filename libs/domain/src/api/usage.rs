//! What the model has cost, as the gateway metered it.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ids::{DispatchId, SessionId};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageFilter {
    /// How many days, today among them: from 1 to 366. The default is 30.
    pub days: Option<u16>,
    pub person: Option<String>,
    pub repository: Option<String>,
    pub session: Option<SessionId>,
    pub dispatch: Option<DispatchId>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// Every day, in UTC, oldest first.
    pub days: Vec<Spent>,
    /// These three are dearest first, and have up to 100 each.
    pub people: Vec<Spent>,
    pub repositories: Vec<Spent>,
    pub models: Vec<Spent>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Spent {
    /// Null for work with no person.
    pub name: Option<String>,
    pub requests: u64,
    /// Cached ones too.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}
