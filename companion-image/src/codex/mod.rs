//! Drives the Codex CLI, through the JSON-RPC of `codex app-server`.

mod events;
mod exchange;
mod failure;
mod server;
mod settings;
mod transcript;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use async_trait::async_trait;
use exchange::Exchange;
use hangar_domain::command::Command;
use hangar_domain::companion::Assignment;
use hangar_domain::options::{DispatchOptions, ModelChoice};
use serde_json::{Map, Value};
use server::Server;
use tokio::sync::watch;
use transcript::Rollout;

use crate::agent::questions::Questions;
use crate::agent::{self, Agent, Answer, Cli, Conversation, Limits, Request, instructions};
use crate::api::console::Console;
use crate::files::Files;
use crate::process::ProcessEnv;

const PROJECT_SETTINGS: &str = ".codex/config.toml";
/// This is Codex's own limit on the instructions that it reads from a repository.
const MAX_AGENTS_FILE_BYTES: usize = 32 * 1024;

pub struct Codex {
    cli: Cli,
    process_env: ProcessEnv,
    files: Files,
    instructions: String,
    mcp_servers: Map<String, Value>,
    may_search: bool,
    default_choice: ModelChoice,
    limits: Limits,
    conversation: Arc<Rollout>,
    server: Option<Server>,
    /// When the repository's settings were last changed before the server started.
    settings_changed: Option<SystemTime>,
    /// What the latest server does not use, and whether the console has said so.
    notices: Vec<String>,
    are_notices_shown: bool,
}

impl Codex {
    pub fn new(cli: Cli, process_env: ProcessEnv, assignment: &Assignment, files: Files) -> Self {
        let tools = &assignment.settings.allow_provider_tools;
        Self {
            instructions: instructions::compose(
                &cli,
                assignment,
                &process_env.folder,
                &files,
                "request_user_input",
            ),
            mcp_servers: cli.mcp_servers(assignment),
            may_search: tools.iter().any(|entry| hangar_domain::text::matches_pattern("web_search", entry)),
            default_choice: agent::default_choice(assignment),
            limits: Limits::of(assignment),
            conversation: Rollout::new(&process_env).into(),
            server: None,
            settings_changed: None,
            notices: Vec::new(),
            are_notices_shown: false,
            cli,
            process_env,
            files,
        }
    }

    /// Keeps the running server if the repository's settings are still those that it read, and starts another if not.
    async fn ensure_started(&mut self) -> anyhow::Result<()> {
        let file = self.process_env.folder.join(PROJECT_SETTINGS);
        let changed = file.metadata().and_then(|file| file.modified()).ok();
        if self.server.as_mut().is_some_and(|server| server.cli.is_running())
            && changed == self.settings_changed
        {
            return Ok(());
        }
        self.kill().await;
        let launch = settings::plan(&settings::Facts {
            gateway: self.cli.gateway.as_ref(),
            allows_all: self.cli.all_project_settings,
            has_project_settings: changed.is_some(),
            may_search: self.may_search,
            mcp_servers: &self.mcp_servers,
            process_env: &self.process_env,
        });
        let mut instructions = self.instructions.clone();
        if !launch.reads_agents_file
            && let Some(text) =
                self.process_env.read_file(Path::new("AGENTS.md"), MAX_AGENTS_FILE_BYTES).await
        {
            instructions +=
                &format!("\nThe repository's AGENTS.md follows.\n\n{}", String::from_utf8_lossy(&text));
        }
        let mut command = self.process_env.command(&self.cli.program);
        command.arg("app-server").args(&launch.arguments);
        let started = Server::start(command, &launch.config, &instructions, &self.conversation).await;
        self.server = Some(started.context("cannot start the Codex CLI")?);
        (self.settings_changed, self.notices) = (changed, launch.notices);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Agent for Codex {
    fn use_environment(&mut self, process_env: ProcessEnv) {
        self.process_env = process_env;
    }

    async fn prestart(&mut self) {
        // The console of an earlier sandbox has had the notices.
        self.are_notices_shown = self.conversation.thread().is_some();
        self.ensure_started().await.ok();
    }

    async fn ask(
        &mut self,
        request: &Request,
        options: &DispatchOptions,
        console: &Console,
    ) -> anyhow::Result<Answer> {
        anyhow::ensure!(!options.is_plan(), "Codex cannot be held to a turn that only plans");
        self.ensure_started().await?;
        if !std::mem::replace(&mut self.are_notices_shown, !self.notices.is_empty()) {
            for notice in &self.notices {
                console.note(notice).await;
            }
        }
        if let Some(command) = &request.command {
            let name = &command.name;
            console
                .note(format!("Codex has no commands such as /{name} here, so it gets the request as text"))
                .await;
        }
        let server = self.server.as_mut().context("the Codex CLI is not running")?;
        let exchange = Exchange {
            choice: server.complete(options.choice.or(&self.default_choice)).await?,
            server,
            console,
            files: &self.files,
            outage_limit: self.limits.outage,
            questions: Questions::new(console, self.limits.question, options.interactive),
            state: exchange::State::default(),
        };
        let ending = exchange.run(request).await;
        if !ending.as_ref().is_ok_and(|ending| ending.is_idle) {
            self.kill().await;
        }
        Ok(ending?.answer)
    }

    async fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.cli.child.kill().await.ok();
        }
    }

    fn pid(&self) -> Option<u32> {
        self.server.as_ref()?.cli.child.id()
    }

    fn conversation(&self) -> Arc<dyn Conversation> {
        self.conversation.clone()
    }

    fn commands(&self) -> watch::Receiver<Vec<Command>> {
        watch::Sender::default().subscribe()
    }
}
