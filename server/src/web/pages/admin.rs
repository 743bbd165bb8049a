//! The roster, branches and holds, and the audit log.

use askama::Template;
use hangar_domain::api::{
    AuditEntry, AuditFilter, Branch, BranchFilter, Identity, Paging, Role, RosterEntry, RosterFilter,
};

use super::shell::{Shell, Shown};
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
) -> Shown {
    let page = person.roster(&filter.q, &paging).await??;
    shell
        .around(&person, "Roster", Roster { filter, next: shell.next_page(&page.next), people: page.items })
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
) -> Shown {
    let page = person.branches(&filter, &paging).await??;
    let main =
        Branches { me: person.identity(), filter, next: shell.next_page(&page.next), branches: page.items };
    shell.around(&person, "Branches", main).await
}

#[derive(Template)]
#[template(path = "admin/audit.html")]
struct Audit {
    filter: AuditFilter,
    entries: Vec<AuditEntry>,
    /// What is wrong with the filter, shown beside it.
    mistake: Option<String>,
    next: Option<String>,
}

pub async fn audit(
    shell: Shell,
    Admin(person): Admin,
    Query(filter): Query<AuditFilter>,
    Query(paging): Query<Paging>,
) -> Shown {
    let main = match person.audit(&filter, &paging).await? {
        Ok(page) => Audit { filter, next: shell.next_page(&page.next), entries: page.items, mistake: None },
        Err(cause) => Audit { filter, next: None, entries: Vec::new(), mistake: Some(cause.message) },
    };
    shell.around(&person, "Audit log", main).await
}
