//! The companion runs Claude Code turn by turn: as PID 1 of a sandbox, or on a developer's own machine.
#![allow(clippy::disallowed_types, reason = "running programs is its job")]

mod api;
mod checkout;
mod checkpoint;
mod claude;
mod console;
mod direct;
mod family;
mod isolation;
mod job;
mod local;
mod memory;
mod processes;
mod resume;
mod sandbox;
mod script;
mod session;
mod setup;
mod tls;
mod turn;

use std::path::PathBuf;

use clap::Parser;
use hangar_domain::token::CompanionToken;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use url::Url;

/// Runs Claude Code, with permissions bypassed, for the Hangar sessions that name this companion.
#[derive(Parser)]
#[command(version)]
struct Config {
    /// The Hangar server.
    #[arg(long, env = "HANGAR_URL")]
    url: Url,
    /// This companion's token. Use the variable: the agent can read a command line.
    #[arg(long, env = "HANGAR_COMPANION_TOKEN", hide_env_values = true)]
    token: CompanionToken,
    /// Your clones of the repositories that it may work on.
    #[arg(value_name = "CHECKOUT", env = "HANGAR_CHECKOUT", default_value = ".")]
    checkouts: Vec<PathBuf>,
    /// Where the working copies go [default: ~/.local/state/hangar, or /workspace in a sandbox]
    #[arg(long, env = "HANGAR_WORKSPACE")]
    workspace: Option<PathBuf>,
    /// Where git and the CLI keep their files.
    #[arg(long, env = "HOME", hide = true)]
    home: PathBuf,
    /// The gateway. With it, the companion is in a sandbox.
    #[arg(long, env = "HANGAR_GATEWAY_URL", requires = "canary_port", help_heading = "Set in a sandbox")]
    gateway_url: Option<Url>,
    /// A port of the gateway's that the sandbox's NetworkPolicy does not allow.
    #[arg(long, env = "HANGAR_CANARY_PORT", requires = "gateway_url", help_heading = "Set in a sandbox")]
    canary_port: Option<u16>,
    /// The authority of the gateway's certificate, as PEM, if its address is HTTPS.
    #[arg(
        long,
        env = "HANGAR_GATEWAY_CA",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true,
        help_heading = "Set in a sandbox"
    )]
    gateway_ca: String,
    /// Only checks that the sandbox is isolated.
    #[arg(long, requires = "gateway_url", help_heading = "Set in a sandbox")]
    check_isolation: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // The agent runs as the same user. A process that is not dumpable keeps it from reading our memory and environment,
    // which hold the companion's token.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let config = Config::parse();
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
            let gateway = isolation::Gateway { url: gateway, canary_port, ca_pem: &config.gateway_ca };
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
