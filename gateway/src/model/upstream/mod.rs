//! The model APIs that the gateway can reach, and how it authenticates to each.

mod aws;
mod config;
mod google;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use bytes::Bytes;
pub use config::UpstreamConfig;
use hangar_domain::spending::Prices;
use hangar_domain::text::truncate;
use hangar_domain::upstream::{self, Provider};
use reqwest::{Client, Request};
use serde_json::Value;
use url::Url;

use super::operation::Operation;
use crate::config::{Config, auth_header};
use crate::credentials::read_secret;
use crate::refusal::Refusal;

/// A header's value is taken for a secret from this length on, so that a scheme such as `Bearer` is not.
const MIN_SECRET_BYTES: usize = 8;

pub struct Upstream {
    pub name: String,
    pub url: Url,
    pub prices: Prices,
    config: UpstreamConfig,
    login: Login,
}

enum Login {
    /// A key in a file, and the header and the scheme that carry it.
    Key(PathBuf, (HeaderName, String)),
    Aws(aws::Login),
    Google(google::Login),
}

/// Returns the default upstream and the named ones, by their names.
pub fn configure(config: &Config, http: &Client) -> anyhow::Result<BTreeMap<String, Arc<Upstream>>> {
    let default = Upstream {
        name: upstream::DEFAULT.into(),
        url: config.model_url.clone(),
        prices: config.model_prices.clone(),
        config: UpstreamConfig::anthropic(config.model_url.clone()),
        login: Login::Key(config.model_key_file.clone(), config.model_auth_header.clone()),
    };
    let mut all = BTreeMap::from([(default.name.clone(), Arc::new(default))]);
    for (name, settings) in &config.model_upstreams {
        anyhow::ensure!(
            name != upstream::DEFAULT,
            "model.upstreams cannot have one named {name}, which is model.url"
        );
        let named = Upstream::named(name, settings, config, http)
            .with_context(|| format!("model.upstreams.{name}"))?;
        all.insert(name.clone(), Arc::new(named));
    }
    Ok(all)
}

impl Upstream {
    fn named(name: &str, settings: &UpstreamConfig, config: &Config, http: &Client) -> anyhow::Result<Self> {
        let folder = config.model_upstreams_dir.join(name);
        let secret = (!settings.secret_name.is_empty()).then(|| folder.clone());
        let key = |usual: &str| {
            anyhow::Ok(Login::Key(
                folder.join("key"),
                auth_header(settings.auth_header.as_deref().unwrap_or(usual))?,
            ))
        };
        Ok(Self {
            name: name.into(),
            url: settings.base_url()?,
            prices: settings.prices.clone().or(&config.model_prices),
            config: settings.clone(),
            login: match settings.provider {
                Provider::Anthropic => key("x-api-key")?,
                Provider::OpenAI => key("Authorization: Bearer")?,
                Provider::Bedrock => Login::Aws(aws::Login::new(secret, &settings.region, http)),
                Provider::Vertex => Login::Google(google::Login::new(secret)),
            },
        })
    }

    pub fn provider(&self) -> Provider {
        self.config.provider
    }

    pub fn is_default(&self) -> bool {
        self.name == upstream::DEFAULT
    }

    /// Builds an authenticated request. `query` is the sandbox's, which only the Messages API has a use for.
    pub async fn request(
        &self,
        operation: &Operation,
        query: Option<&str>,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Request, Refusal> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), self.config.path_of(operation)));
        if self.provider() == Provider::Anthropic {
            url.set_query(query);
        }
        let mut request = Request::new(reqwest::Method::POST, url);
        (*request.headers_mut(), *request.body_mut()) = (headers, Some(body.into()));
        match &self.login {
            Login::Key(file, (name, scheme)) => {
                let what = if self.is_default() {
                    "the model key".into()
                } else {
                    format!("the key of the upstream {}", self.name)
                };
                let key = read_key(file, &what).await?;
                add_secret(&mut request, name.clone(), format!("{scheme} {key}").trim())?;
            }
            Login::Aws(login) => login.sign(&mut request).await?,
            Login::Google(login) => {
                add_secret(&mut request, AUTHORIZATION, &format!("Bearer {}", login.token().await?))?
            }
        }
        Ok(request)
    }

    /// Drops a credential that was fetched earlier, since the provider has refused it.
    pub async fn forget_credential(&self) {
        match &self.login {
            Login::Key(..) => {}
            Login::Aws(login) => login.forget().await,
            Login::Google(login) => login.forget().await,
        }
    }
}

/// Reports a fault that no wait would mend. An agent would take a 502 for an outage, and wait for it to pass.
fn unusable(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::FAILED_DEPENDENCY, message)
}

async fn read_key(file: &Path, what: &str) -> Result<String, Refusal> {
    read_secret(file, what).await.map_err(|refusal| unusable(refusal.message))
}

fn add_secret(request: &mut Request, name: HeaderName, secret: &str) -> Result<(), Refusal> {
    let mut value = HeaderValue::try_from(secret).map_err(|_| unusable("the model key is not one line"))?;
    value.set_sensitive(true);
    request.headers_mut().insert(name, value);
    Ok(())
}

/// Lists the secret parts of a request's headers.
pub fn secrets_in(request: &Request) -> Vec<String> {
    let values = request.headers().values().filter(|value| value.is_sensitive());
    let parts = values.flat_map(|value| value.to_str().unwrap_or_default().split([' ', '=', ',']));
    parts.filter(|part| part.len() >= MIN_SECRET_BYTES).map(Into::into).collect()
}

/// Returns what a provider's error says, fit to be passed on. An error can quote the request's credential, as AWS does on
/// the lines after the first when it doubts a signature.
pub fn error_message(body: &[u8], secrets: &[String]) -> String {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    let places = ["/error/message", "/0/error/message", "/message", "/Message", "/error"];
    let message = places.into_iter().find_map(|place| error.pointer(place)?.as_str()?.lines().next());
    let hide = |message: String, secret: &String| message.replace(secret, "[hidden]");
    truncate(&secrets.iter().fold(message.unwrap_or("no message").into(), hide), 500)
}
