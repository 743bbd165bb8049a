//! Talking to the identity provider. Nothing is cached, so its keys and our secret can rotate at any time.

use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hangar_domain::text::truncate;
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use super::claims::{self, Expected, Visitor};
use super::flow::Attempt;
use crate::config::{Config, OidcConfig};
use crate::problem::Problem;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Provider {
    config: OidcConfig,
    /// With no final slash, which people add and drop.
    issuer: String,
    client_id: String,
    redirect: String,
    http: reqwest::Client,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

#[derive(Deserialize)]
struct Keys {
    keys: Vec<Value>,
}

pub fn failed(why: impl ToString) -> Problem {
    Problem::new("SignInFailed", why)
}

fn unavailable(why: impl std::fmt::Display) -> Problem {
    tracing::warn!("the identity provider failed: {why:#}");
    Problem::new("ProviderUnavailable", format!("the identity provider failed: {why:#}"))
}

impl Provider {
    pub fn configured(config: &Config) -> anyhow::Result<Option<Self>> {
        let oidc = &config.oidc;
        let (Some(issuer), Some(client_id), Some(public)) =
            (&oidc.issuer, &oidc.client_id, &config.public_url)
        else {
            return Ok(None);
        };
        let mut http =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        if let Some(path) = &oidc.ca_file {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            http = http.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        Ok(Some(Self {
            config: oidc.clone(),
            issuer: issuer.as_str().trim_end_matches('/').to_owned(),
            client_id: client_id.trim().to_owned(),
            redirect: public.join("/auth/callback")?.into(),
            http: http.build()?,
        }))
    }

    pub async fn authorization_url(&self, attempt: &Attempt) -> Result<Url, Problem> {
        let scopes = self.config.scopes.split_whitespace().filter(|scope| *scope != "openid");
        let mut url = self.discover().await?.authorization_endpoint;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", &self.redirect),
            ("scope", &std::iter::once("openid").chain(scopes).collect::<Vec<_>>().join(" ")),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    pub async fn identify(&self, code: &str, attempt: &Attempt) -> Result<Visitor, Problem> {
        let found = self.discover().await?;
        let tokens = self.redeem(&found, code, attempt).await?;
        let Keys { keys } = fetch(self.http.get(found.jwks_uri)).await?;
        let expected = Expected { issuer: &found.issuer, client_id: &self.client_id, nonce: &attempt.nonce };
        let mut claims = claims::verify(&tokens.id_token, &keys, &expected)
            .map_err(|error| failed(format!("the provider's ID token is not valid: {error}")))?;
        if let Some(url) = found.userinfo_endpoint.filter(|_| claims::lacks_any(&claims, &self.config)) {
            // Gitea withholds UserInfo from someone whose address is not verified.
            let explain = |failure: Problem| match claims::visitor(&claims, &self.config) {
                Err(cause) => Problem::new(&cause.reason, format!("{cause}, and {}", failure.detail)),
                Ok(_) => failure,
            };
            let user_info =
                fetch(self.http.get(url).bearer_auth(tokens.access_token)).await.map_err(explain)?;
            claims::fill_in(&mut claims, user_info)?;
        }
        Ok(claims::visitor(&claims, &self.config)?)
    }

    async fn discover(&self) -> Result<Discovery, Problem> {
        let found: Discovery =
            fetch(self.http.get(format!("{}/.well-known/openid-configuration", self.issuer))).await?;
        if !Url::parse(&found.issuer).is_ok_and(|url| url.as_str().trim_end_matches('/') == self.issuer) {
            return Err(unavailable(format!("it calls itself {}, and not {}", found.issuer, self.issuer)));
        }
        Ok(found)
    }

    async fn redeem(&self, found: &Discovery, code: &str, attempt: &Attempt) -> Result<Tokens, Problem> {
        let secret =
            match &self.config.client_secret_file {
                Some(path) => Some(tokio::fs::read_to_string(path).await.map_err(|error| {
                    unavailable(format!("Hangar cannot read its client secret: {error}"))
                })?),
                None => None,
            };
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect),
            ("code_verifier", &attempt.verifier),
        ];
        let mut request = self.http.post(found.token_endpoint.clone());
        let methods = found.token_endpoint_auth_methods_supported.as_ref();
        match secret.as_deref().map(str::trim) {
            Some(secret)
                if methods.is_none_or(|known| known.iter().any(|name| name == "client_secret_basic")) =>
            {
                let escaped =
                    |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                request = request.basic_auth(escaped(&self.client_id), Some(escaped(secret)));
            }
            Some(secret) => form.extend([("client_id", &*self.client_id), ("client_secret", secret)]),
            None => form.push(("client_id", &self.client_id)),
        }
        fetch(request.form(&form)).await
    }
}

async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Problem> {
    let answer = async {
        let response = request.header("accept", "application/json").send().await?;
        let (status, path) = (response.status(), response.url().path().to_owned());
        anyhow::ensure!(
            status.is_success(),
            "{path} answered {status}: {}",
            truncate(&response.text().await?, 300)
        );
        Ok(response.json().await?)
    };
    answer.await.map_err(unavailable)
}
