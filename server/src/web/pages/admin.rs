//! The pages for the roster, for branches and their holds, and for the audit log.

use askama::Template;
use hangar_domain::api::{
    AuditEntry, AuditFilter, Branch, BranchFilter, Identity, Paging, Role, RosterEntry, RosterFilter,
};
use hangar_store::app::Suggestions;

use super::shell::{PageResult, Shell};
use super::view;
use crate::problem::Query;
use crate::web::auth::{Admin, SignedIn};

#[derive(Template)]
#[template(path = "admin/roster.html")]
struct Roster {
    filter: RosterFilter,
    people: Vec<RosterEntry>,
    next: Option<String>,
}

pub async fn roster(
    shell: Shell,
    Admin(person): Admin,
    Query(filter): Query<RosterFilter>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let page = person.roster(&filter.q, &paging).await??;
    shell
        .render_page(
            &person,
            "Roster",
            Roster { filter, next: shell.next_page(&page.next), people: page.items },
        )
        .await
}

#[derive(Template)]
#[template(path = "admin/branches.html")]
struct Branches<'a> {
    me: &'a Identity,
    filter: BranchFilter,
    suggestions: Suggestions,
    branches: Vec<Branch>,
    next: Option<String>,
}

pub async fn branches(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(mut filter): Query<BranchFilter>,
    Query(paging): Query<Paging>,
) -> PageResult {
    filter.partial = Some(true);
    let suggestions = person.suggestions().await?;
    let page = person.branches(&filter, &paging).await??;
    let main = Branches {
        me: person.identity(),
        filter,
        suggestions,
        next: shell.next_page(&page.next),
        branches: page.items,
    };
    shell.render_page(&person, "Branches", main).await
}

#[derive(Template)]
#[template(path = "admin/audit.html")]
struct Audit {
    filter: AuditFilter,
    suggestions: Suggestions,
    /// The query with which the export has the same entries as the page.
    export_query: String,
    entries: Vec<AuditEntry>,
    /// Why the filter is invalid. The page shows this beside the filter's form.
    filter_error: Option<String>,
    next: Option<String>,
}

pub async fn audit(
    shell: Shell,
    Admin(person): Admin,
    Query(mut filter): Query<AuditFilter>,
    Query(paging): Query<Paging>,
) -> PageResult {
    filter.partial = Some(true);
    let (entries, next, filter_error) = match person.audit(&filter, &paging).await? {
        Ok(page) => (page.items, shell.next_page(&page.next), None),
        Err(cause) => (Vec::new(), None, Some(cause.message)),
    };
    let (suggestions, export_query) = (person.suggestions().await?, shell.filters_with("partial", "true"));
    let main = Audit { filter, suggestions, export_query, entries, filter_error, next };
    shell.render_page(&person, "Audit log", main).await
}
