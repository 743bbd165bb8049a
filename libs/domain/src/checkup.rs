//! The results of `hangar-operator doctor`, which the operator, the server and the gateway each contribute to.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::scrub::scrub;

/// How often the server and the gateway look for a checkup. They do not rely on notifications, which may be the fault.
pub const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    /// Hangar works, but someone should look.
    Warning,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// What was checked, such as `model key` or `repository app`.
    pub subject: String,
    /// What was found and, unless the check passed, what to do about it.
    pub message: String,
}

impl Finding {
    pub fn passed(subject: &str, found: impl Display) -> Self {
        Self { verdict: Verdict::Passed, subject: subject.into(), message: found.to_string() }
    }

    pub fn warning(subject: &str, found: impl Display, remedy: &str) -> Self {
        Self { verdict: Verdict::Warning, ..Self::failed(subject, found, remedy) }
    }

    pub fn failed(subject: &str, found: impl Display, remedy: &str) -> Self {
        let found = scrub(&format!("{found:#}"));
        let message = format!("{}. To fix it, {remedy}.", found.trim().trim_end_matches('.'));
        Self { verdict: Verdict::Failed, subject: subject.into(), message }
    }
}

/// A finding is always one line, although its message may quote another service.
impl Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verdict = match self.verdict {
            Verdict::Passed => "ok",
            Verdict::Warning => "WARN",
            Verdict::Failed => "FAIL",
        };
        write!(f, "{verdict:4}  {}: {}", self.subject, self.message.replace(char::is_control, " "))
    }
}
