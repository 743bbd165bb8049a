//! The secrets that the gateway adds to requests.

mod github;

use std::path::Path;

pub use github::{AppTokens, api_of};
use hangar_store::gateway::ForgeAddress;

use crate::Gateway;
use crate::refusal::Refusal;

/// What a login is for. A GitHub App's token can do no more.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Fetch,
    Push,
    PullRequests,
    Issues,
}

pub struct Login {
    pub username: String,
    pub password: String,
    minted: Option<github::Cached>,
}

impl Login {
    /// For when the forge refuses it: a minted token may have been revoked before its time.
    pub fn discard(&self) {
        self.minted.iter().for_each(github::Cached::discard);
    }
}

/// The prefix is checked here as well as by the operator, so a row alone cannot send a token elsewhere.
pub async fn forge_login(
    gateway: &Gateway,
    forge: &ForgeAddress,
    purpose: Purpose,
) -> Result<Login, Refusal> {
    let config = &gateway.config;
    let credential =
        config.credentials.for_url(&forge.credential, &forge.url).map_err(Refusal::bad_gateway)?;
    let path = config.credentials_dir.join(&forge.credential).join("secret");
    let secret = read_secret(&path, &format!("the credential {:?}", forge.credential)).await?;
    let username = credential.username.clone().unwrap_or_else(|| "x-access-token".into());
    let Some(app) = &credential.github_app else {
        return Ok(Login { username, password: secret, minted: None });
    };
    let scope = github::Scope { private_key: secret, repository: forge.url.identity(), purpose };
    let cached = gateway.app_tokens.entry(&scope);
    Ok(Login {
        username,
        password: cached
            .token(&gateway.http, app, &api_of(credential, &forge.url), &forge.url, &scope)
            .await?,
        minted: Some(cached),
    })
}

pub async fn read_secret(path: &Path, what: &str) -> Result<String, Refusal> {
    let missing = |cause: &dyn std::fmt::Display| {
        Refusal::bad_gateway(format!(
            "the gateway lacks {what} ({cause}); check the Secret named in the chart's values"
        ))
    };
    match tokio::fs::read_to_string(path).await.as_deref().map(str::trim) {
        Ok("") => Err(missing(&"it is empty")),
        Ok(secret) => Ok(secret.to_owned()),
        Err(error) => Err(missing(error)),
    }
}
