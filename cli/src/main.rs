//! The `hangar` command.
#![allow(clippy::disallowed_types, reason = "this program runs git on its user's own machine")]

mod clone;
mod commands;
mod exit;
mod follow;
mod login;
mod target;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// Start and follow Hangar's work from a terminal.
#[derive(Parser)]
#[command(name = "hangar", version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    /// Print the API's object, and nothing else, on standard output
    #[arg(long, global = true)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    exit::report(command.run(terminal::Output { json }).await)
}
