//! Turns a check's result and its log into text for the agent.

use std::sync::LazyLock;

use hangar_domain::scrub::scrub;
use hangar_domain::text::{tail, truncate};
use regex::Regex;

use super::Remote;
use super::failure::{Kind, Outcome};
use super::forges::CheckRun;

/// Matches a terminal's escape sequences, GitLab's section markers, and the time that Actions put before each line.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)\x1b\[[0-9;?]*[A-Za-z]|section_(?:start|end):[0-9]+:[^\r\n]*\r|^[0-9-]{10}T[0-9:.]+Z ")
        .expect("the pattern is valid")
});

fn tidy(log: &str) -> String {
    let log = NOISE.replace_all(log, "");
    // A progress bar redraws its line after each carriage return.
    let lines = log.lines().map(|line| line.rsplit('\r').find(|drawn| !drawn.is_empty()).unwrap_or_default());
    scrub(Vec::from_iter(lines).join("\n").trim())
}

/// Returns what a check says of its result, and up to `max_bytes` of the end of its log.
pub async fn report(remote: &Remote<'_>, run: &CheckRun, max_bytes: usize) -> Outcome<String> {
    let log = match remote.api.log(run).await {
        Ok(Some(log)) => tail(&tidy(&log), max_bytes),
        Ok(None) => "The forge does not have its log.".into(),
        Err(failure) if matches!(failure.kind, Kind::RateLimited { .. }) => return Err(failure),
        Err(failure) => format!("Its log could not be read: {}", failure.message),
    };
    Ok(format!("{}\n{log}", truncate(&tidy(&run.summary), max_bytes / 2)).trim().into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_loses_its_colours_times_progress_bars_and_secrets() {
        let log = format!(
            "section_start:17:step\r\x1b[0K\x1b[31mFAILED\x1b[0m\r\n10%\r100%\n2026-01-02T03:04:05.678Z ghp_{}\n",
            "a1".repeat(18)
        );
        assert_eq!(super::tidy(&log), "FAILED\n100%\n[redacted]");
    }
}
