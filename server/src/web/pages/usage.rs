//! The usage page, which charts the model's cost.

use askama::Template;
use hangar_domain::api::{Spent, UsageFilter, UsageReport};

use super::shell::{PageResult, Shell};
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

fn total_cost(list: &[Spent]) -> f64 {
    list.iter().fold(0.0, |sum, spent| sum + spent.cost_usd)
}

/// Returns the highest cost in the list. It is never zero, so a chart can divide by it.
fn max_cost(list: &[Spent]) -> f64 {
    list.iter().fold(f64::MIN_POSITIVE, |highest, spent| highest.max(spent.cost_usd))
}

fn unpriced_models(models: &[Spent]) -> String {
    let unpriced = models.iter().filter(|spent| spent.unpriced_requests > 0);
    Vec::from_iter(unpriced.filter_map(|spent| spent.name.as_deref())).join(", ")
}

pub async fn page(shell: Shell, SignedIn(person): SignedIn, Query(filter): Query<UsageFilter>) -> PageResult {
    let report = person.usage(&filter).await??;
    shell
        .render_page(&person, "Usage", Usage { filter, report, is_admin: person.identity().is_admin() })
        .await
}
