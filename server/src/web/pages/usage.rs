//! Charts of what the model has cost.

use askama::Template;
use hangar_domain::api::{Spent, UsageFilter, UsageReport};

use super::shell::{Shell, Shown};
use super::view;
use crate::problem::Query;
use crate::web::auth::SignedIn;

#[derive(Template)]
#[template(path = "lobby/usage.html")]
struct Usage {
    filter: UsageFilter,
    report: UsageReport,
    is_admin: bool,
}

fn total(list: &[Spent]) -> f64 {
    list.iter().fold(0.0, |sum, spent| sum + spent.cost_usd)
}

fn most(list: &[Spent]) -> f64 {
    list.iter().fold(f64::MIN_POSITIVE, |most, spent| most.max(spent.cost_usd))
}

pub async fn page(shell: Shell, SignedIn(person): SignedIn, Query(filter): Query<UsageFilter>) -> Shown {
    let report = person.usage(&filter).await??;
    shell.around(&person, "Usage", Usage { filter, report, is_admin: person.identity().is_admin() }).await
}
