//! Routes to manage schedules, and to run one at once.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use hangar_domain::api::{Dispatch, NewSchedule, Page, Paging, Schedule, ScheduleChange};
use hangar_domain::ids::ScheduleId;
use hangar_domain::options::ModelChoice;
use hangar_domain::outcome::Cause;
use hangar_domain::schedule::{JobTemplate, Timing};
use hangar_store::app::{Person, ScheduleSettings};
use jiff::Timestamp;

use super::dispatches;
use crate::compute;
use crate::problem::{Body, Path, Problem, Query, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;
use crate::web::limits::normalise_name;

pub async fn find(person: &Person, id: ScheduleId) -> Reply<Schedule> {
    Ok(Json(person.schedule(id).await?.ok_or_else(|| Problem::no_such("schedule"))?))
}

async fn timing(cron: &str, time_zone: &str) -> Result<Timing, Cause> {
    compute::run(|| hangar_cron::timing(cron, time_zone, Timestamp::now())).await
}

async fn job(person: &Person, prompt: &str, choice: ModelChoice) -> Result<JobTemplate, Cause> {
    compute::run_on(prompt.len(), || JobTemplate::new(Some(&person.identity().email), prompt, choice)).await
}

/// List your schedules, newest first. An admin also gets other people's.
#[utoipa::path(get, path = "/api/schedules", operation_id = "list_schedules", params(Paging),
    responses((status = 200, body = Page<Schedule>)))]
pub async fn list(SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Reply<Page<Schedule>> {
    Ok(Json(person.schedules(&paging).await??))
}

/// Create a schedule, which starts jobs in your name.
#[utoipa::path(post, path = "/api/schedules", operation_id = "create_schedule", request_body = NewSchedule,
    responses((status = 201, body = Schedule)))]
pub async fn create(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(new): Body<NewSchedule>,
) -> Result<(StatusCode, Json<Schedule>), Problem> {
    web.count_message(&person).await?;
    let choice =
        ModelChoice::parse(new.model.as_deref(), new.effort.as_deref())?.with_agent(new.agent.as_deref())?;
    let settings = ScheduleSettings {
        timing: timing(&new.cron, &new.time_zone.unwrap_or_default()).await?,
        job: Some(job(&person, &new.prompt, choice).await?),
        suspend: new.suspend.or(Some(false)),
    };
    let id = person.create_schedule(&normalise_name(&new.repository), &settings).await??;
    Ok((StatusCode::CREATED, find(&person, id).await?))
}

/// Get a schedule, with its last runs.
#[utoipa::path(get, path = "/api/schedules/{id}", operation_id = "get_schedule", params(("id" = ScheduleId, Path)),
    responses((status = 200, body = Schedule)))]
pub async fn read(SignedIn(person): SignedIn, Path(id): Path<ScheduleId>) -> Reply<Schedule> {
    find(&person, id).await
}

/// Change, suspend or resume a schedule. Any change resumes one that Hangar has stopped.
#[utoipa::path(patch, path = "/api/schedules/{id}", operation_id = "change_schedule", params(("id" = ScheduleId, Path)),
    request_body = ScheduleChange, responses((status = 200, body = Schedule)))]
pub async fn change(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<ScheduleId>,
    Body(change): Body<ScheduleChange>,
) -> Reply<Schedule> {
    let Json(old) = find(&person, id).await?;
    web.count_message(&person).await?;
    let timing = timing(&change.cron.unwrap_or(old.cron), &change.time_zone.unwrap_or(old.time_zone)).await?;
    let mut settings = ScheduleSettings { timing, job: None, suspend: change.suspend };
    if [&change.prompt, &change.agent, &change.model, &change.effort].iter().any(|field| field.is_some()) {
        let (model, effort) = (change.model.or(old.model), change.effort.or(old.effort));
        let agent = change.agent.as_deref().or(old.agent.as_ref().map(AsRef::as_ref));
        let choice = ModelChoice::parse(model.as_deref(), effort.as_deref())?.with_agent(agent)?;
        settings.job = Some(job(&person, &change.prompt.unwrap_or(old.prompt), choice).await?);
    }
    person.change_schedule(id, &settings).await??;
    find(&person, id).await
}

/// Delete a schedule. Its jobs stay, and one that is running goes on.
#[utoipa::path(delete, path = "/api/schedules/{id}", operation_id = "delete_schedule", params(("id" = ScheduleId, Path)),
    responses((status = 204)))]
pub async fn delete(SignedIn(person): SignedIn, Path(id): Path<ScheduleId>) -> Result<StatusCode, Problem> {
    person.delete_schedule(id).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Run one of your schedules now. This is refused while its last job has not ended.
#[utoipa::path(post, path = "/api/schedules/{id}/run", operation_id = "run_schedule", params(("id" = ScheduleId, Path)),
    responses((status = 201, body = Dispatch)))]
pub async fn run(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path(id): Path<ScheduleId>,
) -> Result<(StatusCode, Json<Dispatch>), Problem> {
    web.count_dispatch(&person).await?;
    let job = person.run_schedule(id).await??;
    Ok((StatusCode::CREATED, dispatches::find(&person, job).await?))
}
