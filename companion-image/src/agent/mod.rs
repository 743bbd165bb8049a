//! What a session needs of a coding agent, and what the agents share. `claude` and `codex` each drive one CLI.

pub mod forge;
pub mod instructions;
pub mod outage;
pub mod process;
pub mod questions;
pub mod rewind;
pub mod shown;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hangar_domain::agent::AgentKind;
use hangar_domain::attachment::AgentFile;
use hangar_domain::command::{Command, Invocation};
use hangar_domain::companion::{Assignment, Turn};
use hangar_domain::inbox::InboxItem;
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::outcome::Usage;
use serde_json::Value;
use tokio::sync::watch;

use self::rewind::RewindPoint;
use crate::api::console::Console;
use crate::checkpoint::Transcript;
use crate::claude::ClaudeCode;
use crate::codex::Codex;
use crate::files::Files;
use crate::process::ProcessEnv;

/// One agent's CLI. One process serves many turns. If it is killed, the next process resumes the conversation.
#[async_trait(?Send)]
pub trait Agent {
    /// Sets the environment in which the CLI is started from now on.
    fn use_environment(&mut self, process_env: ProcessEnv);

    /// Starts the CLI early, so that the first turn need not wait for it. An error is ignored: that turn tries again and
    /// reports it.
    async fn prestart(&mut self);

    /// Runs a request to its end. Meanwhile it shows the agent's work in the console, and passes on the steering and the
    /// answers that arrive in the console's inbox. To interrupt it, drop the future and call [`Self::kill`].
    async fn ask(
        &mut self,
        request: &Request,
        options: &DispatchOptions,
        console: &Console,
    ) -> anyhow::Result<Answer>;

    async fn kill(&mut self);

    /// Returns a point from which to start over, if this request can do nothing before the model answers it, if that
    /// answer passes through the sandbox's gate, and if killing the CLI would lose nothing.
    fn rewind_point(&self, _request: &Request) -> Option<RewindPoint> {
        None
    }

    fn pid(&self) -> Option<u32>;

    fn conversation(&self) -> Arc<dyn Conversation>;

    /// The commands that a request can run, as the latest CLI process lists them.
    fn commands(&self) -> watch::Receiver<Vec<Command>>;
}

/// The file in which a CLI keeps a session's conversation.
pub trait Conversation: Send + Sync {
    /// Returns `None` if nothing has been said yet.
    fn export(&self) -> anyhow::Result<Option<Transcript>>;

    fn import(&self, transcript: &Transcript) -> anyhow::Result<()>;
}

pub fn open(cli: Cli, process_env: ProcessEnv, assignment: &Assignment, files: Files) -> Box<dyn Agent> {
    match assignment.agent {
        AgentKind::ClaudeCode => Box::new(ClaudeCode::new(cli, process_env, assignment, files)),
        AgentKind::Codex => Box::new(Codex::new(cli, process_env, assignment, files)),
    }
}

/// The CLI's settings that differ between a sandbox and a person's own machine.
pub struct Cli {
    pub program: PathBuf,
    /// `None` on a person's own machine, where the CLI uses its owner's account.
    pub gateway: Option<ModelGateway>,
    /// True if the repository's hooks, MCP servers and settings are turned on.
    pub all_project_settings: bool,
    /// The part of the system prompt that tells the agent where it runs.
    pub location_prompt: String,
    /// The gateway's MCP server, in the form that `.mcp.json` uses.
    pub forge_tools: Option<Value>,
}

/// Where a sandbox's CLI sends its model requests.
pub struct ModelGateway {
    pub url: String,
    pub token: String,
}

impl Cli {
    pub fn is_sandbox(&self) -> bool {
        self.gateway.is_some()
    }

    /// The SandboxClass's MCP servers and the gateway's, by name.
    pub fn mcp_servers(&self, assignment: &Assignment) -> serde_json::Map<String, Value> {
        let gateways = self.forge_tools.clone().map(|server| (forge::SERVER_NAME.into(), server));
        assignment.settings.mcp_servers.clone().into_iter().chain(gateways).collect()
    }

    /// Says how to turn on the parts of a repository's set-up that are off.
    pub fn project_settings_remedy(is_sandbox: bool) -> &'static str {
        if is_sandbox {
            "to turn them on, set projectSettings: All in the Repository"
        } else {
            "to turn them on, the machine's owner starts the companion with --project-settings all"
        }
    }
}

/// One message for the agent.
#[derive(Default)]
pub struct Request {
    pub brief: String,
    pub files: Vec<AgentFile>,
    pub command: Option<Invocation>,
    /// Set if the message comes from the dispatch's inbox.
    pub inbox_number: Option<u32>,
}

impl From<&Turn> for Request {
    fn from(turn: &Turn) -> Self {
        let command = turn.command.as_deref().and_then(Invocation::parse);
        Self { brief: turn.brief.clone(), files: turn.files.clone(), command, inbox_number: None }
    }
}

impl From<InboxItem> for Request {
    fn from(InboxItem { number, brief, mut files, .. }: InboxItem) -> Self {
        // A turn lists its files newest first.
        files.reverse();
        Self { brief, files, command: None, inbox_number: Some(number) }
    }
}

impl From<String> for Request {
    fn from(brief: String) -> Self {
        Self { brief, ..Self::default() }
    }
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub reply: String,
    pub is_error: bool,
    pub usage: Usage,
}

/// How long the agent waits for the model API, and for a person's answer.
#[derive(Clone, Copy)]
pub struct Limits {
    pub outage: Duration,
    pub question: Duration,
}

impl Limits {
    pub fn of(Assignment { settings, .. }: &Assignment) -> Self {
        Self { outage: settings.outage_timeout(), question: settings.question_timeout() }
    }
}

/// The session's model and effort, or else its SandboxClass's.
pub fn default_choice(Assignment { agent, choice, settings, .. }: &Assignment) -> ModelChoice {
    choice.or(&ModelChoice {
        model: settings.offer(*agent).and_then(|offer| offer.model),
        ..ModelChoice::default()
    })
}
