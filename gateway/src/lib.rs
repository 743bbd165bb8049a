//! Hangar's gateway. It holds the forge and model credentials, and has no Kubernetes access.

mod agent;
mod cache;
mod checkup;
mod config;
mod credentials;
mod egress;
mod forge_api;
mod git;
mod metrics;
mod model;
mod outbox;
mod refusal;
mod self_service;
mod slack;
mod slots;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
pub use config::Config;
use hangar_service::{Service, listen};
use hangar_store::gateway::GatewayStore;
use refusal::Refusal;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The read timeout for upstream requests. It runs from the start of a request to the start of the response, so it must
/// be long enough for a large upload.
const UPSTREAM_READ_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const MAX_CONCURRENT_REFUSED_PUSHES: usize = 32;

/// The state that all request handlers and background tasks share.
struct Gateway {
    config: Config,
    store: GatewayStore,
    http: reqwest::Client,
    upstreams: BTreeMap<String, Arc<model::upstream::Upstream>>,
    app_tokens: credentials::AppTokens,
    slots: slots::Slots,
    metrics: metrics::GatewayMetrics,
    scan_limits: git::ScanLimits,
    lfs_links: git::LinkCache,
    /// Limits the memory that model request bodies take. One permit stands for one MiB.
    model_memory: Arc<Semaphore>,
    egress: egress::EgressState,
    caches: cache::Caches,
    rate_limits: forge_api::RateLimits,
    slack_pauses: slack::Pauses,
    /// Limits how many refused pushes are read at once. A refused push holds no request slot, but the gateway must
    /// still read its body, or git does not print the reason.
    refused_push_permits: Arc<Semaphore>,
    /// Tracks the tasks that shutdown waits for: calls to a forge's API, and pushes and model requests, which keep
    /// running after their clients disconnect.
    in_flight: TaskTracker,
}

pub async fn run(config: Config) -> anyhow::Result<()> {
    let http = http_client(&config)?.build()?;
    let upstreams = model::upstream::configure(&config, &http)?;
    let model_hosts = upstreams.values().filter_map(|upstream| upstream.url.host_str().map(Into::into));
    let guarded = config.credentials.hosts().chain(model_hosts);
    config.host_credentials.check(&Vec::from_iter(guarded))?;
    let service = Service::start(config.ops_listen).await?;
    let gateway = Arc::new(Gateway {
        http,
        upstreams,
        store: GatewayStore::connect_with(&config.database_url, config.database_connections).await?,
        slots: slots::Slots::new(config.max_requests_per_sandbox),
        egress: egress::EgressState::new(&config),
        caches: cache::Caches::new(&config)?,
        rate_limits: Default::default(),
        slack_pauses: Default::default(),
        metrics: metrics::GatewayMetrics::new(&service.metrics),
        scan_limits: git::ScanLimits::new(config.max_scan_mib, config.max_scan_seconds),
        model_memory: Semaphore::new(model::MEMORY_MIB).into(),
        app_tokens: Default::default(),
        lfs_links: Default::default(),
        refused_push_permits: Semaphore::new(MAX_CONCURRENT_REFUSED_PUSHES).into(),
        in_flight: TaskTracker::new(),
        config,
    });
    gateway.store.note_budgets(&gateway.config.model_budgets).await?;
    let routes = Router::new()
        .route("/ping", get(StatusCode::NO_CONTENT))
        .merge(git::routes())
        .merge(model::routes())
        .merge(cache::routes())
        .route("/mcp", post(forge_api::serve_mcp))
        .route("/direct/login", get(egress::direct_login))
        .route("/host-credentials", get(egress::host_credentials::describe))
        .fallback(|| async {
            Refusal::new(StatusCode::NOT_FOUND, "only git's smart HTTP and the model API pass here")
        })
        .layer(axum::middleware::from_fn_with_state(gateway.clone(), egress::intercept))
        .with_state(gateway.clone());

    // The canary port opens first and closes last, so it is up whenever /ping answers. Otherwise a sandbox could
    // mistake a closed port for proof of its isolation.
    let canary = listen(gateway.config.canary_listen).await?;
    tokio::spawn(axum::serve(canary, Router::new()).into_future());
    let listener = listen(gateway.config.listen).await?;
    tokio::spawn(git::settle_abandoned_pushes(gateway.clone()));
    tokio::spawn(git::probe_repositories(gateway.clone()));
    tokio::spawn(self_service::inspect_repositories(gateway.clone()));
    tokio::spawn(cache::keep_sweeping(gateway.clone()));
    tokio::spawn(checkup::answer_checkups(gateway.clone()));
    tokio::spawn(service.shutdown.clone().run_until_cancelled_owned(outbox::work(gateway.clone())));
    service.set_ready();
    match &gateway.config.tls_dir {
        Some(folder) => service.serve(tls::TlsListener::new(listener, folder)?, routes).await?,
        None => service.serve(listener, routes).await?,
    }
    gateway.in_flight.close();
    gateway.in_flight.wait().await;
    Ok(())
}

fn http_client(config: &Config) -> anyhow::Result<reqwest::ClientBuilder> {
    let mut builder = reqwest::Client::builder()
        // Following a redirect would send a credential to a URL that nobody configured.
        .redirect(reqwest::redirect::Policy::none())
        // With HTTP/2, all requests to one host would share a connection. They would then queue behind its limit on
        // streams, and a few stalled clones could use up its window.
        .http1_only()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(UPSTREAM_READ_TIMEOUT)
        // Some forges serve smart HTTP only if the User-Agent starts with `git/`.
        .user_agent(concat!("git/hangar-", env!("CARGO_PKG_VERSION")));
    if let Some(path) = &config.ca_file {
        let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let certificates = reqwest::Certificate::from_pem_bundle(&pem)?;
        anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
        builder = builder.tls_certs_merge(certificates);
    }
    Ok(builder)
}
