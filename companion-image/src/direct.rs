//! Fetches the forge's credential from the gateway. A sandbox gets it only in direct mode.

use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_domain::forge::ForgeLogin;

use crate::checkout::Route;

/// Fetches the current credential. Call this before each use, since a GitHub App's token lasts an hour at most.
pub async fn login(route: &Route) -> anyhow::Result<ForgeLogin> {
    let request = route.client()?.get(route.url_for("direct/login")).bearer_auth(route.token.expose());
    let response = request.timeout(std::time::Duration::from_secs(90)).send().await?;
    anyhow::ensure!(response.status().is_success(), "{}", response.text().await?.trim());
    Ok(response.json().await?)
}

pub fn header(login: &ForgeLogin) -> String {
    format!(
        "Authorization: Basic {}",
        BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password))
    )
}
