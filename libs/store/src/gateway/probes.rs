//! The probes with which a gateway checks that a Repository can be reached.

use hangar_domain::branch::BranchName;
use hangar_domain::outcome::Cause;
use hangar_domain::repository::RepositoryUrl;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::GatewayStore;
use crate::{Result, storable};

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub repository: String,
    pub subject: ProbeSubject,
}

#[derive(Serialize, Deserialize)]
pub struct ProbeSubject {
    pub url: RepositoryUrl,
    pub credential: String,
    pub default_branch: BranchName,
}

impl GatewayStore {
    pub async fn lease_probes(&self) -> Result<Vec<Probe>> {
        Ok(query_scalar::<_, Json<_>>("SELECT gateway_lease_probes()").fetch_one(&self.pool).await?.0)
    }

    pub async fn end_probe(&self, probe: &Probe, found: &Cause) -> Result<()> {
        let query = query("SELECT gateway_end_probe($1, $2)").bind(storable(probe)).bind(storable(found));
        query.execute(&self.pool).await?;
        Ok(())
    }
}
