//! The Claude Code CLI. One process serves many turns; after a kill, the next resumes its conversation.

mod output;
mod transcript;

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Context;
use hangar_domain::companion::Assignment;
use hangar_domain::scrub;
pub use output::Answer;
use output::Line;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
pub use transcript::Conversation;

use crate::console::Console;
use crate::processes::{self, Log, Owned, QUOTED_BYTES, Surroundings};

/// The pieces of a longer line do not parse, so it is skipped.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

/// How the CLI is run here.
pub struct Cli {
    pub program: PathBuf,
    /// Never the repository's: its hooks, settings and MCP servers could redirect or act unasked.
    pub setting_sources: &'static str,
    /// Tells the agent where it is.
    pub place: String,
}

pub struct Agent {
    cli: Cli,
    surroundings: Surroundings,
    model: Option<String>,
    instructions: String,
    pub conversation: Conversation,
    process: Option<Process>,
    is_unasked: bool,
    /// The CLI reports cost as a running total.
    cost_so_far: f64,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    errors: Log,
    _instructions: NamedTempFile,
    _owned: Owned,
}

impl Agent {
    pub fn new(cli: Cli, surroundings: Surroundings, assignment: &Assignment) -> Self {
        let delivery = if assignment.job.is_some() {
            include_str!("in_a_job.md")
        } else {
            include_str!("in_a_session.md")
        };
        let instructions =
            include_str!("instructions.md").replace("{place}", &cli.place).replace("{delivery}", delivery);
        Self {
            cli,
            model: assignment.settings.model.clone(),
            instructions: instructions.replace("{branch}", assignment.branch.as_str()),
            conversation: Conversation::new(assignment.session, &surroundings),
            // The transcript is then whole by the time that a result comes.
            surroundings: surroundings
                .with([("CLAUDE_CODE_EAGER_FLUSH", "1"), ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")]),
            process: None,
            is_unasked: false,
            cost_so_far: assignment.cost_so_far,
        }
    }

    pub async fn ask(&mut self, brief: &str, console: &Console) -> anyhow::Result<Answer> {
        self.is_unasked = false;
        self.process.take_if(|process| !matches!(process.child.try_wait(), Ok(None)));
        let process = match &mut self.process {
            Some(process) => process,
            None => self.process.insert(self.start().await.context("cannot start the Claude Code CLI")?),
        };
        let mut answer = process.converse(brief, console).await?;
        let total = answer.usage.cost_usd;
        answer.usage.cost_usd = if total < self.cost_so_far { total } else { total - self.cost_so_far };
        self.cost_so_far = total;
        Ok(answer)
    }

    /// So that the first turn need not wait for it. If it cannot start, that turn says why.
    pub async fn start_ahead(&mut self) {
        self.process = self.start().await.ok();
        self.is_unasked = true;
    }

    /// It read CLAUDE.md and git's status as it started.
    pub async fn drop_stale_start(&mut self) {
        if self.is_unasked {
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.child.kill().await.ok();
        }
    }

    async fn start(&self) -> anyhow::Result<Process> {
        let instructions = NamedTempFile::new()?;
        instructions
            .as_file()
            .write_all((self.instructions.clone() + &self.repository_instructions().await?).as_bytes())?;
        let errors = Log::create()?;
        let mut command = self.surroundings.command(&self.cli.program);
        command
            .args(["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"])
            .args(["--include-partial-messages", "--dangerously-skip-permissions"])
            .args(["--setting-sources", self.cli.setting_sources, "--strict-mcp-config"])
            .args([
                if self.conversation.can_resume() { "--resume" } else { "--session-id" },
                &self.conversation.id.to_string(),
            ])
            .args(self.model.iter().map(|model| format!("--model={model}")))
            .arg("--append-system-prompt-file")
            .arg(instructions.path());
        let (mut child, _owned) =
            processes::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.sink()?))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        Ok(Process {
            child,
            input,
            output: BufReader::new(output),
            errors,
            _instructions: instructions,
            _owned,
        })
    }

    /// Turning settings off also drops CLAUDE.md. A child reads it, since it may be a link to our memory.
    async fn repository_instructions(&self) -> std::io::Result<String> {
        let mut head = self.surroundings.command("head");
        let found = processes::output(head.args(["-q", "-c", "256K", "CLAUDE.md", ".claude/CLAUDE.md"]))
            .await?
            .stdout;
        let heading = if found.is_empty() { "" } else { "\nThe repository's CLAUDE.md follows.\n\n" };
        Ok(format!("{heading}{}", String::from_utf8_lossy(&found)))
    }
}

impl Process {
    async fn converse(&mut self, brief: &str, console: &Console) -> anyhow::Result<Answer> {
        let message = json!({"type": "user", "message": {"role": "user", "content": brief}});
        // If this fails the CLI has exited, and its log says more than a broken pipe does.
        self.input.write_all(format!("{message}\n").as_bytes()).await.ok();
        let mut stream = scrub::Stream::default();
        loop {
            let mut line = Vec::new();
            if (&mut self.output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
                let status = self.child.wait().await?;
                anyhow::bail!(
                    "the Claude Code CLI ended with no result ({status}): {}",
                    self.errors.tail(QUOTED_BYTES)?.trim()
                );
            }
            match output::read(&String::from_utf8_lossy(&line)) {
                Line::Answer(answer) => return Ok(answer),
                Line::Events(events) => {
                    for event in events.into_iter().filter_map(|event| output::hold_back(event, &mut stream))
                    {
                        console.show(event).await;
                    }
                }
            }
        }
    }
}
