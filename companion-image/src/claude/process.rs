//! One running CLI process, and the lines of JSON that pass to and from it.

use std::process::Stdio;

use anyhow::Context;
use hangar_domain::command::Command;
use hangar_domain::ids::MessageId;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::launch::{Prepared, Recipe};
use super::{commands, output};
use crate::process::{self, Log, QUOTED_BYTES, ReaperGuard};

/// The longest line of the CLI's output that is read whole. A longer line is read in pieces that do not parse, and so
/// is skipped.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;
const BACKLOG: usize = 64;
const INITIALIZE: &str = "initialize";

pub struct Process {
    pub child: Child,
    pub recipe: Recipe,
    pub lines: mpsc::Receiver<Value>,
    /// Cancelled once the CLI has listed its commands, or has ended.
    pub initialized: CancellationToken,
    pub has_background_tasks: bool,
    is_planning: bool,
    input: ChildStdin,
    errors: Log,
    _files: Vec<NamedTempFile>,
    _guard: ReaperGuard,
}

impl Process {
    /// Starts the CLI. Its commands are sent to `commands` as soon as it lists them.
    pub async fn start(
        Prepared { mut command, files, .. }: Prepared,
        recipe: Recipe,
        commands: watch::Sender<Vec<Command>>,
    ) -> anyhow::Result<Self> {
        let errors = Log::create()?;
        let (mut child, _guard) =
            process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.sink()?))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let ((sender, lines), initialized) = (mpsc::channel(BACKLOG), CancellationToken::new());
        tokio::spawn(read_lines(output, sender, commands, initialized.clone()));
        let mut process = Self {
            child,
            recipe,
            lines,
            initialized,
            has_background_tasks: false,
            is_planning: false,
            input,
            errors,
            _files: files,
            _guard,
        };
        process.control(INITIALIZE, json!({"subtype": INITIALIZE})).await;
        Ok(process)
    }

    pub async fn write(&mut self, message: Value) {
        // If the write fails, the CLI has exited. The reader then reports its stderr, which says more than a broken
        // pipe does.
        self.input.write_all(format!("{message}\n").as_bytes()).await.ok();
    }

    async fn control(&mut self, id: &str, request: Value) {
        self.write(json!({"type": "control_request", "request_id": id, "request": request})).await;
    }

    /// In plan mode, the CLI asks before it uses a tool that could change something.
    pub async fn set_planning(&mut self, is_planning: bool) {
        if std::mem::replace(&mut self.is_planning, is_planning) != is_planning {
            let mode = if is_planning { "plan" } else { "bypassPermissions" };
            self.control(
                &MessageId::random().to_string(),
                json!({"subtype": "set_permission_mode", "mode": mode}),
            )
            .await;
        }
    }

    /// Stops the CLI, but not the commands that it runs, if it has any in the background. When such a command ends, the
    /// CLI would start a turn by itself, outside any dispatch. This way it learns of the end when it is resumed.
    pub fn pause(&self) {
        if self.has_background_tasks {
            self.signal(Signal::STOP);
        }
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, signal).ok();
        }
    }

    /// Says why the CLI's output ended.
    pub async fn ending(&mut self) -> anyhow::Result<String> {
        let status = self.child.wait().await?;
        Ok(format!(
            "the Claude Code CLI ended with no result ({status}): {}",
            self.errors.tail(QUOTED_BYTES)?.trim()
        ))
    }
}

async fn read_lines(
    output: ChildStdout,
    lines: mpsc::Sender<Value>,
    listed: watch::Sender<Vec<Command>>,
    initialized: CancellationToken,
) {
    let (mut output, _on_end) = (BufReader::new(output), initialized.drop_guard_ref());
    loop {
        let mut bytes = Vec::new();
        let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await else { return };
        let line = output::parse(&String::from_utf8_lossy(&bytes));
        if line["type"] == "control_response" && line["response"]["request_id"] == INITIALIZE {
            listed.send_replace(commands::allowed(&line["response"]["response"]["commands"]));
            initialized.cancel();
        } else if lines.send(line).await.is_err() {
            return;
        }
    }
}
