//! A client for the identity provider. Nothing is cached, so its keys and Hangar's secret can rotate at any time.

use std::time::Duration;

use anyhow::Context;
use hangar_domain::reason::Reason;
use hangar_domain::text::truncate;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreJsonWebKeySet, CoreTokenResponse};
use openidconnect::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse, TokenUrl,
};
use reqwest::{Request, RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::attempt::Attempt;
use super::claims::{self, Visitor};
use super::id_token::{self, Expected};
use crate::config::{Config, OidcConfig};
use crate::problem::Problem;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A client that knows the provider's authorization endpoint and its token endpoint.
type Client = CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

pub struct Provider {
    config: OidcConfig,
    /// The issuer's URL without a final slash, since people add and drop one.
    issuer: String,
    client_id: ClientId,
    redirect: RedirectUrl,
    http: reqwest::Client,
}

/// The part of the provider's discovery document that Hangar uses. The library's own discovery is not used, because it
/// rejects an issuer that was configured with another final slash.
#[derive(Deserialize)]
struct Discovery {
    issuer: IssuerUrl,
    authorization_endpoint: AuthUrl,
    token_endpoint: TokenUrl,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub fn failed(why: impl ToString) -> Problem {
    Problem::new(Reason::SignInFailed, why)
}

fn unavailable(why: impl std::fmt::Display) -> Problem {
    tracing::warn!("the identity provider failed: {why:#}");
    Problem::new(Reason::ProviderUnavailable, format!("the identity provider failed: {why:#}"))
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
            client_id: ClientId::new(client_id.trim().to_owned()),
            redirect: RedirectUrl::from_url(public.join("/auth/callback")?),
            http: http.build()?,
        }))
    }

    pub async fn authorization_url(&self, attempt: &Attempt) -> Result<Url, Problem> {
        let scopes = self.config.scopes.split_whitespace().filter(|scope| *scope != "openid");
        let (state, nonce) = (CsrfToken::new(attempt.state.clone()), Nonce::new(attempt.nonce.clone()));
        let verifier = PkceCodeVerifier::new(attempt.verifier.clone());
        let (url, ..) = self
            .client(&self.discover().await?)
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes.map(|scope| Scope::new(scope.into())))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .url();
        Ok(url)
    }

    /// Finds out who signed in, from the authorization code that their browser brought back.
    pub async fn identify(&self, code: &str, attempt: &Attempt) -> Result<Visitor, Problem> {
        let found = self.discover().await?;
        let tokens = self.exchange_code(&found, code, attempt).await?;
        let id_token = tokens.id_token().ok_or_else(|| unavailable("it sent no ID token"))?;
        let keys = self.fetch(self.http.get(found.jwks_uri)).await?;
        let expected = Expected { issuer: &found.issuer, client_id: &self.client_id, nonce: &attempt.nonce };
        let mut claims = id_token::verify(&id_token.to_string(), keys, &expected)
            .map_err(|error| failed(format!("the provider's ID token is not valid: {error:#}")))?;
        if let Some(url) = found.userinfo_endpoint.filter(|_| claims::lacks_any(&claims, &self.config)) {
            // Gitea withholds UserInfo from someone whose address is not verified.
            let explain = |failure: Problem| match claims::visitor(&claims, &self.config) {
                Err(cause) => cause.with_message(format!("{cause}, and {}", failure.detail)).into(),
                Ok(_) => failure,
            };
            let user_info = self
                .fetch(self.http.get(url).bearer_auth(tokens.access_token().secret()))
                .await
                .map_err(explain)?;
            claims::fill_in(&mut claims, user_info)?;
        }
        Ok(claims::visitor(&claims, &self.config)?)
    }

    /// Checks all that can be checked without a person: the discovery document, the keys and Hangar's own secret.
    pub async fn check(&self) -> Result<String, Problem> {
        let keys: CoreJsonWebKeySet = self.fetch(self.http.get(self.discover().await?.jwks_uri)).await?;
        if keys.keys().is_empty() {
            return Err(unavailable("it publishes no signing key that Hangar can use"));
        }
        self.client_secret().await?;
        Ok(format!("{} answers; its client needs the redirect URI {}", self.issuer, *self.redirect))
    }

    async fn client_secret(&self) -> Result<Option<ClientSecret>, Problem> {
        let Some(path) = &self.config.client_secret_file else { return Ok(None) };
        let secret = tokio::fs::read_to_string(path)
            .await
            .map_err(|error| unavailable(format!("Hangar cannot read its client secret: {error}")))?;
        Ok(Some(ClientSecret::new(secret.trim().into())))
    }

    async fn discover(&self) -> Result<Discovery, Problem> {
        let found: Discovery =
            self.fetch(self.http.get(format!("{}/.well-known/openid-configuration", self.issuer))).await?;
        if found.issuer.url().as_str().trim_end_matches('/') != self.issuer {
            return Err(unavailable(format!("it calls itself {}, and not {}", found.issuer, self.issuer)));
        }
        Ok(found)
    }

    /// The client has no keys, since `id_token` does the verifying.
    fn client(&self, found: &Discovery) -> Client {
        let methods = found.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods.is_none_or(|known| known.iter().any(|name| name == "client_secret_basic"));
        CoreClient::new(self.client_id.clone(), found.issuer.clone(), CoreJsonWebKeySet::default())
            .set_auth_uri(found.authorization_endpoint.clone())
            .set_token_uri(found.token_endpoint.clone())
            .set_redirect_uri(self.redirect.clone())
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
    }

    async fn exchange_code(
        &self,
        found: &Discovery,
        code: &str,
        attempt: &Attempt,
    ) -> Result<CoreTokenResponse, Problem> {
        let mut client = self.client(found);
        if let Some(secret) = self.client_secret().await? {
            client = client.set_client_secret(secret);
        }
        let http = self.http.clone();
        let send = move |request| send_for_library(http.clone(), request);
        let request = client
            .exchange_code(AuthorizationCode::new(code.into()))
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()));
        request.request_async(&send).await.map_err(|error| unavailable(anyhow::Error::new(error)))
    }

    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Problem> {
        let answer = async {
            let request = request.header("accept", "application/json").build()?;
            anyhow::Ok(send(&self.http, request).await?.json().await?)
        };
        answer.await.map_err(unavailable)
    }
}

/// Any status but a success is an error, which quotes the provider's explanation.
async fn send(http: &reqwest::Client, request: Request) -> anyhow::Result<Response> {
    let response = http.execute(request).await?;
    let (status, path) = (response.status(), response.url().path().to_owned());
    anyhow::ensure!(
        status.is_success(),
        "{path} answered {status}: {}",
        truncate(&response.text().await?, 300)
    );
    Ok(response)
}

/// Sends the token request that openidconnect has built, since its own adapter is for an older reqwest. Only the two
/// tokens are passed back, because some providers give the other fields types that the library rejects.
async fn send_for_library(http: reqwest::Client, request: HttpRequest) -> std::io::Result<HttpResponse> {
    let answer = async { anyhow::Ok(send(&http, request.try_into()?).await?.json::<Value>().await?) };
    let answer = answer.await.map_err(std::io::Error::other)?;
    let tokens = json!({"token_type": "bearer", "access_token": answer["access_token"], "id_token": answer["id_token"]});
    Ok(HttpResponse::new(tokens.to_string().into()))
}
