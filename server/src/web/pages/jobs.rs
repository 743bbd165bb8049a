//! The list of jobs, and the form for a new job.

use askama::Template;
use axum::response::{Html, Redirect};
use hangar_domain::api::{Budget, Dispatch, Identity, Paging, Repository};
use hangar_domain::brief::title;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::DispatchPhase;
use hangar_store::app::Person;

use super::lobby::{Chosen, MAX_CHOICES};
use super::shell::{PageResult, Shell};
use super::{usage, view};
use crate::compute;
use crate::problem::{Path, Problem, Query};
use crate::web::auth::SignedIn;

#[derive(Template)]
#[template(path = "jobs/list.html")]
struct Jobs<'a> {
    table: Table<'a>,
}

#[derive(Template)]
#[template(path = "jobs/table.html")]
struct Table<'a> {
    me: &'a Identity,
    /// The page's query, with which a script fetches the table again.
    query: &'a str,
    jobs: Vec<Dispatch>,
    next: Option<String>,
}

async fn read_table<'a>(shell: &'a Shell, person: &'a Person, paging: &Paging) -> Result<Table<'a>, Problem> {
    let page = person.jobs(paging).await??;
    Ok(Table {
        me: person.identity(),
        query: shell.query(),
        next: shell.next_page(&page.next),
        jobs: page.items,
    })
}

pub async fn list(shell: Shell, SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> PageResult {
    let table = read_table(&shell, &person, &paging).await?;
    shell.render_page(&person, "Jobs", Jobs { table }).await
}

pub async fn table(shell: Shell, SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> PageResult {
    let table = read_table(&shell, &person, &paging).await?;
    Ok(Html(compute::run(|| table.render()).await?))
}

#[derive(Template)]
#[template(path = "jobs/new.html")]
struct Form {
    repositories: Vec<Repository>,
    chosen: Chosen,
    spent_budgets: Vec<Budget>,
    is_admin: bool,
}

pub async fn form(shell: Shell, SignedIn(person): SignedIn, Query(chosen): Query<Chosen>) -> PageResult {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    let (spent_budgets, is_admin) = (usage::spent_budgets(&person).await?, person.identity().is_admin());
    shell.render_page(&person, "New job", Form { repositories, chosen, spent_budgets, is_admin }).await
}

/// Redirects to a job's room. Pull requests and commits link to this URL, so that they do not reveal the room to
/// outsiders.
pub async fn redirect_to_room(
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
) -> Result<Redirect, Problem> {
    let job = person.dispatch(id).await?.ok_or_else(|| Problem::no_such("job, or it is not open to you"))?;
    Ok(Redirect::to(&format!("/rooms/{}?turn={id}", job.room_id)))
}
