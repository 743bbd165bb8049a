//! Drives the Claude Code CLI, through its `stream-json` input and output.

mod commands;
mod exchange;
mod launch;
mod output;
mod permissions;
mod process;
mod progress;
pub mod provider;
mod settings;
mod transcript;

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use exchange::Exchange;
use hangar_domain::command::{Command, Invocation};
use hangar_domain::companion::Assignment;
use hangar_domain::options::{DispatchOptions, ModelChoice};
use launch::Launcher;
use permissions::Rules;
use process::Process;
use progress::ContextMeter;
use tokio::sync::watch;
use transcript::TranscriptFile;

use crate::agent::questions::Questions;
use crate::agent::rewind::RewindPoint;
use crate::agent::{self, Agent, Answer, Cli, Conversation, Limits, Request};
use crate::api::console::Console;
use crate::files::Files;
use crate::process::ProcessEnv;

pub struct ClaudeCode {
    launcher: Launcher,
    files: Files,
    default_choice: ModelChoice,
    limits: Limits,
    conversation: Arc<TranscriptFile>,
    process: Option<Process>,
    /// The session's cost up to the last turn. The CLI reports a running total, so a turn's cost is the difference.
    cost_so_far: f64,
    context: ContextMeter,
    commands: watch::Sender<Vec<Command>>,
    /// What of the repository's set-up the latest CLI process does not use, and whether the console has said so.
    set_up_notice: Option<String>,
    is_notice_shown: bool,
}

impl ClaudeCode {
    pub fn new(cli: Cli, process_env: ProcessEnv, assignment: &Assignment, files: Files) -> Self {
        Self {
            conversation: TranscriptFile::new(assignment.session, &process_env).into(),
            launcher: Launcher::new(cli, process_env, assignment, &files),
            files,
            default_choice: agent::default_choice(assignment),
            limits: Limits::of(assignment),
            process: None,
            cost_so_far: assignment.cost_so_far,
            context: ContextMeter::default(),
            commands: watch::Sender::default(),
            set_up_notice: None,
            is_notice_shown: false,
        }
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

    /// Keeps the running CLI if it fits, and starts another if not.
    async fn ensure_started(&mut self, choice: &ModelChoice) -> anyhow::Result<()> {
        let recipe = self.launcher.recipe(choice);
        if let Some(process) = &mut self.process
            && process.recipe == recipe
            && process.cli.is_running()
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

#[async_trait(?Send)]
impl Agent for ClaudeCode {
    fn use_environment(&mut self, process_env: ProcessEnv) {
        self.launcher.use_environment(process_env);
    }

    async fn ask(
        &mut self,
        request: &Request,
        options: &DispatchOptions,
        console: &Console,
    ) -> anyhow::Result<Answer> {
        let choice = options.choice.or(&self.default_choice);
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
            rules: Rules { is_plan: options.is_plan(), is_sandbox: self.launcher.is_sandbox() },
            questions: Questions::new(console, self.limits.question, options.interactive),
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

    async fn prestart(&mut self) {
        // The console of an earlier sandbox has had the notice.
        self.is_notice_shown = self.conversation.can_resume();
        self.ensure_started(&self.default_choice.clone()).await.ok();
    }

    async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.cli.child.kill().await.ok();
        }
    }

    fn rewind_point(&self, request: &Request) -> Option<RewindPoint> {
        // A repository's hooks run as soon as a prompt arrives, and so does the shell code in a command.
        let acts_at_once = self.launcher.runs_project_hooks() || request.command.is_some();
        if acts_at_once || self.process.as_ref()?.has_background_tasks {
            return None;
        }
        self.conversation.rewind_point()
    }

    fn pid(&self) -> Option<u32> {
        self.process.as_ref()?.cli.child.id()
    }

    fn conversation(&self) -> Arc<dyn Conversation> {
        self.conversation.clone()
    }

    fn commands(&self) -> watch::Receiver<Vec<Command>> {
        self.commands.subscribe()
    }
}
