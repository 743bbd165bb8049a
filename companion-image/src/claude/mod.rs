//! Drives the Claude Code CLI. One process serves many turns. If it is killed, the next process resumes the
//! conversation.

mod outage;
mod output;
mod transcript;

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Context;
use hangar_domain::companion::Assignment;
use hangar_domain::ids::MessageId;
use hangar_domain::scrub;
use outage::{Outage, Verdict};
pub use output::Answer;
use output::Line;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
pub use transcript::Conversation;

use crate::api::console::Console;
use crate::process::{self, Log, ProcessEnv, QUOTED_BYTES, ReaperGuard};

/// The longest line of the CLI's output that is read whole. A longer line is read in pieces that do not parse, and so
/// is skipped.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

/// The tools that Hangar cannot honour. An end-to-end test lists the others, so that a new tool needs a decision.
const DISALLOWED_TOOLS: [&str; 8] = [
    // These make the CLI start a turn that no one asked for, outside any dispatch and its budget.
    "CronCreate",
    "CronDelete",
    "CronList",
    "Monitor",
    "ScheduleWakeup",
    "Workflow",
    // These move the agent's edits out of the checkout that Hangar saves.
    "EnterWorktree",
    "ExitWorktree",
];

const ENVIRONMENT: [(&str, &str); 3] = [
    // With this, the transcript file is complete by the time that the CLI prints a result.
    ("CLAUDE_CODE_EAGER_FLUSH", "1"),
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    // Without this, an overloaded model API ends a turn within seconds. `outage` sets the limit instead.
    ("CLAUDE_CODE_RETRY_WATCHDOG", "1"),
];

/// The CLI's settings that differ between a sandbox and a person's own machine.
pub struct Cli {
    pub program: PathBuf,
    /// The value of `--setting-sources`. It never includes the repository's settings, whose hooks and MCP servers could
    /// redirect requests or run commands that no one asked for.
    pub setting_sources: &'static str,
    /// The value of `--settings`, as JSON.
    pub settings: &'static str,
    /// The part of the system prompt that tells the agent where it runs.
    pub location_prompt: String,
}

pub struct Agent {
    cli: Cli,
    process_env: ProcessEnv,
    model: Option<String>,
    outage_limit: Duration,
    instructions: String,
    pub conversation: Conversation,
    process: Option<Process>,
    /// True if the CLI was started before the first turn, and has had no request yet.
    is_prestarted: bool,
    /// The session's cost up to the last turn. The CLI reports a running total, so a turn's cost is the difference.
    cost_so_far: f64,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    errors: Log,
    _instructions: NamedTempFile,
    _guard: ReaperGuard,
}

impl Agent {
    pub fn new(cli: Cli, process_env: ProcessEnv, assignment: &Assignment) -> Self {
        let delivery = if assignment.job.is_some() {
            include_str!("in_a_job.md")
        } else {
            include_str!("in_a_session.md")
        };
        let instructions = include_str!("instructions.md")
            .replace("{place}", &cli.location_prompt)
            .replace("{delivery}", delivery);
        Self {
            cli,
            model: assignment.settings.model.clone(),
            instructions: instructions.replace("{branch}", assignment.branch.as_str()),
            conversation: Conversation::new(assignment.session, &process_env),
            process_env: process_env.with(ENVIRONMENT),
            outage_limit: assignment.settings.outage_timeout(),
            process: None,
            is_prestarted: false,
            cost_so_far: assignment.cost_so_far,
        }
    }

    pub async fn ask(&mut self, brief: &str, console: &Console) -> anyhow::Result<Answer> {
        self.is_prestarted = false;
        self.process.take_if(|process| !matches!(process.child.try_wait(), Ok(None)));
        let process = match &mut self.process {
            Some(process) => process,
            None => self.process.insert(self.start().await.context("cannot start the Claude Code CLI")?),
        };
        let mut answer = match process.run_turn(brief, self.outage_limit, console).await? {
            Ok(answer) => answer,
            Err(trouble) => {
                self.kill().await;
                return Ok(Answer { reply: trouble, is_error: true, usage: Default::default() });
            }
        };
        let total = answer.usage.cost_usd;
        answer.usage.cost_usd = if total < self.cost_so_far { total } else { total - self.cost_so_far };
        self.cost_so_far = total;
        Ok(answer)
    }

