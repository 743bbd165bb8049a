//! A person's schedules.

use hangar_domain::api::{Page, Paging, Schedule};
use hangar_domain::ids::{DispatchId, ScheduleId};
use hangar_domain::schedule::{JobTemplate, Timing};
use serde::Serialize;
use sqlx::query_scalar;

use super::Person;
use super::paging::{Order, Select};
use crate::{Decision, Result, into_decision, storable};

/// What a person can set. In a change, a `None` leaves that part as it is.
#[derive(Serialize)]
pub struct ScheduleSettings {
    #[serde(flatten)]
    pub timing: Timing,
    pub job: Option<JobTemplate>,
    pub suspend: Option<bool>,
}

impl Person {
    /// Lists the person's schedules, newest first. An admin also gets other people's.
    pub async fn schedules(&self, paging: &Paging) -> Result<Decision<Page<Schedule>>> {
        self.page(Select::from("api_schedules"), Order::Descending("position"), paging).await
    }

    pub async fn schedule(&self, id: ScheduleId) -> Result<Option<Schedule>> {
        Ok(self
            .read(query_scalar("SELECT to_jsonb(c) FROM api_schedules c WHERE id = $1").bind(id.0))
            .await?
            .pop())
    }

    pub async fn create_schedule(
        &self,
        repository: &str,
        settings: &ScheduleSettings,
    ) -> Result<Decision<ScheduleId>> {
        let (id, mut wanted) = (ScheduleId::random(), storable(settings));
        wanted["repository"] = repository.into();
        let query = query_scalar("SELECT app_create_schedule($1, $2)").bind(id.0).bind(wanted);
        Ok(into_decision(self.call(query).await?).map(|()| id))
    }

    pub async fn change_schedule(&self, id: ScheduleId, settings: &ScheduleSettings) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_change_schedule($1, $2)").bind(id.0).bind(storable(settings));
        Ok(into_decision(self.call(query).await?))
    }

    pub async fn delete_schedule(&self, id: ScheduleId) -> Result<Decision<()>> {
        Ok(into_decision(self.call(query_scalar("SELECT app_delete_schedule($1)").bind(id.0)).await?))
    }

    pub async fn run_schedule(&self, id: ScheduleId) -> Result<Decision<DispatchId>> {
        let job = DispatchId::random();
        let query = query_scalar("SELECT app_run_schedule($1, $2)").bind(id.0).bind(job.0);
        Ok(into_decision(self.call(query).await?).map(|()| job))
    }
}
