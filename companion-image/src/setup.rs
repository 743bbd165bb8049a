//! Runs the Repository's `setup`, and shows its output as it comes.

use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::Duration;

use hangar_domain::companion::{ConsoleEvent, MAX_EVENT_BYTES};
use hangar_domain::outcome::Cause;
use hangar_domain::text::{tail, truncate};
use regex::Regex;
use tokio::time::{sleep, timeout};

use crate::api::Api;
use crate::processes::{self, Log, QUOTED_BYTES, Surroundings};

const SHOWN_BYTES: usize = 16 * 1024;
const SHOW_EVERY: Duration = Duration::from_millis(500);
/// Colours, and what a progress bar has written over.
static FOR_TERMINALS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]|(?m:^.*\r)").expect("a valid pattern"));

/// Gives the events that put it at the top of the first turn's console.
pub async fn run(
    api: &Api,
    surroundings: &Surroundings,
    script: &str,
    seconds: u64,
) -> Result<[ConsoleEvent; 2], Cause> {
    let unstarted =
        |error| Cause::new("SetupFailed", format!("the Repository's setup could not start: {error}"));
    let log = Log::create().map_err(unstarted)?;
    api.show_setup("").await?;
    let ending = tokio::select! {
        ending = timeout(Duration::from_secs(seconds), execute(surroundings, script, &log)) => ending.ok().transpose().map_err(unstarted)?,
        cause = show(api, &log) => return Err(cause),
    };
    let output = printed(&log);
    api.show_setup(&output).await?;
    let quoted = tail(output.trim(), QUOTED_BYTES);
    match ending {
        None => Err(Cause::new(
            "SetupTimeout",
            format!("the Repository's setup passed its setupTimeout of {seconds} seconds: {quoted}"),
        )),
        Some(status) if !status.success() => {
            Err(Cause::new("SetupFailed", format!("the Repository's setup failed ({status}): {quoted}")))
        }
        Some(_) => {
            let input = truncate(&serde_json::json!({"command": script}).to_string(), MAX_EVENT_BYTES);
            Ok([
                ConsoleEvent::ToolCall { id: "setup".into(), name: "Setup".into(), input },
                ConsoleEvent::ToolResult { id: "setup".into(), output, is_error: false },
            ])
        }
    }
}

async fn execute(surroundings: &Surroundings, script: &str, log: &Log) -> std::io::Result<ExitStatus> {
    let mut command = surroundings.command("bash");
    command.args(["-e", "-o", "pipefail", "-c", script]).stdout(log.sink()?).stderr(log.sink()?);
    let (mut child, _owned) = processes::spawn(&mut command)?;
    child.wait().await
}

/// Ends only if the server refuses it.
async fn show(api: &Api, log: &Log) -> Cause {
    let mut shown = String::new();
    loop {
        sleep(SHOW_EVERY).await;
        // The last word may be the first half of a secret, which the scrubber would not know.
        let output = printed(log).trim_end_matches(|c: char| !c.is_whitespace()).to_owned();
        if output != shown
            && let Err(cause) = api.show_setup(&output).await
        {
            return cause;
        }
        shown = output;
    }
}

fn printed(log: &Log) -> String {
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
