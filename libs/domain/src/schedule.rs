//! The checked parts of a schedule: when it runs, and what it asks for.

use jiff::Timestamp;
use serde::Serialize;

use crate::brief::{Brief, title};
use crate::email::Email;
use crate::options::{DispatchOptions, ModelChoice};
use crate::outcome::Cause;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Timing {
    pub cron: String,
    pub time_zone: String,
    pub next_at: Timestamp,
}

/// What each of a schedule's jobs is started with.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobTemplate {
    pub title: String,
    pub prompt: String,
    brief: String,
    options: DispatchOptions,
}

impl JobTemplate {
    pub fn new(person: Option<&Email>, prompt: &str, choice: ModelChoice) -> Result<Self, Cause> {
        let Brief { request, text, .. } = Brief::compose(person, prompt)?;
        let options = DispatchOptions::for_request(&request, choice);
        Ok(Self { title: title(&request), prompt: request, brief: text, options })
    }
}
