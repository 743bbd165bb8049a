//! The commands, and which function runs each.

mod inspect;
mod manage;
mod pull;
mod schedule;
mod start;

use anyhow::Result;
use clap::CommandFactory;
use hangar_client::Client;

use crate::login;
use crate::target::Named;
use crate::terminal::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in, by approving a code in the browser
    Login {
        /// The server's address. The default is HANGAR_URL, or the last one that you used
        url: Option<String>,
    },
    /// Revoke and forget the stored token
    Logout,
    #[command(flatten)]
    SignedIn(Box<Work>),
    /// Print the script that completes this command in a shell
    Completion { shell: clap_complete::Shell },
}

#[derive(clap::Subcommand)]
pub enum Work {
    /// Run a job, show its console, and print its pull request
    Run(start::Run),
    /// Open a session, and print its id
    New(start::New),
    /// Ask for something in a session, and follow that turn
    Ask(start::Ask),
    /// Follow a session or a job. What you type steers it, answers it, or asks for more
    Attach(Named),
    /// List your open sessions and jobs
    #[command(alias = "ls")]
    List(inspect::List),
    /// Show how a session or a job stands
    View(Named),
    /// Print all that a session's or a job's branch changes
    Diff(Named),
    /// Open a session's pull request, and print its address
    Pr(manage::Pr),
    /// Cancel a job, or a session's current turn
    Cancel(Named),
    /// Close a session. Its branch and its room stay
    Close(Named),
    /// Check out a session's branch here, and bring its conversation for claude --resume
    Pull(pull::Pull),
    /// Start a job at set times
    #[command(subcommand)]
    Schedule(schedule::Command),
}

impl Command {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::Login { url } => login::log_in(url, output).await,
            Self::Logout => login::log_out().await,
            Self::SignedIn(work) => work.run(&login::client()?, output).await,
            Self::Completion { shell } => {
                // The generator panics if it cannot write, so it writes to memory first.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Arguments::command(), "hangar", &mut script);
                Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
            }
        }
    }
}

impl Work {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Run(arguments) => start::run(client, arguments, output).await,
            Self::New(arguments) => start::new(client, arguments, output).await,
            Self::Ask(arguments) => start::ask(client, arguments, output).await,
            Self::Attach(named) => start::attach(client, named.find(client).await?, output).await,
            Self::List(arguments) => inspect::list(client, arguments, output).await,
            Self::View(named) => inspect::view(client, named.find(client).await?, output).await,
            Self::Diff(named) => inspect::diff(client, named.find(client).await?, output).await,
            Self::Pr(arguments) => manage::pull_request(client, arguments, output).await,
            Self::Cancel(named) => manage::cancel(client, named.find(client).await?, output).await,
            Self::Close(named) => manage::close(client, named.find(client).await?, output).await,
            Self::Pull(arguments) => pull::pull(client, arguments, output).await,
            Self::Schedule(command) => command.run(client, output).await,
        }
    }
}
