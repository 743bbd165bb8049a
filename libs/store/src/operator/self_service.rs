//! The repositories that admins have added on the web.

use hangar_domain::api::RepositorySettings;
use hangar_domain::forge::Forge;
use hangar_domain::outcome::Cause;
use hangar_domain::self_service::Offer;
use serde::Deserialize;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::OperatorStore;
use crate::{Result, storable};

#[derive(Clone, Debug, Deserialize)]
pub struct WebRepository {
    pub name: String,
    pub url: String,
    pub credential: String,
    pub default_branch: String,
    pub forge: Forge,
    pub settings: RepositorySettings,
    /// Counts the changes to this row.
    pub revision: i32,
    /// The resource that the operator made of this row.
    pub resource_uid: Option<String>,
    pub is_removed: bool,
}

impl OperatorStore {
    pub async fn offer_self_service(&self, offer: &Offer) -> Result<()> {
        query("SELECT operator_offer_self_service($1)").bind(storable(offer)).execute(&self.pool).await?;
        Ok(())
    }

    /// Lists those whose forge has answered.
    pub async fn web_repositories(&self) -> Result<Vec<WebRepository>> {
        Ok(query_scalar::<_, Json<_>>("SELECT operator_web_repositories()").fetch_one(&self.pool).await?.0)
    }

    /// Records that a revision is in force, and starts its trial. With `trouble`, it records why it is not.
    pub async fn settle_web_repository(
        &self,
        name: &str,
        uid: Option<&str>,
        revision: i32,
        trouble: Option<&Cause>,
    ) -> Result<()> {
        let query = query("SELECT operator_settle_web_repository($1, $2, $3, $4)").bind(name).bind(uid);
        query.bind(revision).bind(trouble.map(storable)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn forget_web_repository(&self, name: &str) -> Result<()> {
        query("SELECT operator_forget_web_repository($1)").bind(name).execute(&self.pool).await?;
        Ok(())
    }
}
