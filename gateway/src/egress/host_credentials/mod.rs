//! Adds a credential that the agent never sees to its requests for a host, such as a private package registry. For
//! those hosts alone, the gateway ends the sandbox's TLS and makes each request itself.

mod authority;
mod rules;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
pub use authority::Authority;
use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, SET_COOKIE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum_extra::headers::{Authorization, HeaderMapExt};
use hangar_domain::companion::Interception;
use hangar_domain::token::TokenHash;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rules::HostCredential;
pub use rules::HostCredentials;
use tokio::time::timeout;
use url::Url;

use super::relay::{self, Route};
use super::rules::{BlockReason, Target, check_name};
use crate::agent::Agent;
use crate::credentials::read_secret;
use crate::refusal::Refusal;
use crate::{CONNECT_TIMEOUT, Gateway};

/// Some servers take a request's method, path or host from these, and not from the request line that was checked.
const OVERRIDING_HEADERS: [&str; 7] = [
    "forwarded",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// Tells a companion which hosts have a credential, and which authority to trust for them. The answer is null if none has.
pub async fn describe(
    State(gateway): State<Arc<Gateway>>,
    Agent(token): Agent,
) -> Result<Json<Option<Interception>>, Refusal> {
    let egress = gateway.store.egress(&token).await??;
    let _slot = gateway.slots.take(&egress.at)?;
    let credentials = gateway.config.host_credentials.of(egress.repository.as_deref());
    let hosts = Vec::from_iter(credentials.map(|(_, credential)| credential.host.to_string()));
    if hosts.is_empty() {
        return Ok(Json(None));
    }
    Ok(Json(Some(Interception { hosts, authority: authority(&gateway).await?.certificate.clone() })))
}

async fn authority(gateway: &Gateway) -> Result<&Authority, Refusal> {
    let loading = gateway.egress.authority.get_or_try_init(|| Authority::load(&gateway.store));
    loading.await.map_err(|error| Refusal::bad_gateway(format!("the gateway lacks its authority: {error:#}")))
}

/// A sandbox's connection to a host that has a credential.
struct Tunnel {
    gateway: Arc<Gateway>,
    token: TokenHash,
    route: Route,
    client: reqwest::Client,
}

/// Answers a CONNECT request, and then serves the requests inside the tunnel.
pub async fn open(
    gateway: Arc<Gateway>,
    token: TokenHash,
    route: Route,
    request: Request,
) -> Result<Response, Refusal> {
    route.check_resolved()?;
    let acceptor =
        authority(&gateway).await?.acceptor_for(&route.target.host).map_err(Refusal::bad_gateway)?;
    let builder = crate::http_client(&gateway.config).map_err(Refusal::bad_gateway)?;
    let client = builder
        .resolve_to_addrs(&route.target.host, &route.addresses)
        .build()
        .map_err(Refusal::bad_gateway)?;
    let tunnel = Tunnel { gateway, token, route, client };
    tokio::spawn(async move {
        let serve = async {
            let plain = TokioIo::new(hyper::upgrade::on(request).await?);
            let stream =
                timeout(CONNECT_TIMEOUT, acceptor.accept(plain)).await?.context("no TLS handshake")?;
            let name = stream.get_ref().1.server_name().map(|name| name.trim_end_matches('.'));
            anyhow::ensure!(
                name.is_none_or(|name| name == tunnel.route.target.host),
                "the TLS name is another host's"
            );
            let answer = service_fn(|request: hyper::Request<_>| async {
                Ok::<_, Infallible>(tunnel.forward(request.map(Body::new)).await.into_response())
            });
            Ok(http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), answer)
                .await?)
        };
        if let Err(error) = serve.await {
            tracing::debug!(host = %tunnel.route.target, "a tunnel ended: {error:#}");
        }
    });
    Ok(StatusCode::OK.into_response())
}

impl Tunnel {
    /// The token is checked again for each request, since a connection can outlast its sandbox.
    async fn forward(&self, mut request: Request) -> Result<Response, Refusal> {
        let Self { gateway, token, route: Route { target, .. }, .. } = self;
        let egress = gateway.store.egress(token).await??;
        let slot = gateway.egress.requests.take(&egress.at)?;
        let url = checked_url(&request, target)?;
        let mut credentials = gateway.config.host_credentials.of(egress.repository.as_deref());
        let mut headers = relay::end_to_end(request.headers().clone());
        let used =
            credentials.find(|(_, one)| one.host == *target && one.covers(request.method(), url.path()));
        match used {
            Some((name, credential)) => {
                let path = gateway.config.host_credentials_dir.join(name).join("secret");
                authorize(
                    &mut headers,
                    credential,
                    &read_secret(&path, &format!("hostCredentials.{name}")).await?,
                )?;
                tracing::info!(host = %target, credential = name, method = %request.method(), "added a credential");
            }
            None if check_name(target, &egress.allow_hosts, &[]).is_ok() => {}
            None => return Err(super::refuse(gateway, token, target, BlockReason::NotCovered).await),
        }
        *request.headers_mut() = headers;
        let mut response = relay::send(&self.client, url, request, slot).await?;
        // A cookie could stand in for the credential.
        if used.is_some() {
            response.headers_mut().remove(SET_COOKIE);
        }
        Ok(response)
    }
}

/// Returns the URL to request, with its path normalized.
fn checked_url(request: &Request, target: &Target) -> Result<Url, Refusal> {
    let host = request.headers().get(HOST).and_then(|host| rules::authority(host.to_str().ok()?));
    let path = request.uri().path_and_query().filter(|_| request.uri().path().starts_with('/'));
    let url = path.and_then(|path| format!("https://{}:{}{path}", target.host, target.port).parse().ok());
    url.filter(|_| host.as_ref() == Some(target) && request.uri().authority().is_none()).ok_or_else(|| {
        Refusal::new(
            StatusCode::MISDIRECTED_REQUEST,
            format!("this connection is only for the Host {target}"),
        )
    })
}

fn authorize(headers: &mut HeaderMap, credential: &HostCredential, secret: &str) -> Result<(), Refusal> {
    for name in OVERRIDING_HEADERS {
        headers.remove(name);
    }
    if let Some(username) = &credential.username {
        headers.typed_insert(Authorization::basic(username, secret));
        return Ok(());
    }
    let chosen = credential.header.as_deref().and_then(|header| crate::config::auth_header(header).ok());
    let (name, scheme) = chosen.unwrap_or((AUTHORIZATION, "Bearer".into()));
    let value = HeaderValue::from_str(format!("{scheme} {secret}").trim_start());
    headers
        .insert(name, value.map_err(|_| Refusal::bad_gateway("the host's secret does not fit in a header"))?);
    Ok(())
}
