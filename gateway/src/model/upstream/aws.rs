//! Authenticates to Amazon Bedrock: with an API key, or by signing with access keys or with the pod's identity.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use axum::http::HeaderName;
use axum::http::header::AUTHORIZATION;
use reqwest::{Client, Request};
use tokio::sync::Mutex;

use super::{add_secret, read_key, unusable};
use crate::refusal::Refusal;

/// The pod's credentials are fetched again this long before they expire.
const RENEW_BEFORE: Duration = Duration::from_secs(300);
const NO_IDENTITY: &str = "the gateway's pod has no AWS identity; give its service account a role, or set the upstream's secretName";

pub struct Login {
    region: String,
    /// The folder with the Secret's files, if there is a Secret.
    secret: Option<PathBuf>,
    identity: CredentialsProviderChain,
    fetched: Mutex<Option<Credentials>>,
}

impl Login {
    pub fn new(secret: Option<PathBuf>, region: &str, http: &Client) -> Self {
        let connector = SharedHttpConnector::new(Connector(http.clone()));
        let config = ProviderConfig::without_region()
            .with_region(Some(Region::new(region.to_owned())))
            .with_http_client(http_client_fn(move |_, _| connector.clone()));
        // These two serve IAM roles for service accounts, and EKS Pod Identity. The SDK's usual chain would go on to the
        // node's own role, which is not the pod's.
        let identity = CredentialsProviderChain::first_try(
            "WebIdentityToken",
            WebIdentityTokenCredentialsProvider::builder().configure(&config).build(),
        )
        .or_else("PodIdentity", EcsCredentialsProvider::builder().configure(&config).build());
        Self { region: region.into(), secret, identity, fetched: Mutex::default() }
    }

    pub async fn sign(&self, request: &mut Request) -> Result<(), Refusal> {
        let credentials = match &self.secret {
            None => self.pod_credentials().await?,
            Some(folder) if folder.join("accessKeyId").exists() => access_keys(folder).await?,
            Some(folder) => {
                let key = read_key(&folder.join("key"), "Bedrock's API key or access keys").await?;
                return add_secret(request, AUTHORIZATION, &format!("Bearer {key}"));
            }
        };
        let headers = signature(request, credentials, &self.region)
            .map_err(|error| unusable(format!("the request to Bedrock cannot be signed: {error}")))?;
        headers.into_iter().try_for_each(|(name, value)| add_secret(request, name, &value))
    }

    pub async fn forget(&self) {
        self.fetched.lock().await.take();
    }

    async fn pod_credentials(&self) -> Result<Credentials, Refusal> {
        let mut fetched = self.fetched.lock().await;
        let lasts = |credentials: &&Credentials| {
            credentials.expiry().is_none_or(|expiry| expiry > SystemTime::now() + RENEW_BEFORE)
        };
        if let Some(credentials) = fetched.as_ref().filter(lasts) {
            return Ok(credentials.clone());
        }
        match self.identity.provide_credentials().await {
            Ok(credentials) => Ok(fetched.insert(credentials).clone()),
            Err(CredentialsError::CredentialsNotLoaded(_)) => Err(unusable(NO_IDENTITY)),
            Err(error) => Err(Refusal::bad_gateway(format!(
                "AWS gave the gateway's pod no credentials: {:#}",
                anyhow::Error::new(error)
            ))),
        }
    }
}

async fn access_keys(folder: &Path) -> Result<Credentials, Refusal> {
    let read = async |name| read_key(&folder.join(name), &format!("Bedrock's {name}")).await;
    let (id, secret, token) =
        tokio::join!(read("accessKeyId"), read("secretAccessKey"), read("sessionToken"));
    Ok(Credentials::new(id?, secret?, token.ok(), None, "Secret"))
}

/// Returns the headers that sign a request with Signature Version 4.
fn signature(
    request: &Request,
    credentials: Credentials,
    region: &str,
) -> anyhow::Result<Vec<(HeaderName, String)>> {
    let identity = credentials.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("bedrock")
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let headers =
        request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
    let signed =
        sign(SignableRequest::new("POST", request.url().as_str(), headers, body)?, &parameters.into())?;
    signed.output().headers().map(|(name, value)| Ok((name.parse()?, value.into()))).collect()
}

/// Sends the SDK's requests with the gateway's own client, which knows its proxy and its certificate authorities.
#[derive(Clone, Debug)]
struct Connector(Client);

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        let send = async move {
            let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
            let mut request = Request::try_from(request)?;
            *request.timeout_mut() = Some(crate::CONNECT_TIMEOUT);
            let response = client.execute(request).await?;
            anyhow::Ok(HttpResponse::new(
                response.status().as_u16().try_into()?,
                response.bytes().await?.into(),
            ))
        };
        HttpConnectorFuture::new(async { send.await.map_err(|error| ConnectorError::io(error.into())) })
    }
}
