//! Relays an allowed proxy request, either as a CONNECT tunnel or as plain HTTP.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use hangar_domain::token::TokenHash;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower_service::Service;
use url::Url;

use super::rules::Target;
use crate::refusal::Refusal;
use crate::slots::Slot;
use crate::{CONNECT_TIMEOUT, Gateway, UPSTREAM_READ_TIMEOUT};

/// How often an open tunnel checks that its token is still valid. Deleting a pod does not close its connections, so the
/// gateway has to close them.
const RECHECK_EVERY: Duration = Duration::from_secs(30);
/// The headers that the proxy does not forward. `host` is included so that the Host header always comes from the URL
/// that was checked.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// A destination that has passed the checks, and how to reach it.
pub struct Route {
    pub url: Url,
    pub target: Target,
    pub addresses: Vec<SocketAddr>,
    /// The outbound proxy to connect through, if any. That proxy resolves the host itself, so `addresses` may be empty.
    pub outbound_proxy: Option<Intercept>,
    pub slot: Slot,
}

pub fn outbound_proxy(gateway: &Gateway, url: &Url) -> Option<Intercept> {
    gateway.egress.outbound_proxy.intercept(&url.origin().ascii_serialization().parse().ok()?)
}

impl Route {
    pub async fn tunnel(
        self,
        gateway: Arc<Gateway>,
        token: TokenHash,
        request: Request,
    ) -> Result<Response, Refusal> {
        self.check_resolved()?;
        let upstream = timeout(CONNECT_TIMEOUT, self.connect()).await.map_err(Into::into).flatten();
        let mut upstream = upstream
            .map_err(|error| Refusal::bad_gateway(format!("no answer from {}: {error:#}", self.target)))?;
        tokio::spawn(async move {
            let _held = self.slot;
            let Ok(mut client) = hyper::upgrade::on(request).await.map(TokioIo::new) else { return };
            let revoked = async {
                sleep(RECHECK_EVERY).await;
                while !matches!(gateway.store.egress(&token).await, Ok(Err(_))) {
                    sleep(RECHECK_EVERY).await;
                }
            };
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut upstream) => {}
                () = revoked => {}
            }
        });
        Ok(StatusCode::OK.into_response())
    }

    async fn connect(&self) -> anyhow::Result<TcpStream> {
        let stream = match &self.outbound_proxy {
            None => TcpStream::connect(&*self.addresses).await?,
            Some(proxy) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
                let mut tunnel = proxy.basic_auth().into_iter().cloned().fold(tunnel, Tunnel::with_auth);
                tunnel
                    .call(format!("https://{}:{}", self.target.host, self.target.port).parse()?)
                    .await?
                    .into_inner()
            }
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub async fn forward(self, mut request: Request) -> Result<Response, Refusal> {
        self.check_resolved()?;
        let unreachable = |error| Refusal::unreachable(&self.target.host, error);
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([])
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(UPSTREAM_READ_TIMEOUT)
            .resolve_to_addrs(self.url.host_str().unwrap_or_default(), &self.addresses);
        *request.headers_mut() = end_to_end(request.headers().clone());
        send(&client.build().map_err(unreachable)?, self.url, request, self.slot).await
    }

    pub fn check_resolved(&self) -> Result<(), Refusal> {
        if self.addresses.is_empty() && self.outbound_proxy.is_none() {
            return Err(Refusal::bad_gateway(format!("the gateway cannot resolve {}", self.target.host)));
        }
        Ok(())
    }
}

/// Sends a request with its headers as they are, and streams both bodies.
pub async fn send(
    client: &reqwest::Client,
    url: Url,
    request: Request,
    slot: Slot,
) -> Result<Response, Refusal> {
    let (host, (parts, body)) = (url.host_str().unwrap_or_default().to_owned(), request.into_parts());
    let mut request = client.request(parts.method, url).headers(parts.headers);
    if !body.is_end_stream() {
        request = request.body(reqwest::Body::wrap_stream(body.into_data_stream()));
    }
    let upstream = request.send().await.map_err(|error| Refusal::unreachable(&host, error))?;
    let (status, headers) = (upstream.status(), end_to_end(upstream.headers().clone()));
    Ok((status, headers, slot.stream(upstream.bytes_stream())).into_response())
}

/// Removes the hop-by-hop headers.
pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    headers
}
