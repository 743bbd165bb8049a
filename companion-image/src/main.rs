//! The companion: PID 1 of a sandbox. It checks isolation, clones, and runs Claude Code turn by turn.
#![allow(clippy::disallowed_types, reason = "running programs is its job")]

mod api;
mod checkout;
mod claude;
mod console;
mod isolation;
mod processes;
mod sandbox;
mod turn;

use std::path::PathBuf;

use clap::Parser;
use hangar_domain::token::CompanionToken;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use url::Url;

/// Runs Claude Code, with permissions bypassed, inside a Hangar sandbox.
#[derive(Parser)]
#[command(version)]
struct Config {
    /// The server's companion API.
    #[arg(long, env = "HANGAR_URL")]
    url: Url,
    /// This sandbox's token. Use the variable: the agent can read a command line.
    #[arg(long, env = "HANGAR_COMPANION_TOKEN", hide_env_values = true)]
    token: CompanionToken,
    /// The gateway.
    #[arg(long, env = "HANGAR_GATEWAY_URL")]
    gateway_url: Url,
    /// A port of the gateway's that the sandbox's NetworkPolicy does not allow.
    #[arg(long, env = "HANGAR_CANARY_PORT")]
    canary_port: u16,
    /// Where to clone.
    #[arg(long, env = "HANGAR_WORKSPACE", default_value = "/workspace")]
    workspace: PathBuf,
    /// Where git and the CLI keep their files.
    #[arg(long, env = "HOME")]
    home: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // The agent runs as the same user. This keeps it out of our memory and environment.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let config = Config::parse();
    tracing_subscriber::fmt().json().flatten_event(true).init();
    processes::reap_orphans()?;
    sandbox::run(&config).await
}
