//! What each service's `main` needs: logs, metrics, health and shutdown.

mod metrics;
mod requests;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::{Listener, ListenerExt};
pub use metrics::{Counters, Gauges, Metrics};
pub use requests::concerns;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Runs `work` with JSON logging, filtered by `HANGAR_LOG`. If `work` fails, logs the error and returns a failure
/// code.
#[tokio::main]
pub async fn run(work: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    let filter = EnvFilter::try_from_env("HANGAR_LOG").unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).with_env_filter(filter).init();
    match work.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A running service's metrics, readiness and shutdown signal.
#[derive(Clone, Default)]
pub struct Service {
    pub metrics: Metrics,
    pub shutdown: CancellationToken,
    ready: Arc<AtomicBool>,
}

impl Service {
    /// Serves `/healthz`, `/readyz` and `/metrics`, and turns SIGTERM and SIGINT into `shutdown`.
    pub async fn start(ops: SocketAddr) -> anyhow::Result<Self> {
        // Each sandbox keeps connections open, and many container runtimes start a process with a soft limit of 1,024.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
        let service = Self::default();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signals, service) = (signal(kind)?, service.clone());
            tokio::spawn(async move {
                signals.recv().await;
                // Exit at once if the service is not ready. During startup it has no requests to finish, and may be
                // in a long wait.
                if !service.ready.swap(false, Ordering::Relaxed) {
                    std::process::exit(0);
                }
                service.shutdown.cancel();
            });
        }
        let (ready, metrics) = (service.ready.clone(), service.metrics.clone());
        let readiness = move || async move {
            if ready.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        };
        let routes = Router::new()
            .route("/healthz", get(StatusCode::OK))
            .route("/readyz", get(readiness))
            .route("/metrics", get(move || async move { metrics.response() }));
        tokio::spawn(axum::serve(listen(ops).await?, routes).into_future());
        Ok(service)
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
        tracing::info!("ready");
    }

    /// Serves until shutdown, then lets the requests in flight finish.
    pub async fn serve(
        &self,
        listener: impl Listener<Addr = SocketAddr>,
        routes: Router,
    ) -> std::io::Result<()> {
        let routes =
            routes.layer(axum::middleware::from_fn_with_state(self.metrics.clone(), requests::observe));
        // Without `into_make_service`, axum would copy every route for each connection.
        axum::serve(listener, routes.into_make_service())
            .with_graceful_shutdown(self.shutdown.clone().cancelled_owned())
            .await
    }
}

pub async fn listen(address: SocketAddr) -> anyhow::Result<impl Listener<Io = TcpStream, Addr = SocketAddr>> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    // Set TCP_NODELAY: a streamed reply is many small writes, which must not wait for each other's ACKs.
    Ok(listener.tap_io(|stream| drop(stream.set_nodelay(true))))
}
