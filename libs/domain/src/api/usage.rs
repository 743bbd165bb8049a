//! Model usage and cost, as metered by the gateway.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ids::{DispatchId, SessionId};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageFilter {
    /// How many days to report on, including today: from 1 to 366. The default is 30.
    pub days: Option<u16>,
    pub person: Option<String>,
    pub repository: Option<String>,
    pub session: Option<SessionId>,
    pub dispatch: Option<DispatchId>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// Usage on each day of the period, in UTC, oldest first.
    pub days: Vec<Spent>,
    /// Usage by person: up to 100 entries, highest cost first.
    pub people: Vec<Spent>,
    /// Usage by repository: up to 100 entries, highest cost first.
    pub repositories: Vec<Spent>,
    /// Usage by model: up to 100 entries, highest cost first.
    pub models: Vec<Spent>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Spent {
    /// The date, email address, repository or model that these totals are for. Null for work that no person
    /// requested.
    pub name: Option<String>,
    pub requests: u64,
    /// Input tokens, including those read from or written to the prompt cache.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
    /// How many of the requests were charged at the price named `unknown`, because their model has none of its own.
    #[serde(default)]
    pub unpriced_requests: u64,
}
