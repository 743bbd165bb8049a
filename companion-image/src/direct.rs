//! The forge's own credential, which a sandbox gets only in direct mode.

use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_domain::forge::ForgeLogin;

use crate::checkout::Route;

/// An app's token lasts an hour at most, so this is asked again before each use.
pub async fn login(route: &Route) -> anyhow::Result<ForgeLogin> {
    let request = route.client()?.get(route.at("direct/login")).bearer_auth(route.token.expose());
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
