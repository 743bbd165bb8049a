//! Routes that report on branches, the audit log and model usage.

use axum::Json;
use axum::extract::RawQuery;
use hangar_domain::api::{
    AuditEntry, AuditFilter, Branch, BranchFilter, BudgetReport, Page, Paging, UsageFilter, UsageReport,
};
use hangar_domain::reason::Reason;
use utoipa::IntoParams;

use crate::problem::{Problem, Query, Reply};
use crate::web::auth::{Admin, SignedIn};

/// List branches with their creators and holds, sorted by repository and name.
#[utoipa::path(get, path = "/api/branches", params(BranchFilter, Paging),
    responses((status = 200, body = Page<Branch>)))]
pub async fn branches(
    SignedIn(person): SignedIn,
    RawQuery(raw): RawQuery,
    Query(filter): Query<BranchFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Branch>> {
    refuse_unknown::<BranchFilter, Paging>(raw)?;
    Ok(Json(person.branches(&filter, &paging).await??))
}

/// List the audit log's entries, newest first. Admins only.
#[utoipa::path(get, path = "/api/audit", params(AuditFilter, Paging),
    responses((status = 200, body = Page<AuditEntry>)))]
pub async fn audit(
    Admin(person): Admin,
    RawQuery(raw): RawQuery,
    Query(filter): Query<AuditFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<AuditEntry>> {
    refuse_unknown::<AuditFilter, Paging>(raw)?;
    Ok(Json(person.audit(&filter, &paging).await??))
}

/// Rejects unknown query parameters. Otherwise a misspelt filter would be ignored, and everything would seem to
/// match.
pub fn refuse_unknown<Filter: IntoParams, Others: IntoParams>(query: Option<String>) -> Result<(), Problem> {
    let parameters = Filter::into_params(|| None).into_iter().chain(Others::into_params(|| None));
    let known: Vec<_> = parameters.map(|parameter| parameter.name).collect();
    let query = query.unwrap_or_default();
    match url::form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| !known.iter().any(|known| known == name))
    {
        Some((name, _)) => {
            Err(Problem::new(Reason::InvalidRequest, format!("{name:?} is not one of {}", known.join(", "))))
        }
        None => Ok(()),
    }
}

/// Report model usage and cost.
///
/// An admin gets all usage. Anyone else gets the usage of the dispatches that they may see.
#[utoipa::path(get, path = "/api/usage", params(UsageFilter), responses((status = 200, body = UsageReport)))]
pub async fn usage(
    SignedIn(person): SignedIn,
    RawQuery(raw): RawQuery,
    Query(filter): Query<UsageFilter>,
) -> Reply<UsageReport> {
    refuse_unknown::<UsageFilter, Paging>(raw)?;
    Ok(Json(person.usage(&filter).await??))
}

/// Report what is spent and left of each budget.
///
/// A person gets their own, their repositories' and those of the running dispatches that they may see. An admin also
/// gets those of every repository, and of everyone who has spent something today.
#[utoipa::path(get, path = "/api/budgets", responses((status = 200, body = BudgetReport)))]
pub async fn budgets(SignedIn(person): SignedIn) -> Reply<BudgetReport> {
    Ok(Json(person.budgets().await?))
}
