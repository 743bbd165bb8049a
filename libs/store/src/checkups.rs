//! The queries behind `hangar-operator doctor`, for the three services that take part in it.

use hangar_domain::branch::BranchName;
use hangar_domain::checkup::Finding;
use hangar_domain::ids::CheckupId;
use serde::Deserialize;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use crate::app::AppStore;
use crate::gateway::{GatewayStore, TaskRepository};
use crate::operator::OperatorStore;
use crate::{Result, connect, hints, storable};

/// How far one service has got with a checkup.
#[derive(Deserialize)]
pub struct Progress {
    pub is_taken: bool,
    pub findings: Option<Vec<Finding>>,
}

#[derive(Deserialize)]
pub struct GatewayCheckup {
    pub id: CheckupId,
    pub repositories: Vec<CheckedRepository>,
}

#[derive(Deserialize)]
pub struct CheckedRepository {
    pub name: String,
    pub default_branch: BranchName,
    /// True if another Repository has this one in its `alsoRead`.
    pub is_read_by_others: bool,
    pub follows_reviews: bool,
    #[serde(flatten)]
    pub on_forge: TaskRepository,
}

impl OperatorStore {
    /// Like [`Self::connect`], but does not wait for the database.
    pub async fn connect_now(url: &str) -> Result<Self> {
        Ok(Self { pool: connect::pool_now(url).await? })
    }

    pub async fn are_notifications_delivered(&self) -> Result<bool> {
        Ok(hints::are_delivered(&self.pool).await?)
    }

    pub async fn ask_for_checkup(&self, checkup: CheckupId) -> Result<()> {
        query("SELECT operator_ask_for_checkup($1)").bind(checkup.0).execute(&self.pool).await?;
        Ok(())
    }

    /// `service` is `server` or `gateway`.
    pub async fn checkup(&self, checkup: CheckupId, service: &str) -> Result<Progress> {
        let query =
            query_scalar::<_, Json<_>>("SELECT operator_checkup($1, $2)").bind(checkup.0).bind(service);
        Ok(query.fetch_one(&self.pool).await?.0)
    }
}

impl AppStore {
    pub async fn take_checkup(&self) -> Result<Option<CheckupId>> {
        let taken: Option<_> = query_scalar("SELECT app_take_checkup()").fetch_one(&self.pool).await?;
        Ok(taken.map(CheckupId))
    }

    pub async fn end_checkup(&self, checkup: CheckupId, findings: &[Finding]) -> Result<()> {
        let query = query("SELECT app_end_checkup($1, $2)").bind(checkup.0).bind(storable(&findings));
        query.execute(&self.pool).await?;
        Ok(())
    }
}

impl GatewayStore {
    pub async fn take_checkup(&self) -> Result<Option<GatewayCheckup>> {
        let query = query_scalar::<_, Option<Json<_>>>("SELECT gateway_take_checkup()");
        Ok(query.fetch_one(&self.pool).await?.map(|checkup| checkup.0))
    }

    pub async fn end_checkup(&self, checkup: CheckupId, findings: &[Finding]) -> Result<()> {
        let query = query("SELECT gateway_end_checkup($1, $2)").bind(checkup.0).bind(storable(&findings));
        query.execute(&self.pool).await?;
        Ok(())
    }
}
