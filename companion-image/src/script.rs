//! A Repository's `setup` or `check`, and what it prints.

use std::io;
use std::process::ExitStatus;
use std::sync::LazyLock;

use hangar_domain::companion::{ConsoleEvent, MAX_EVENT_BYTES};
use hangar_domain::text::truncate;
use regex::Regex;

use crate::processes::{self, Log, Surroundings};

const SHOWN_BYTES: usize = 16 * 1024;

/// Colours, and what a progress bar has written over.
static FOR_TERMINALS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]|(?m:^.*\r)").expect("a valid pattern"));

pub async fn execute(surroundings: &Surroundings, script: &str, log: &Log) -> io::Result<ExitStatus> {
    let mut command = surroundings.command("bash");
    command.args(["-e", "-o", "pipefail", "-c", script]).stdout(log.sink()?).stderr(log.sink()?);
    let (mut child, _owned) = processes::spawn(&mut command)?;
    child.wait().await
}

/// The console shows a script as it does a tool.
pub fn as_call(id: &str, name: &str, script: &str) -> ConsoleEvent {
    let input = truncate(&serde_json::json!({"command": script}).to_string(), MAX_EVENT_BYTES);
    ConsoleEvent::ToolCall { id: id.into(), name: name.into(), input }
}

/// Its end.
pub fn printed(log: &Log) -> String {
    plain(&log.tail(SHOWN_BYTES).unwrap_or_default())
}

fn plain(output: &str) -> String {
    FOR_TERMINALS.replace_all(output.replace("\r\n", "\n").trim_end_matches('\r'), "").replace('\0', "")
}

#[cfg(test)]
mod tests {
    #[test]
    fn output_reads_as_it_would_in_a_terminal() {
        assert_eq!(super::plain("\x1b[1;32mok\x1b[0m\r\n10%\r90%\rdone\nnext 5%\r"), "ok\ndone\nnext 5%");
    }
}
