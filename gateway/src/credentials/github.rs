//! Mints and caches GitHub App installation tokens, each limited to one purpose on one repository.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use hangar_domain::credential::{Credential, GitHubApp};
use hangar_domain::repository::RepositoryUrl;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Purpose;
use crate::refusal::Refusal;

/// A token is replaced this long before it expires, so that none runs out in the middle of a clone.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_mins(10);
const API_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Clone, Deserialize)]
struct Token {
    token: String,
    expires_at: Timestamp,
}

/// The cache entry for one scope's token. The lock makes concurrent requests share one newly minted token.
#[derive(Clone, Default)]
pub struct CachedToken(Arc<tokio::sync::Mutex<Option<Token>>>);

/// The key of the token cache.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// The app's private key is part of the cache key, so that rotating it causes new tokens to be minted.
    pub private_key: String,
    pub repository: String,
    pub purpose: Purpose,
}

#[derive(Default)]
pub struct AppTokens(Mutex<HashMap<Scope, CachedToken>>);

impl AppTokens {
    pub fn entry(&self, scope: &Scope) -> CachedToken {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(scope.clone()).or_default().clone()
    }
}

impl CachedToken {
    pub async fn token(
        &self,
        http: &reqwest::Client,
        app: &GitHubApp,
        api: &str,
        url: &RepositoryUrl,
        scope: &Scope,
    ) -> Result<String, Refusal> {
        let mut cached = self.0.lock().await;
        let token = match cached.take().filter(|token| token.expires_at > Timestamp::now() + EXPIRY_MARGIN) {
            Some(token) => token,
            None => mint(http, app, api, url, scope).await?,
        };
        Ok(cached.insert(token).token.clone())
    }

    /// Drops the cached token. Does nothing if the entry is locked, because a new token is then already being minted.
    pub fn discard(&self) {
        if let Ok(mut cached) = self.0.try_lock() {
            *cached = None;
        }
    }
}

async fn mint(
    http: &reqwest::Client,
    app: &GitHubApp,
    api: &str,
    url: &RepositoryUrl,
    scope: &Scope,
) -> Result<Token, Refusal> {
    #[derive(Deserialize)]
    struct Installation {
        id: u64,
    }
    let [_, owner, name] = scope.repository.split('/').collect::<Vec<_>>()[..] else {
        return Err(Refusal::bad_gateway(format!("{url} is not of the form HOST/OWNER/REPOSITORY")));
    };
    let jwt = sign_jwt(app, &scope.private_key)?;
    let installation: Installation =
        call_api(http.get(format!("{api}/repos/{owner}/{name}/installation")), &jwt, url)
            .await
            .map_err(|(_, refusal)| refusal)?;
    let permissions = match scope.purpose {
        Purpose::Fetch => json!({"contents": "read"}),
        Purpose::Push => json!({"contents": "write"}),
        Purpose::PullRequests => json!({"contents": "read", "pull_requests": "write"}),
        Purpose::Issues => json!({"issues": "write", "pull_requests": "write"}),
        Purpose::MarkReady => json!({"contents": "write", "pull_requests": "write"}),
        Purpose::Checks => json!({"checks": "read", "statuses": "read"}),
        Purpose::Logs => json!({"actions": "read"}),
    };
    let wanted = json!({"repositories": [name], "permissions": permissions});
    let request =
        http.post(format!("{api}/app/installations/{}/access_tokens", installation.id)).json(&wanted);
    // GitHub answers 422 if the app lacks a permission. Hangar can do without these, so that is a lasting refusal.
    let is_optional = matches!(scope.purpose, Purpose::Checks | Purpose::Logs);
    call_api(request, &jwt, url).await.map_err(|(status, refusal)| match status {
        Some(StatusCode::UNPROCESSABLE_ENTITY) if is_optional => Refusal::new(StatusCode::FORBIDDEN, refusal),
        _ => refusal,
    })
}

/// Returns the base URL of GitHub's API for a repository, with no trailing slash.
pub fn github_api_url(credential: &Credential, url: &RepositoryUrl) -> String {
    let usual = || default_api(url.identity().split('/').next().unwrap_or_default());
    credential.api().map_or_else(usual, |api| api.as_str().trim_end_matches('/').to_owned())
}

fn default_api(host: &str) -> String {
    if host == "github.com" || host.ends_with(".ghe.com") {
        format!("https://api.{host}")
    } else {
        format!("https://{host}/api/v3")
    }
}

/// Creates the JWT that authenticates the gateway as the GitHub App.
fn sign_jwt(app: &GitHubApp, private_key: &str) -> Result<String, Refusal> {
    let now = Timestamp::now().as_second();
    let issuer = app.app_id.as_str().map_or_else(|| app.app_id.to_string(), |id| id.trim().to_owned());
    // GitHub accepts a JWT that lasts up to ten minutes, and recommends backdating it by a minute for clock skew.
    let claims = json!({"iss": issuer, "iat": now - 60, "exp": now + 540});
    EncodingKey::from_rsa_pem(private_key.as_bytes())
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
        .map_err(|error| {
            Refusal::bad_gateway(format!("the GitHub App's secret is not an RSA key in PEM form: {error}"))
        })
}

/// An error has GitHub's status, if GitHub answered.
async fn call_api<T: DeserializeOwned>(
    request: RequestBuilder,
    jwt: &str,
    url: &RepositoryUrl,
) -> Result<T, (Option<StatusCode>, Refusal)> {
    let unreachable = |error| (None, Refusal::unreachable("GitHub's API", error));
    let request =
        request.bearer_auth(jwt).header("accept", "application/vnd.github+json").timeout(API_TIMEOUT);
    let response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    if status.is_success() {
        return response.json().await.map_err(unreachable);
    }
    let answer: Value = response.json().await.unwrap_or_default();
    let refusal = Refusal::bad_gateway(format!(
        "GitHub gave no token for {url} ({status}: {}); check the app's id and key, and that it is installed there with the permissions that Hangar needs",
        answer["message"].as_str().unwrap_or("no message")
    ));
    Err((Some(status), refusal))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_api_follows_from_the_host() {
        assert_eq!(super::default_api("github.com"), "https://api.github.com");
        assert_eq!(super::default_api("acme.ghe.com"), "https://api.acme.ghe.com");
        assert_eq!(super::default_api("git.example.com"), "https://git.example.com/api/v3");
    }
}
