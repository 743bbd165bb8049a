//! Runs the `setup` and `start` scripts, and streams their output to the server.

use std::time::{Duration, Instant};

use hangar_domain::companion::ConsoleEvent;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::tail;
use tokio::time::{sleep, timeout};

use super::Script;
use super::exports::execute;
use crate::api::Api;
use crate::process::script::{output_tail, tool_call_event};
use crate::process::{Log, ProcessEnv, QUOTED_BYTES};

const SHOW_EVERY: Duration = Duration::from_millis(500);

/// Runs the script, and once more if it fails during an outage. Returns the events that show it and its output at the
/// top of the first turn's console.
pub async fn run_script(
    api: &Api,
    process_env: &mut ProcessEnv,
    script: &Script,
    seconds: u64,
) -> Result<[ConsoleEvent; 2], Cause> {
    let started = Instant::now();
    match run_once(api, process_env, script, seconds).await {
        Err(cause) if cause.reason() == Reason::SetupFailed && api.had_outage_since(started).await => {
            run_once(api, process_env, script, seconds).await
        }
        outcome => outcome,
    }
}

async fn run_once(
    api: &Api,
    process_env: &mut ProcessEnv,
    script: &Script,
    seconds: u64,
) -> Result<[ConsoleEvent; 2], Cause> {
    let name = script.name.to_lowercase();
    let unstarted =
        |error| Cause::new(Reason::SetupFailed, format!("the Repository's {name} could not start: {error}"));
    let log = Log::create().map_err(unstarted)?;
    api.show_setup("").await?;
    let ending = tokio::select! {
        ending = timeout(Duration::from_secs(seconds), execute(process_env, script.source(), &log)) => ending.ok().transpose().map_err(unstarted)?,
        cause = show(api, &log) => return Err(cause),
    };
    let output = output_tail(&log);
    api.show_setup(&output).await?;
    let quoted = tail(output.trim(), QUOTED_BYTES);
    match ending {
        None => Err(Cause::new(
            Reason::SetupTimeout,
            format!("the Repository's {name} passed its setupTimeout of {seconds} seconds: {quoted}"),
        )),
        Some(status) if !status.success() => Err(Cause::new(
            Reason::SetupFailed,
            format!("the Repository's {name} failed ({status}): {quoted}"),
        )),
        Some(_) => Ok([
            tool_call_event(&name, script.name, &script.written),
            ConsoleEvent::ToolResult { id: name, output, is_error: false },
        ]),
    }
}

/// Sends the script's output to the server whenever it changes. Returns only if the server refuses an update.
async fn show(api: &Api, log: &Log) -> Cause {
    let mut shown = String::new();
    loop {
        sleep(SHOW_EVERY).await;
        // Hold back the last word: it may be the first half of a secret, which the scrubber would not recognize.
        let output = output_tail(log).trim_end_matches(|c: char| !c.is_whitespace()).to_owned();
        if output != shown
            && let Err(cause) = api.show_setup(&output).await
        {
            return cause;
        }
        shown = output;
    }
}
