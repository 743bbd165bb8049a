//! Local companions, which people run on their own machines.

use hangar_domain::api::{Companion, Page, Paging};
use hangar_domain::email::Email;
use hangar_domain::ids::CompanionId;
use hangar_domain::token::TokenHash;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::paging::{Order, Select};
use crate::{Decision, Result, into_decision};

fn addresses(people: &[Email]) -> Vec<&str> {
    people.iter().map(Email::as_str).collect()
}

impl Person {
    /// Lists the person's own companions, and those that are shared with them.
    pub async fn companions(&self, paging: &Paging) -> Result<Decision<Page<Companion>>> {
        self.page(Select::from("api_companions"), Order::Descending("position"), paging).await
    }

    pub async fn companion(&self, companion: CompanionId) -> Result<Option<Companion>> {
        let query = query_scalar("SELECT to_jsonb(c) FROM api_companions c WHERE id = $1").bind(companion.0);
        Ok(self.read(query).await?.pop())
    }

    pub async fn create_companion(
        &self,
        token: &TokenHash,
        name: &str,
        allowed: &[Email],
    ) -> Result<Decision<CompanionId>> {
        let query =
            query_scalar::<_, Json<_>>("SELECT app_create_companion($1, $2, $3)").bind(token.as_bytes());
        Ok(self.call(query.bind(name).bind(addresses(allowed))).await?.0)
    }

    pub async fn share_companion(&self, companion: CompanionId, allowed: &[Email]) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_share_companion($1, $2)").bind(companion.0);
        Ok(into_decision(self.call(query.bind(addresses(allowed))).await?))
    }

    pub async fn revoke_companion(&self, companion: CompanionId) -> Result<Decision<()>> {
        Ok(into_decision(self.call(query_scalar("SELECT app_revoke_companion($1)").bind(companion.0)).await?))
    }
}
