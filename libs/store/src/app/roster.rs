//! The roster, and a person's own tokens.

use hangar_domain::api::{Page, Paging, Role, RosterEntry, Token};
use hangar_domain::email::Email;
use hangar_domain::ids::TokenId;
use hangar_domain::token::TokenHash;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::paging::{Order, Select, typed};
use crate::{Decision, Result, unless};

impl Person {
    /// Those whose address has `part` in it.
    pub async fn roster(&self, part: &str, paging: &Paging) -> Result<Decision<Page<RosterEntry>>> {
        let select = Select::from("api_roster").and("strpos(email, ?) > 0", typed(&part.to_lowercase()));
        self.page(select, Order::Text("email"), paging).await
    }

    /// No role takes them off the roster.
    pub async fn set_role(&self, email: &Email, role: Option<Role>) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_set_role($1, $2)").bind(email.as_str());
        Ok(unless(self.call(query.bind(role.map(Role::as_str))).await?))
    }

    pub async fn tokens(&self, paging: &Paging) -> Result<Decision<Page<Token>>> {
        self.page(Select::from("api_tokens"), Order::Falling("position"), paging).await
    }

    pub async fn create_token(&self, token: &TokenHash, name: &str, days: u16) -> Result<Decision<Token>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_create_token($1, $2, $3)").bind(token.as_bytes());
        Ok(self.call(query.bind(name).bind(i32::from(days))).await?.0)
    }

    pub async fn revoke_token(&self, token: TokenId) -> Result<Decision<()>> {
        Ok(unless(self.call(query_scalar("SELECT app_revoke_token($1)").bind(token.0)).await?))
    }
}
