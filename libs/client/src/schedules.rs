//! The routes for schedules.

use hangar_domain::api::{Dispatch, NewSchedule, Schedule, ScheduleChange};
use hangar_domain::ids::ScheduleId;
use hangar_domain::reason::Reason;
use reqwest::Method;

use crate::transport::Repeat;
use crate::{Client, Object, Result};

impl Client {
    pub async fn schedules(&self) -> Result<Vec<Object<Schedule>>> {
        self.list("schedules", &(), usize::MAX).await
    }

    pub async fn create_schedule(&self, wanted: &NewSchedule) -> Result<Object<Schedule>> {
        self.post(Repeat::Unsafe, "schedules", wanted).await
    }

    pub async fn change_schedule(&self, id: ScheduleId, change: &ScheduleChange) -> Result<Object<Schedule>> {
        self.json(Repeat::Safe, || self.request(Method::PATCH, &format!("schedules/{id}")).json(change)).await
    }

    /// Succeeds if the schedule is gone already, since this may be a repeat.
    pub async fn delete_schedule(&self, id: ScheduleId) -> Result<()> {
        match self.delete(&format!("schedules/{id}")).await {
            Err(error) if error.reason() == Some(Reason::NotFound) => Ok(()),
            other => other,
        }
    }

    pub async fn run_schedule(&self, id: ScheduleId) -> Result<Object<Dispatch>> {
        self.post(Repeat::Unsafe, &format!("schedules/{id}/run"), &()).await
    }
}
