//! The jobs, and the form for a new one.

use askama::Template;
use axum::response::Redirect;
use hangar_domain::api::{Dispatch, Identity, Paging, Repository};
use hangar_domain::brief::title;
use hangar_domain::ids::DispatchId;

use super::lobby::MAX_CHOICES;
use super::shell::{Shell, Shown};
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

pub async fn list(shell: Shell, SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Shown {
    let page = person.jobs(&paging).await??;
    shell
        .around(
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
    is_admin: bool,
}

pub async fn form(shell: Shell, SignedIn(person): SignedIn) -> Shown {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    shell.around(&person, "New job", Form { repositories, is_admin: person.identity().is_admin() }).await
}

/// The address that pull requests and commits carry. It does not tell an outsider which room that is.
pub async fn one(SignedIn(person): SignedIn, Path(id): Path<DispatchId>) -> Result<Redirect, Problem> {
    let job = person.dispatch(id).await?.ok_or_else(|| Problem::no_such("job, or it is not open to you"))?;
    Ok(Redirect::to(&format!("/rooms/{}?turn={id}", job.room_id)))
}