    /// Starts the CLI early, so that the first turn need not wait for it. An error is ignored: that turn tries again
    /// and reports it.
    pub async fn prestart(&mut self) {
        self.process = self.start().await.ok();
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

    async fn start(&self) -> anyhow::Result<Process> {
        let instructions = NamedTempFile::new()?;
        instructions
            .as_file()
            .write_all((self.instructions.clone() + &self.repository_instructions().await?).as_bytes())?;
        let errors = Log::create()?;
        let mut command = self.process_env.command(&self.cli.program);
        command
            .args(["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"])
            .args(["--include-partial-messages", "--dangerously-skip-permissions"])
            .args(["--setting-sources", self.cli.setting_sources, "--strict-mcp-config"])
            .args(["--settings", self.cli.settings])
            .arg(format!("--disallowedTools={}", DISALLOWED_TOOLS.join(",")))
            .args([
                if self.conversation.can_resume() { "--resume" } else { "--session-id" },
                &self.conversation.id.to_string(),
            ])
            .args(self.model.iter().map(|model| format!("--model={model}")))
            .arg("--append-system-prompt-file")
            .arg(instructions.path());
        let (mut child, _guard) =
            process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.sink()?))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        Ok(Process {
            child,
            input,
            output: BufReader::new(output),
            errors,
            _instructions: instructions,
            _guard,
        })
    }

    /// Reads the repository's CLAUDE.md files, which the CLI skips when the repository's settings are off. A child
    /// process reads them, since they may be symlinks to the companion's memory under `/proc`.
    async fn repository_instructions(&self) -> std::io::Result<String> {
        let mut head = self.process_env.command("head");
        let found =
            process::output(head.args(["-q", "-c", "256K", "CLAUDE.md", ".claude/CLAUDE.md"])).await?.stdout;
        let heading = if found.is_empty() { "" } else { "\nThe repository's CLAUDE.md follows.\n\n" };
        Ok(format!("{heading}{}", String::from_utf8_lossy(&found)))
    }
}

impl Process {
    /// The inner error says why the model API was given up on. The CLI is then still retrying, and must be killed.
    async fn run_turn(
        &mut self,
        brief: &str,
        outage_limit: Duration,
        console: &Console,
    ) -> anyhow::Result<Result<Answer, String>> {
        let request = MessageId::random().to_string();
        let message = json!({"type": "user", "uuid": request, "message": {"role": "user", "content": brief}});
        // If the write fails, the CLI has exited. The loop below then reports its stderr, which says more than a broken
        // pipe does.
        self.input.write_all(format!("{message}\n").as_bytes()).await.ok();
        let (mut stream, mut outage) = (scrub::Stream::default(), None);
        loop {
            let mut line = Vec::new();
            if (&mut self.output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
                let status = self.child.wait().await?;
                anyhow::bail!(
                    "the Claude Code CLI ended with no result ({status}): {}",
                    self.errors.tail(QUOTED_BYTES)?.trim()
                );
            }
            match output::read(&String::from_utf8_lossy(&line), &request) {
                Line::Answer(answer) => return Ok(Ok(answer)),
                Line::Retry(retry) => {
                    let now = Instant::now();
                    match outage.get_or_insert_with(|| Outage::new(outage_limit, now)).judge(retry, now) {
                        Verdict::Wait => {}
                        Verdict::Tell(notice) => console.note(notice).await,
                        Verdict::GiveUp(trouble) => return Ok(Err(trouble)),
                    }
                }
                Line::Events(events) => {
                    outage.take_if(|_| !events.is_empty());
                    for event in
                        events.into_iter().filter_map(|event| output::scrub_deltas(event, &mut stream))
                    {
                        console.show(event).await;
                    }
                }
            }
        }
    }
}
