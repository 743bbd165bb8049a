//! Drives the Claude Code CLI. One process serves many turns. If it is killed, the next process resumes the
//! conversation.

mod commands;
mod exchange;
mod forge;
mod launch;
mod outage;
mod output;
mod permissions;
mod process;
mod progress;
mod settings;
mod transcript;

use std::time::Duration;

use anyhow::Context;
use exchange::Exchange;
use hangar_domain::attachment::AgentFile;
use hangar_domain::command::{Command, Invocation};
use hangar_domain::companion::{Assignment, Turn};
use hangar_domain::inbox::InboxItem;
use hangar_domain::options::{DispatchOptions, ModelChoice};
pub use launch::Cli;
use launch::Launcher;
pub use output::Answer;
use permissions::Rules;
use process::Process;
use progress::ContextMeter;
use tokio::sync::watch;
pub use transcript::Conversation;

use crate::api::console::Console;
use crate::files::Files;
use crate::process::ProcessEnv;

/// One message for the agent.
#[derive(Default)]
pub struct Request {
    pub brief: String,
    files: Vec<AgentFile>,
    command: Option<Invocation>,
    /// Set if the message comes from the dispatch's inbox.
    inbox_number: Option<u32>,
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

/// How long the agent waits for the model API, and for a person's answer.
#[derive(Clone, Copy)]
struct Limits {
    outage: Duration,
    question: Duration,
}

pub struct Agent {
    launcher: Launcher,
    pub files: Files,
    /// The session's model and effort, or else its SandboxClass's.
    default_choice: ModelChoice,
    limits: Limits,
    pub conversation: Conversation,
    process: Option<Process>,
    /// True if the CLI was started before the first turn, and has had no request yet.
    is_prestarted: bool,
    /// The session's cost up to the last turn. The CLI reports a running total, so a turn's cost is the difference.
    cost_so_far: f64,
    context: ContextMeter,
    /// The commands that the latest CLI process offers.
    pub commands: watch::Sender<Vec<Command>>,
    /// What of the repository's set-up the latest CLI process does not use, and whether the console has said so.
    set_up_notice: Option<String>,
    is_notice_shown: bool,
}

impl Agent {
    pub fn new(cli: Cli, process_env: ProcessEnv, assignment: &Assignment, files: Files) -> Self {
        let Assignment { choice, settings, .. } = assignment;
        Self {
            conversation: Conversation::new(assignment.session, &process_env),
            launcher: Launcher::new(cli, process_env, assignment, &files),
            files,
            default_choice: ModelChoice {
                model: choice.model.clone().or(settings.model.clone()),
                ..choice.clone()
            },
            limits: Limits { outage: settings.outage_timeout(), question: settings.question_timeout() },
            process: None,
            is_prestarted: false,
            cost_so_far: assignment.cost_so_far,
            context: ContextMeter::default(),
            commands: watch::Sender::default(),
            set_up_notice: None,
            is_notice_shown: false,
        }
    }

    /// Sets the environment in which the CLI is started from now on.
    pub fn use_environment(&mut self, process_env: ProcessEnv) {
        self.launcher.use_environment(process_env);
    }

    pub async fn ask(
        &mut self,
        request: &Request,
        options: &DispatchOptions,
        console: &Console,
    ) -> anyhow::Result<Answer> {
        self.is_prestarted = false;
        let choice = ModelChoice {
            model: options.choice.model.clone().or(self.default_choice.model.clone()),
            effort: options.choice.effort.clone().or(self.default_choice.effort.clone()),
        };
        self.ensure_started(&choice).await?;
        if let Some(notice) = self.set_up_notice.as_ref().filter(|_| !self.is_notice_shown) {
            self.is_notice_shown = true;
            console.note(notice).await;
        }
        let command = match &request.command {
            Some(invocation) => self.find_command(invocation, &choice, console).await?,
            None => None,
        };
        let process = self.process.as_mut().context("the Claude Code CLI is not running")?;
        process.set_planning(options.is_plan()).await;
        let exchange = Exchange {
            process,
            context: &mut self.context,
            console,
            files: &self.files,
            limits: self.limits,
            rules: Rules {
                is_plan: options.is_plan(),
                may_ask: options.interactive,
                is_sandbox: self.launcher.is_sandbox(),
            },
            state: exchange::State::default(),
        };
        let mut answer = match exchange.run(request, command.clone()).await? {
            Ok(answer) => answer,
            Err(trouble) => {
                self.kill().await;
                return Ok(Answer { reply: trouble, is_error: true, usage: Default::default() });
            }
        };
        self.process.iter().for_each(Process::pause);
        if let Some(command) = command.filter(|_| answer.reply.is_empty()) {
            answer.reply = format!("Ran `{}`.", command.split(' ').next().unwrap_or_default());
        }
        let total = answer.usage.cost_usd;
        answer.usage.cost_usd = if total < self.cost_so_far { total } else { total - self.cost_so_far };
        self.cost_so_far = total;
        Ok(answer)
    }

    /// Returns the text that runs the command. If it is not one that a request may run, the console says so.
    async fn find_command(
        &mut self,
        Invocation { name, arguments }: &Invocation,
        choice: &ModelChoice,
        console: &Console,
    ) -> anyhow::Result<Option<String>> {
        // The CLI lists its commands only when it starts.
        if self.listed_name(name).await.is_none() && self.launcher.has_command_file(name) {
            self.kill().await;
            self.ensure_started(choice).await?;
        }
        let found = self.listed_name(name).await;
        if found.is_none() {
            console
                .note(format!(
                    "there is no command /{name} to run here, so the agent gets the request as text"
                ))
                .await;
        }
        Ok(found.map(|name| format!("/{name} {arguments}")))
    }

    async fn listed_name(&self, typed: &str) -> Option<String> {
        self.process.as_ref()?.initialized.cancelled().await;
        let commands = self.commands.borrow();
        commands.iter().map(|command| &command.name).find(|name| name.eq_ignore_ascii_case(typed)).cloned()
    }

    /// Starts the CLI early, so that the first turn need not wait for it. An error is ignored: that turn tries again
    /// and reports it.
    pub async fn prestart(&mut self) {
        // The console of an earlier sandbox has had the notice.
        self.is_notice_shown = self.conversation.can_resume();
        self.ensure_started(&self.default_choice.clone()).await.ok();
        self.is_prestarted = true;
    }

    /// Kills a CLI that was started early, for when the checkout has changed since. The CLI got CLAUDE.md and git's
    /// status at startup, so its view is stale.
    pub async fn kill_if_prestarted(&mut self) {
        if self.is_prestarted {
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.child.kill().await.ok();
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref()?.child.id()
    }

    /// Keeps the running CLI if it fits, and starts another if not.
    async fn ensure_started(&mut self, choice: &ModelChoice) -> anyhow::Result<()> {
        let recipe = self.launcher.recipe(choice);
        if let Some(process) = &mut self.process
            && process.recipe == recipe
            && matches!(process.child.try_wait(), Ok(None))
        {
            process.resume();
            return Ok(());
        }
        self.kill().await;
        let start = async {
            let mut prepared = self.launcher.prepare(&self.conversation, choice).await?;
            self.set_up_notice = prepared.notice.take();
            Process::start(prepared, recipe, self.commands.clone()).await
        };
        self.process = Some(start.await.context("cannot start the Claude Code CLI")?);
        Ok(())
    }
}
