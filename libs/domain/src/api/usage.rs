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
    /// Lets the filters take part of a name. A person's or a repository's whole name still matches only that one.
    pub partial: Option<bool>,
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BudgetReport {
    /// The budgets that have a limit, the most used first.
    pub items: Vec<Budget>,
    /// The limit for one turn or job, unless its Repository sets another. Null if there is none.
    pub per_dispatch_usd: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Budget {
    pub scope: BudgetScope,
    /// The person's email address, or the repository's name. For a dispatch, this is its repository.
    pub name: String,
    pub dispatch_id: Option<DispatchId>,
    pub limit_usd: f64,
    pub spent_usd: f64,
    pub left_usd: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BudgetScope {
    /// All that one person asks for today, in UTC.
    Person,
    /// All work on one repository today.
    Repository,
    /// One turn or job that is running.
    Dispatch,
}
