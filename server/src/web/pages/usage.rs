//! The usage page, which charts the model's cost and shows the budgets.

use askama::Template;
use hangar_domain::api::{Budget, BudgetReport, BudgetScope, Spent, UsageFilter, UsageReport};
use hangar_store::app::{Person, Suggestions};

use super::shell::{PageResult, Shell};
use super::view;
use crate::problem::{Problem, Query};
use crate::web::auth::SignedIn;

#[derive(Template)]
#[template(path = "lobby/usage.html")]
struct Usage {
    filter: UsageFilter,
    suggestions: Suggestions,
    report: UsageReport,
    budgets: BudgetReport,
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

/// Lists the daily budgets that would stop new work of this person.
pub async fn spent_budgets(person: &Person) -> Result<Vec<Budget>, Problem> {
    let applies = |budget: &Budget| match budget.scope {
        BudgetScope::Person => budget.name == person.identity().email.as_str(),
        BudgetScope::Repository => true,
        BudgetScope::Dispatch => false,
    };
    Ok(person
        .budgets()
        .await?
        .items
        .into_iter()
        .filter(|budget| budget.left_usd <= 0.0 && applies(budget))
        .collect())
}

pub async fn page(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(mut filter): Query<UsageFilter>,
) -> PageResult {
    filter.partial = Some(true);
    let main = Usage {
        report: person.usage(&filter).await??,
        budgets: person.budgets().await?,
        suggestions: person.suggestions().await?,
        is_admin: person.identity().is_admin(),
        filter,
    };
    shell.render_page(&person, "Usage", main).await
}
