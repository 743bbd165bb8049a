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

/// The names of a repository's branches.
#[derive(Default)]
pub struct BranchList {
    pub names: Vec<String>,
    /// True if the forge has too many to list here.
    pub has_more: bool,
}

impl GatewayStore {
    pub async fn lease_probes(&self) -> Result<Vec<Probe>> {
        Ok(query_scalar::<_, Json<_>>("SELECT gateway_lease_probes()").fetch_one(&self.pool).await?.0)
    }

    pub async fn end_probe(&self, probe: &Probe, found: &Cause) -> Result<()> {
        self.end_probe_with_branches(probe, found, None).await
    }

    /// `branches` is `None` if the forge did not list them.
    pub async fn end_probe_with_branches(
        &self,
        probe: &Probe,
        found: &Cause,
        branches: Option<&BranchList>,
    ) -> Result<()> {
        let query = query("SELECT gateway_end_probe($1, $2, $3, $4)")
            .bind(storable(probe))
            .bind(storable(found))
            .bind(branches.map(|list| &list.names))
            .bind(branches.is_some_and(|list| list.has_more));
        query.execute(&self.pool).await?;
        Ok(())
    }
}
