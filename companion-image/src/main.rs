//! The companion runs an agent turn by turn: as PID 1 of a sandbox, or on a developer's own machine.
#![allow(clippy::disallowed_types, reason = "running programs is its job")]

mod agent;
mod api;
mod cache;
mod checkout;
mod checkpoint;
mod claude;
mod codex;
mod config;
mod environment;
mod files;
mod local;
mod process;
mod sandbox;
mod session;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::sandbox::isolation::Gateway;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // The agent runs as the same user. A process that is not dumpable keeps it from reading our memory and environment,
    // which hold the companion's token.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let config = Config::parse();
    if let Some(folder) = &config.write_user_files {
        return Ok(sandbox::user_files::write(folder, &config.home)?);
    }
    let stopping = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let (mut signals, stopping) = (signal(kind)?, stopping.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stopping.cancel();
        });
    }
    match config.gateway_url.as_ref().zip(config.canary_port) {
        Some((gateway, canary_port)) => {
            tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false).init();
            let gateway = Gateway { url: gateway, canary_port, ca_pem: &config.gateway_ca };
            if config.check_isolation {
                gateway.prove_isolation().await
            } else {
                sandbox::run(&config, &gateway, stopping).await
            }
        }
        None => {
            tracing_subscriber::fmt().with_target(false).init();
            tokio::task::LocalSet::new().run_until(local::run(config, stopping)).await
        }
    }
}
