//! The pages for the roster, for branches and their holds, and for the audit log.

use askama::Template;
use hangar_domain::api::{
    AuditEntry, AuditFilter, Branch, BranchFilter, Identity, Paging, Role, RosterEntry, RosterFilter,
};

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
    branches: Vec<Branch>,
    next: Option<String>,
}

pub async fn branches(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(filter): Query<BranchFilter>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let page = person.branches(&filter, &paging).await??;
    let main =
        Branches { me: person.identity(), filter, next: shell.next_page(&page.next), branches: page.items };
    shell.render_page(&person, "Branches", main).await
}

#[derive(Template)]
#[template(path = "admin/audit.html")]
struct Audit {
    filter: AuditFilter,
    entries: Vec<AuditEntry>,
    /// Why the filter is invalid. The page shows this beside the filter's form.
    filter_error: Option<String>,
    next: Option<String>,
}

pub async fn audit(
    shell: Shell,
    Admin(person): Admin,
    Query(filter): Query<AuditFilter>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let main = match person.audit(&filter, &paging).await? {
        Ok(page) => {
            Audit { filter, next: shell.next_page(&page.next), entries: page.items, filter_error: None }
        }
        Err(cause) => Audit { filter, next: None, entries: Vec::new(), filter_error: Some(cause.message) },
    };
    shell.render_page(&person, "Audit log", main).await
}
