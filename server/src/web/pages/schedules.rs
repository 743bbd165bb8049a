//! The list of schedules, one schedule's page, and the form for a new one.

use askama::Template;
use hangar_domain::agent::AgentKind;
use hangar_domain::api::{Identity, Paging, Repository, Schedule};
use hangar_domain::ids::ScheduleId;
use hangar_domain::options::EFFORTS;

use super::lobby::MAX_CHOICES;
use super::shell::{PageResult, Shell};
use super::view;
use crate::problem::{Path, Query};
use crate::web::api::schedules::find;
use crate::web::auth::SignedIn;

fn is_own(schedule: &Schedule, me: &Identity) -> bool {
    schedule.person.as_deref() == Some(me.email.as_str())
}

#[derive(Template)]
#[template(path = "schedules/list.html")]
struct List<'a> {
    me: &'a Identity,
    schedules: Vec<Schedule>,
    next: Option<String>,
}

pub async fn list(shell: Shell, SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> PageResult {
    let page = person.schedules(&paging).await??;
    let list = List { me: person.identity(), next: shell.next_page(&page.next), schedules: page.items };
    shell.render_page(&person, "Schedules", list).await
}

/// The fields that the forms for a new schedule and for a change share.
#[derive(Template, Default)]
#[template(path = "schedules/fields.html")]
struct Fields<'a> {
    prompt: &'a str,
    cron: &'a str,
    time_zone: &'a str,
    agent: Option<AgentKind>,
    model: &'a str,
    effort: &'a str,
}

#[derive(Template)]
#[template(path = "schedules/page.html")]
struct Details<'a> {
    me: &'a Identity,
    schedule: &'a Schedule,
    fields: Fields<'a>,
}

pub async fn page(shell: Shell, SignedIn(person): SignedIn, Path(id): Path<ScheduleId>) -> PageResult {
    let schedule = &find(&person, id).await?.0;
    let fields = Fields {
        prompt: &schedule.prompt,
        cron: &schedule.cron,
        time_zone: &schedule.time_zone,
        agent: schedule.agent,
        model: view::or(&schedule.model, ""),
        effort: view::or(&schedule.effort, ""),
    };
    shell.render_page(&person, &schedule.title, Details { me: person.identity(), schedule, fields }).await
}

#[derive(Template)]
#[template(path = "schedules/new.html")]
struct Form<'a> {
    repositories: Vec<Repository>,
    fields: Fields<'a>,
    is_admin: bool,
}

pub async fn form(shell: Shell, SignedIn(person): SignedIn) -> PageResult {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    let form = Form { repositories, fields: Fields::default(), is_admin: person.identity().is_admin() };
    shell.render_page(&person, "New schedule", form).await
}
