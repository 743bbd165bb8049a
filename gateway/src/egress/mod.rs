//! An HTTP and CONNECT proxy, for a SandboxClass's allowed hosts and for the forge in direct mode.

pub mod host_credentials;
mod relay;
mod rules;

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{PROXY_AUTHENTICATE, WWW_AUTHENTICATE};
use axum::http::{Method, StatusCode, Version};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum_extra::headers::authorization::Basic;
use axum_extra::headers::{HeaderMapExt, ProxyAuthorization};
use hangar_domain::credential::Credential;
use hangar_domain::forge::ForgeLogin;
use hangar_domain::token::{AgentToken, TokenHash};
use hangar_store::gateway::{Egress, ForgeAddress};
use hyper_util::client::proxy::matcher::Matcher;
use rules::{BlockReason, Target};
use tokio::sync::OnceCell;
use url::Url;

use crate::agent::Agent;
use crate::credentials::{Purpose, forge_login, github_api_url};
use crate::refusal::Refusal;
use crate::slots::Slots;
use crate::{Config, Gateway};

const MAX_HOST_BYTES: usize = 253;

/// The egress proxy's shared state.
pub struct EgressState {
    /// Connection slots, separate from the slots for git and model requests so that a package install cannot starve
    /// those.
    slots: Slots,
    /// The requests in progress inside the tunnels to hosts that have a credential.
    requests: Slots,
    authority: OnceCell<host_credentials::Authority>,
    outbound_proxy: Matcher,
    forge_hosts: Vec<String>,
    /// Every address that `forge_hosts` have ever resolved to. Addresses are never removed, because a later lookup may
    /// fail or return only some of them.
    forge_addresses: Mutex<HashSet<IpAddr>>,
}

impl EgressState {
    pub fn new(config: &Config) -> Self {
        Self {
            slots: Slots::new(config.max_connections_per_sandbox),
            requests: Slots::new(config.max_connections_per_sandbox),
            authority: OnceCell::new(),
            outbound_proxy: Matcher::from_env(),
            forge_hosts: BTreeSet::from_iter(config.credentials.hosts()).into_iter().collect(),
            forge_addresses: Mutex::default(),
        }
    }
}

/// Middleware that handles proxy requests, which have a host in their request target. All other requests go on to the
/// gateway's own routes.
pub async fn intercept(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    if request.uri().authority().is_none() || request.version() > Version::HTTP_11 {
        return next.run(request).await;
    }
    proxy(gateway, request).await.unwrap_or_else(|refusal| {
        let mut response = refusal.into_response();
        if let Some(challenge) = response.headers_mut().remove(WWW_AUTHENTICATE) {
            *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            response.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
        }
        response
    })
}

async fn proxy(gateway: Arc<Gateway>, request: Request) -> Result<Response, Refusal> {
    let login: Option<ProxyAuthorization<Basic>> = request.headers().typed_get();
    let login = login.ok_or_else(|| {
        Refusal::new(StatusCode::UNAUTHORIZED, "use the proxy's address as HTTPS_PROXY has it")
    })?;
    let token = AgentToken::from(login.0.password()).hash();
    let egress = gateway.store.egress(&token).await??;
    let slot = gateway.egress.slots.take(&egress.at)?;

    let is_tunnel = request.method() == Method::CONNECT;
    let url = Url::parse(&format!("{}{}", if is_tunnel { "https://" } else { "" }, request.uri()));
    let url = url.ok().filter(|url| is_tunnel || url.scheme() == "http");
    let target = url.as_ref().and_then(Target::of).filter(|target| target.host.len() <= MAX_HOST_BYTES);
    let (url, target) = url
        .zip(target)
        .ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, "ask for an http:// address, or use CONNECT"))?;
    let has_credential = is_tunnel
        && gateway
            .config
            .host_credentials
            .of(egress.repository.as_deref())
            .any(|(_, one)| one.host == target);
    let admitted = match has_credential {
        true => checked_addresses(&gateway, &target).await,
        false => admit(&gateway, &egress, &target).await,
    };
    let addresses = match admitted {
        Ok(addresses) => addresses,
        Err(reason) => return Err(refuse(&gateway, &token, &target, reason).await),
    };
    tracing::info!(host = %target, "connecting");
    let route =
        relay::Route { outbound_proxy: relay::outbound_proxy(&gateway, &url), url, target, addresses, slot };
    if has_credential {
        host_credentials::open(gateway, token, route, request).await
    } else if is_tunnel {
        route.tunnel(gateway, token, request).await
    } else {
        route.forward(request).await
    }
}

