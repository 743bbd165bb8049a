//! Hangar's operator: observe, plan (pure), apply. It has no forge or model credential.

mod config;
mod install;
mod plan;
mod run;
mod self_test;

use clap::Parser;

/// Turns Sessions and Dispatches into sandbox pods.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Runs the controllers.
    Run(Box<config::Config>),
    /// Makes the service roles, migrates the database and sets the roster.
    Migrate(install::Migrate),
    /// Removes old messages and console events.
    Sweep(install::Sweep),
    /// Starts a sandbox's pod, and fails unless the cluster isolates it.
    CheckIsolation(Box<self_test::Check>),
    /// Makes the bundled database's Secret, unless it exists.
    CreateSecret(install::CreateSecret),
}

fn main() -> std::process::ExitCode {
    let command = Command::parse();
    hangar_service::run(async {
        match command {
            Command::Run(config) => run::controllers(*config).await,
            Command::Migrate(migrate) => migrate.run().await,
            Command::Sweep(sweep) => sweep.run().await,
            Command::CheckIsolation(check) => check.run().await,
            Command::CreateSecret(secret) => secret.run().await,
        }
    })
}
