//! Schedules, each of which starts a job at set times.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::agent::AgentKind;
use crate::ids::{DispatchId, ScheduleId};
use crate::outcome::Cause;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub id: ScheduleId,
    /// The prompt's first line, which is also the title of each job.
    pub title: String,
    pub repository: String,
    /// The person in whose name the jobs run.
    pub person: Option<String>,
    pub cron: String,
    pub time_zone: String,
    pub prompt: String,
    /// Null for the SandboxClass's usual agent.
    pub agent: Option<AgentKind>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub suspend: bool,
    /// The name of the Schedule resource, if it was made with kubectl. It can then be changed only there.
    pub resource: Option<String>,
    /// Null while the schedule is suspended or stopped.
    pub next_run_at: Option<Timestamp>,
    /// Why Hangar has stopped the schedule.
    pub stopped: Option<Cause>,
    /// The last ten jobs and the last three skipped ticks, newest first.
    pub runs: Vec<ScheduleRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ScheduleRun {
    pub at: Timestamp,
    /// The job's phase, or `Skipped` or `Refused` if no job was started.
    pub phase: String,
    pub cause: Option<Cause>,
    pub job_id: Option<DispatchId>,
    pub pull_request: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// The name of the Repository to work on.
    pub repository: String,
    /// The minute, hour, day of the month, month and day of the week, as in `0 6 * * 1-5`.
    pub cron: String,
    /// A name such as `Europe/Berlin`. The default is UTC.
    pub time_zone: Option<String>,
    /// The request for each job, up to 128 KiB.
    pub prompt: String,
    /// `ClaudeCode` or `Codex`, among those that the SandboxClass allows.
    pub agent: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub suspend: Option<bool>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleChange {
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    pub prompt: Option<String>,
    /// An empty text goes back to the usual agent.
    pub agent: Option<String>,
    /// An empty text goes back to the default model.
    pub model: Option<String>,
    pub effort: Option<String>,
    /// False also resumes a schedule that Hangar has stopped.
    pub suspend: Option<bool>,
}