/// Checks that the sandbox may reach `target`, and returns the addresses to connect to. The caller must use these
/// addresses, because a second DNS lookup could return others that were never checked.
async fn admit(gateway: &Gateway, egress: &Egress, target: &Target) -> Result<Vec<SocketAddr>, BlockReason> {
    if direct_mode_forge(gateway, egress).is_some_and(|(forge, credential)| {
        let forge_endpoints = [forge.url.to_string(), github_api_url(credential, &forge.url)];
        let forge_endpoints = forge_endpoints.iter().filter_map(|url| Target::of(&url.parse().ok()?));
        let is_listed = rules::check_name(target, &egress.allow_hosts, &[]).is_ok();
        forge_endpoints.into_iter().any(|endpoint| {
            endpoint == *target || (is_listed && target.host.ends_with(&format!(".{}", endpoint.host)))
        })
    }) {
        return Ok(resolve(&target.host, target.port).await);
    }
    // Check the name before resolving it, because a DNS query alone can leak data.
    rules::check_name(target, &egress.allow_hosts, &gateway.egress.forge_hosts)?;
    checked_addresses(gateway, target).await
}

async fn checked_addresses(gateway: &Gateway, target: &Target) -> Result<Vec<SocketAddr>, BlockReason> {
    let Gateway { config, egress: state, .. } = gateway;
    let forges = futures::future::join_all(state.forge_hosts.iter().map(|host| resolve(host, 0)));
    let (addresses, forges) = tokio::join!(resolve(&target.host, target.port), forges);
    let mut known = state.forge_addresses.lock().unwrap_or_else(PoisonError::into_inner);
    known.extend(forges.iter().flatten().map(|address| rules::canonical_ip(address.ip())));
    for address in &addresses {
        rules::check_address(address.ip(), &config.allow_networks, &config.deny_networks, &known)?;
    }
    Ok(addresses)
}

async fn resolve(host: &str, port: u16) -> Vec<SocketAddr> {
    tokio::net::lookup_host(format!("{host}:{port}")).await.into_iter().flatten().collect()
}

/// Records a blocked host for the audit log and the console, and builds the response.
async fn refuse(gateway: &Gateway, token: &TokenHash, target: &Target, reason: BlockReason) -> Refusal {
    let host = hangar_domain::scrub::scrub(&target.to_string());
    gateway.metrics.record_refusal(crate::metrics::Guard::Host);
    let notice = format!("{host} {reason}");
    match gateway.store.refuse_host(token, &host, &notice).await {
        Ok(()) => Refusal::new(StatusCode::FORBIDDEN, notice),
        Err(error) => error.into(),
    }
}

/// Returns the sandbox's repository and credential if the sandbox is in direct mode. The operator has already checked
/// the credential's `direct` flag. This checks it again, so that a tampered database row cannot expose a token.
fn direct_mode_forge<'a>(
    gateway: &'a Gateway,
    egress: &'a Egress,
) -> Option<(&'a ForgeAddress, &'a Credential)> {
    let forge = egress.direct.as_ref()?;
    let credential = gateway.config.credentials.for_url(&forge.credential, &forge.url).ok()?;
    credential.direct.then_some((forge, credential))
}

/// Gives the forge's credential to a sandbox in direct mode.
pub async fn direct_login(
    State(gateway): State<Arc<Gateway>>,
    Agent(token): Agent,
) -> Result<Json<ForgeLogin>, Refusal> {
    let egress = gateway.store.egress(&token).await??;
    let _slot = gateway.slots.take(&egress.at)?;
    let (forge, _) = direct_mode_forge(&gateway, &egress)
        .ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "this sandbox is not in direct mode"))?;
    let login = forge_login(&gateway, forge, Purpose::Push).await?;
    Ok(Json(ForgeLogin { username: login.username, password: login.password }))
}
