//! What a gateway finds out about a repository that an admin has added on the web.

use hangar_domain::branch::BranchName;
use hangar_domain::forge::Forge;
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{ForgeAddress, GatewayStore};
use crate::{Decision, Result, storable};

#[derive(Serialize)]
pub struct Inspection {
    pub default_branch: BranchName,
    pub forge: Forge,
}

impl GatewayStore {
    pub async fn lease_inspections(&self) -> Result<Vec<ForgeAddress>> {
        Ok(query_scalar::<_, Json<_>>("SELECT gateway_lease_inspections()").fetch_one(&self.pool).await?.0)
    }

    pub async fn end_inspection(&self, address: &ForgeAddress, found: &Decision<Inspection>) -> Result<()> {
        let query = query("SELECT gateway_end_inspection($1, $2)").bind(address.url.as_str());
        query.bind(storable(found)).execute(&self.pool).await?;
        Ok(())
    }
}
