//! The pages on which admins add repositories, change them, and see their trials.

use askama::Template;
use axum::response::Html;
use hangar_domain::api::{Dispatch, Paging, RepositoryDetails, RepositorySettings};
use hangar_domain::forge::Forge;
use hangar_domain::outcome::DispatchPhase;
use hangar_domain::self_service::Offer;
use hangar_store::app::Person;

use super::shell::{PageResult, Shell};
use super::view;
use crate::problem::{Path, Problem, Query};
use crate::web::api::repositories::find;
use crate::web::auth::Admin;

#[derive(Template)]
#[template(path = "repositories/list.html")]
struct List {
    repositories: Vec<RepositoryDetails>,
    next: Option<String>,
}

pub async fn list(shell: Shell, Admin(person): Admin, Query(paging): Query<Paging>) -> PageResult {
    let page = person.all_repository_details(&paging).await??;
    let main = List { next: shell.next_page(&page.next), repositories: page.items };
    shell.render_page(&person, "Repositories", main).await
}

#[derive(Template)]
#[template(path = "repositories/new.html")]
struct Form {
    offer: Offer,
    settings: RepositorySettings,
}

pub async fn form(shell: Shell, Admin(person): Admin) -> PageResult {
    let offer = person.self_service_offer().await?;
    let settings = offer.validate(RepositorySettings::default())?;
    shell.render_page(&person, "Add a repository", Form { offer, settings }).await
}

#[derive(Template)]
#[template(path = "repositories/status.html")]
struct Status {
    repository: RepositoryDetails,
    trial: Option<Dispatch>,
}

impl Status {
    async fn read(person: &Person, name: &str) -> Result<Self, Problem> {
        let repository = find(person, name).await?;
        let trial = match repository.trial_id {
            Some(id) => person.dispatch(id).await?,
            None => None,
        };
        Ok(Self { repository, trial })
    }

    fn may_change(&self) -> bool {
        self.repository.is_pending || self.trial.as_ref().is_some_and(|trial| !trial.phase.is_final())
    }
}

#[derive(Template)]
#[template(path = "repositories/page.html")]
struct Details {
    status: Status,
    offer: Offer,
}

pub async fn page(shell: Shell, Admin(person): Admin, Path(name): Path<String>) -> PageResult {
    let main =
        Details { status: Status::read(&person, &name).await?, offer: person.self_service_offer().await? };
    shell.render_page(&person, &main.status.repository.name.clone(), main).await
}

pub async fn status(Admin(person): Admin, Path(name): Path<String>) -> PageResult {
    Ok(Html(Status::read(&person, &name).await?.render()?))
}
