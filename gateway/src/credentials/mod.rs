//! The secrets that the gateway adds to requests.

mod github;

use std::path::Path;

pub use github::{AppTokens, github_api_url};
use hangar_store::gateway::ForgeAddress;

use crate::Gateway;
use crate::refusal::Refusal;

/// What a login will be used for. A GitHub App's token gets only the permissions that its purpose needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Fetch,
    Push,
    PullRequests,
    Issues,
    MarkReady,
    Checks,
    Logs,
}

pub struct Login {
    pub username: String,
    pub password: String,
    /// The cache entry that the password came from, if the password is a GitHub App's token.
    minted: Option<github::CachedToken>,
}

impl Login {
    /// Drops a GitHub App's token from the cache. Call this when the forge rejects the login, because the token may
    /// have been revoked before its expiry.
    pub fn discard(&self) {
        self.minted.iter().for_each(github::CachedToken::discard);
    }
}

/// Returns the username and password for a repository. The operator has already checked the URL against the
/// credential's `urlPrefix`. This checks it again, so that a tampered database row cannot send the secret elsewhere.
pub async fn forge_login(
    gateway: &Gateway,
    forge: &ForgeAddress,
    purpose: Purpose,
) -> Result<Login, Refusal> {
    let config = &gateway.config;
    let credential =
        config.credentials.for_url(&forge.credential, &forge.url).map_err(Refusal::bad_gateway)?;
    let secret = forge_secret(gateway, &forge.credential).await?;
    let username = credential.username.clone().unwrap_or_else(|| "x-access-token".into());
    let Some(app) = &credential.github_app else {
        return Ok(Login { username, password: secret, minted: None });
    };
    let scope = github::Scope { private_key: secret, repository: forge.url.identity(), purpose };
    let cached = gateway.app_tokens.entry(&scope);
    Ok(Login {
        username,
        password: cached
            .token(&gateway.http, app, &github_api_url(credential, &forge.url), &forge.url, &scope)
            .await?,
        minted: Some(cached),
    })
}

pub async fn forge_secret(gateway: &Gateway, credential: &str) -> Result<String, Refusal> {
    let path = gateway.config.credentials_dir.join(credential).join("secret");
    read_secret(&path, &format!("the credential {credential:?}")).await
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
