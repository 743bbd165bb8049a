//! One running CLI process, and the lines of JSON that pass to and from it.

use std::process::Stdio;

use anyhow::Context;
use hangar_domain::agent::AgentKind;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;

use crate::process::{self, Log, QUOTED_BYTES, ReaperGuard};

/// The longest line of the CLI's output that is read whole. A longer line is read in pieces that do not parse, and so
/// is skipped.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;
const BACKLOG: usize = 64;

pub struct CliProcess {
    pub child: Child,
    pub lines: mpsc::Receiver<Value>,
    agent: AgentKind,
    input: ChildStdin,
    errors: Log,
    _guard: ReaperGuard,
}

impl CliProcess {
    /// `intercept` sees each line as soon as it is printed, even between turns, and returns it if it belongs in `lines`.
    /// It is dropped when the output ends.
    pub fn start(
        agent: AgentKind,
        command: &mut Command,
        intercept: impl FnMut(Value) -> Option<Value> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let errors = Log::create()?;
        let (mut child, _guard) =
            process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.sink()?))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let (sender, lines) = mpsc::channel(BACKLOG);
        tokio::spawn(read_lines(output, sender, intercept));
        Ok(Self { child, lines, agent, input, errors, _guard })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn write(&mut self, message: Value) {
        // If the write fails, the CLI has exited. The reader then reports its stderr, which says more than a broken
        // pipe does.
        self.input.write_all(format!("{message}\n").as_bytes()).await.ok();
    }

    /// Says why the CLI's output ended.
    pub async fn ending(&mut self) -> anyhow::Result<String> {
        let (product, status) = (self.agent.product(), self.child.wait().await?);
        Ok(format!(
            "the {product} CLI ended with no result ({status}): {}",
            self.errors.tail(QUOTED_BYTES)?.trim()
        ))
    }
}

async fn read_lines(
    output: ChildStdout,
    lines: mpsc::Sender<Value>,
    mut intercept: impl FnMut(Value) -> Option<Value>,
) {
    let mut output = BufReader::new(output);
    loop {
        let mut bytes = Vec::new();
        let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await else { return };
        if let Some(line) = intercept(parse(&String::from_utf8_lossy(&bytes)))
            && lines.send(line).await.is_err()
        {
            return;
        }
    }
}

/// Returns null for a line that is not JSON.
pub fn parse(line: &str) -> Value {
    serde_json::from_str(line)
        .or_else(|_| serde_json::from_str(&without_surrogates(line)))
        .unwrap_or_default()
}

/// Replaces escaped UTF-16 surrogates with U+FFFD. When JavaScript cuts a string inside a character, it writes the lone
/// surrogate as an escape, which serde_json rejects. It writes whole characters unescaped, so every escaped surrogate
/// is a lone one.
fn without_surrogates(line: &str) -> String {
    let (mut mended, mut rest) = (String::new(), line);
    while let Some((before, escape)) = rest.split_once('\\') {
        let code = escape.strip_prefix('u').and_then(|digits| u32::from_str_radix(digits.get(..4)?, 16).ok());
        let (kept, skipped) = match code {
            Some(0xd800..=0xdfff) => ("\\ufffd", "ud800".len()),
            _ if escape.starts_with('\\') => ("\\\\", 1),
            _ => ("\\", 0),
        };
        mended.extend([before, kept]);
        rest = &escape[skipped..];
    }
    mended + rest
}
