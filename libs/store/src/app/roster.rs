//! The roster (the people who may use this install), and a person's own API tokens.

use hangar_domain::api::{Page, Paging, Role, RosterEntry, Token};
use hangar_domain::email::Email;
use hangar_domain::ids::TokenId;
use hangar_domain::token::TokenHash;
use sqlx::query_scalar;
use sqlx::types::Json;

use super::Person;
use super::paging::{Order, Select, normalize_filter};
use crate::{Decision, Result, into_decision};

impl Person {
    /// Lists the people whose email address or name contains `part`.
    pub async fn roster(&self, part: &str, paging: &Paging) -> Result<Decision<Page<RosterEntry>>> {
        let select = Select::from("api_roster")
            .and("strpos(folded(concat_ws(' ', email, name)), folded(?)) > 0", normalize_filter(part));
        self.page(select, Order::Text("email"), paging).await
    }

    pub async fn roster_entry(&self, email: &Email) -> Result<Option<RosterEntry>> {
        let query = query_scalar("SELECT to_jsonb(r) FROM api_roster r WHERE email = $1");
        Ok(self.read(query.bind(email.as_str())).await?.pop())
    }

    /// Removes someone from the roster. The address need not be valid, since earlier releases accepted more of them.
    pub async fn remove_person(&self, address: &str) -> Result<Decision<()>> {
        let query =
            query_scalar("SELECT app_set_role($1, NULL)").bind(normalize_filter(&address.to_lowercase()));
        Ok(into_decision(self.call(query).await?))
    }

    /// Adds someone to the roster or changes their role. A `role` of `None` removes them.
    pub async fn set_role(&self, email: &Email, role: Option<Role>) -> Result<Decision<()>> {
        let query = query_scalar("SELECT app_set_role($1, $2)").bind(email.as_str());
        Ok(into_decision(self.call(query.bind(role.map(Role::as_str))).await?))
    }

    pub async fn tokens(&self, paging: &Paging) -> Result<Decision<Page<Token>>> {
        self.page(Select::from("api_tokens"), Order::Descending("position"), paging).await
    }

    pub async fn create_token(&self, token: &TokenHash, name: &str, days: u16) -> Result<Decision<Token>> {
        let query = query_scalar::<_, Json<_>>("SELECT app_create_token($1, $2, $3)").bind(token.as_bytes());
        Ok(self.call(query.bind(name).bind(i32::from(days))).await?.0)
    }

    pub async fn revoke_token(&self, token: TokenId) -> Result<Decision<()>> {
        Ok(into_decision(self.call(query_scalar("SELECT app_revoke_token($1)").bind(token.0)).await?))
    }
}
