//! The list of jobs, and the form for a new job.

use askama::Template;
use axum::response::Redirect;
use hangar_domain::api::{Dispatch, Identity, Paging, Repository};
use hangar_domain::brief::title;
use hangar_domain::ids::DispatchId;

use super::lobby::{Chosen, MAX_CHOICES};
use super::shell::{PageResult, Shell};
use super::view;
use crate::problem::{Path, Problem, Query};
use crate::web::auth::SignedIn;

#[derive(Template)]
#[template(path = "jobs/list.html")]
struct Jobs<'a> {
    me: &'a Identity,
    jobs: Vec<Dispatch>,
    next: Option<String>,
}

pub async fn list(shell: Shell, SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> PageResult {
    let page = person.jobs(&paging).await??;
    shell
        .render_page(
            &person,
            "Jobs",
            Jobs { me: person.identity(), next: shell.next_page(&page.next), jobs: page.items },
        )
        .await
}

#[derive(Template)]
#[template(path = "jobs/new.html")]
struct Form {
    repositories: Vec<Repository>,
    chosen: Chosen,
    is_admin: bool,
}

pub async fn form(shell: Shell, SignedIn(person): SignedIn, Query(chosen): Query<Chosen>) -> PageResult {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    shell
        .render_page(
            &person,
            "New job",
            Form { repositories, chosen, is_admin: person.identity().is_admin() },
        )
        .await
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
