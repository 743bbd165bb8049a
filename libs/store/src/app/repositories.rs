//! What admins do with repositories.

use hangar_domain::api::{Page, Paging, RepositoryDetails, RepositorySettings};
use hangar_domain::ids::DispatchId;
use hangar_domain::self_service::{Addition, Offer};
use sqlx::query_scalar;

use super::Person;
use super::paging::{Order, Select};
use crate::{Decision, Result, into_decision, storable};

impl Person {
    /// Nothing is on offer to someone who is not an admin.
    pub async fn self_service_offer(&self) -> Result<Offer> {
        Ok(self.read(query_scalar("SELECT offer FROM self_service_offer")).await?.pop().unwrap_or_default())
    }

    pub async fn all_repository_details(&self, paging: &Paging) -> Result<Decision<Page<RepositoryDetails>>> {
        self.page(Select::from("api_repository_details"), Order::Text("name"), paging).await
    }

    pub async fn repository_details(&self, name: &str) -> Result<Option<RepositoryDetails>> {
        let query = query_scalar("SELECT to_jsonb(d) FROM api_repository_details d WHERE name = $1");
        Ok(self.read(query.bind(name)).await?.pop())
    }

    pub async fn add_repository(&self, addition: &Addition) -> Result<Decision<()>> {
        let mut row = storable(addition);
        row["identity"] = addition.url.identity().into();
        Ok(into_decision(self.call(query_scalar("SELECT app_add_repository($1)").bind(row)).await?))
    }

    /// Replaces the settings of a repository that was added on the web. `None` removes the repository.
    pub async fn change_repository(
        &self,
        name: &str,
        settings: Option<&RepositorySettings>,
    ) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_change_repository($1, $2)").bind(name);
        Ok(into_decision(self.call(query.bind(settings.map(storable))).await?))
    }

    pub async fn start_trial(&self, name: &str) -> Result<Decision<DispatchId>> {
        let id = DispatchId::random();
        let query = query_scalar("SELECT app_start_trial($1, $2)").bind(id.0).bind(name);
        Ok(into_decision(self.call(query).await?).map(|()| id))
    }
}
