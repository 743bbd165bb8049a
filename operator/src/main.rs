//! Hangar's operator. `run` observes the cluster and the database, asks the pure functions in `plan` what to do, and
//! applies the answer. The operator has no forge or model credential.

mod config;
mod doctor;
mod install;
mod plan;
mod run;

use clap::Parser;

/// Turns Sessions and Dispatches into sandbox pods.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Runs the controllers.
    Run(Box<config::Config>),
    /// Creates the services' database roles, migrates the database and sets the roster.
    Migrate(install::Migrate),
    /// Removes old messages and console events.
    Sweep(install::Sweep),
    /// Checks the database, isolation, sign-in, the model key, each credential and each Repository.
    Doctor(Box<doctor::Doctor>),
    /// Starts a sandbox pod, and fails unless the cluster isolates it from the network.
    CheckIsolation(Box<doctor::isolation::Check>),
    /// Creates the bundled database's Secret, unless it already exists.
    CreateSecret(install::CreateSecret),
}

fn main() -> std::process::ExitCode {
    let command = Command::parse();
    hangar_service::run(async {
        match command {
            Command::Run(config) => run::controllers(*config).await,
            Command::Migrate(migrate) => migrate.run().await,
            Command::Sweep(sweep) => sweep.run().await,
            Command::Doctor(doctor) => doctor.run().await,
            Command::CheckIsolation(check) => check.run().await,
            Command::CreateSecret(secret) => secret.run().await,
        }
    })
}
