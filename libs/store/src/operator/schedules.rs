//! Storing Schedule resources, and ticking every schedule.

use hangar_domain::api::Schedule;
use hangar_domain::email::Email;
use hangar_domain::ids::ScheduleId;
use hangar_domain::schedule::{JobTemplate, Timing};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{OperatorStore, ResourceKey};
use crate::{Decision, Result, storable};

/// The checked spec of a Schedule resource.
#[derive(Debug, Serialize)]
pub struct ScheduleSpec {
    pub repository: String,
    #[serde(skip)]
    pub person: Option<Email>,
    #[serde(flatten)]
    pub timing: Timing,
    pub job: JobTemplate,
    pub suspend: bool,
}

#[derive(Debug, Deserialize)]
pub struct ScheduleClock {
    /// The database's time.
    pub now: Timestamp,
    pub schedules: Vec<ScheduleRow>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ScheduleRow {
    pub id: ScheduleId,
    pub cron: String,
    pub time_zone: String,
    pub next_at: Option<Timestamp>,
    pub resource: Option<ResourceKey>,
    pub generation: Option<i64>,
}

impl OperatorStore {
    /// Stores a generation of a resource's spec, once. A spec that is not valid stops the one before it.
    pub async fn put_schedule(
        &self,
        resource: &ResourceKey,
        generation: i64,
        spec: &Decision<ScheduleSpec>,
    ) -> Result<Decision<Schedule>> {
        let person = spec.as_ref().ok().and_then(|spec| spec.person.as_ref()).map(Email::as_str);
        let query = query_scalar::<_, Json<_>>("SELECT operator_put_schedule($1, $2, $3, $4, $5)");
        let query = query.bind(&resource.uid).bind(&resource.name).bind(generation).bind(person);
        Ok(query.bind(storable(spec)).fetch_one(&self.pool).await?.0)
    }

    pub async fn drop_schedule(&self, uid: &str) -> Result<()> {
        query("SELECT operator_drop_schedule($1)").bind(uid).execute(&self.pool).await?;
        Ok(())
    }

    /// Stops the schedules that must stop, and lists those that have a next tick or a resource.
    pub async fn review_schedules(&self) -> Result<ScheduleClock> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_review_schedules()").fetch_one(&self.pool).await?.0)
    }

    /// Handles the row's tick, unless that has been done or the row has changed. `following` is the tick after it.
    pub async fn tick_schedule(&self, row: &ScheduleRow, following: Timestamp) -> Result<()> {
        query("SELECT operator_tick_schedule($1, $2::timestamptz, $3::timestamptz, $4)")
            .bind(row.id.0)
            .bind(row.next_at.map(|due| due.to_string()))
            .bind(following.to_string())
            .bind([&*row.cron, &*row.time_zone])
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
