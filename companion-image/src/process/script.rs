//! Runs a Repository's `setup` or `check` script, and prepares its output for the console.

use std::ffi::OsStr;
use std::io;
use std::process::ExitStatus;
use std::sync::LazyLock;

use hangar_domain::companion::{ConsoleEvent, MAX_EVENT_BYTES};
use hangar_domain::text::truncate;
use regex::Regex;

use super::{Log, ProcessEnv, spawn};

const SHOWN_START_BYTES: usize = 4 * 1024;
const SHOWN_BYTES: usize = 12 * 1024;

/// Matches ANSI escape sequences, and text that a progress bar has overwritten with a carriage return.
static TERMINAL_CODES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]|(?m:^.*\r)").expect("a valid pattern"));

pub async fn execute(process_env: &ProcessEnv, script: &str, log: &Log) -> io::Result<ExitStatus> {
    execute_with(process_env, script, &[], log).await
}

/// `arguments` become the script's `$0`, `$1` and so on.
pub async fn execute_with(
    process_env: &ProcessEnv,
    script: &str,
    arguments: &[&OsStr],
    log: &Log,
) -> io::Result<ExitStatus> {
    let mut command = process_env.command("bash");
    command
        .args(["-e", "-o", "pipefail", "-c", script])
        .args(arguments)
        .stdout(log.sink()?)
        .stderr(log.sink()?);
    let (mut child, _guard) = spawn(&mut command)?;
    child.wait().await
}

/// Builds the event that shows a script in the console as a tool call.
pub fn tool_call_event(id: &str, name: &str, script: &str) -> ConsoleEvent {
    let input = truncate(&serde_json::json!({"command": script}).to_string(), MAX_EVENT_BYTES);
    ConsoleEvent::ToolCall { id: id.into(), name: name.into(), input, parent: None }
}

/// Returns a script's output as plain text. Of a long one it returns the start and the end.
pub fn output_tail(log: &Log) -> String {
    let end = |bytes| strip_terminal_codes(&log.tail(bytes).unwrap_or_default());
    let Some(cut) = log.size().checked_sub((SHOWN_START_BYTES + SHOWN_BYTES) as u64) else {
        return end(SHOWN_START_BYTES + SHOWN_BYTES);
    };
    let start = strip_terminal_codes(&log.head(SHOWN_START_BYTES).unwrap_or_default());
    format!("{start}\n[about {cut} bytes were cut here]\n{}", end(SHOWN_BYTES))
}

fn strip_terminal_codes(output: &str) -> String {
    TERMINAL_CODES.replace_all(output.replace("\r\n", "\n").trim_end_matches('\r'), "").replace('\0', "")
}

#[cfg(test)]
mod tests {
    #[test]
    fn output_reads_as_it_would_in_a_terminal() {
        assert_eq!(
            super::strip_terminal_codes("\x1b[1;32mok\x1b[0m\r\n10%\r90%\rdone\nnext 5%\r"),
            "ok\ndone\nnext 5%"
        );
    }
}
