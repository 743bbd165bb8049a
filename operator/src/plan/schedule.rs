//! Checks a Schedule resource, and builds its status.

use std::time::Duration;

use hangar_crds::{Schedule, ScheduleRun, ScheduleStatus};
use hangar_domain::api;
use hangar_domain::options::ModelChoice;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::schedule::JobTemplate;
use hangar_domain::text::{optional, truncate};
use hangar_store::operator::ScheduleSpec;
use jiff::Timestamp;

use super::conditions::{Conditions, READY, time};
use super::{LONG_RECHECK, SHORT_RECHECK};

/// A failed check's message can be long, and a status is stored in etcd.
const MAX_MESSAGE_BYTES: usize = 512;

pub fn validate(schedule: &Schedule, now: Timestamp) -> Result<ScheduleSpec, Cause> {
    let spec = &schedule.spec;
    let person = optional(&spec.person, Reason::InvalidPerson)?;
    let choice = ModelChoice::parse(spec.model.as_deref(), spec.effort.as_deref())?
        .with_agent(spec.agent.as_deref())?;
    Ok(ScheduleSpec {
        repository: spec.repository.clone(),
        timing: hangar_cron::timing(&spec.cron, spec.time_zone.as_deref().unwrap_or_default(), now)?,
        job: JobTemplate::new(person.as_ref(), &spec.prompt, choice)?,
        person,
        suspend: spec.suspend,
    })
}

/// Returns the status, and when to look again. No notification says that a job has ended or that a person has joined.
pub fn report(
    schedule: &Schedule,
    stored: &Result<api::Schedule, Cause>,
    now: Timestamp,
) -> (ScheduleStatus, Duration) {
    let previous = schedule.status.clone().unwrap_or_default();
    let conditions =
        Conditions { previous: &previous.conditions, generation: schedule.metadata.generation, now };
    let row = match stored {
        Ok(row) => row,
        Err(refusal) => {
            let conditions = vec![conditions.make(READY, Some(false), refusal)];
            return (ScheduleStatus { conditions, next_run_at: None, ..previous }, SHORT_RECHECK);
        }
    };
    let cause = match &row.stopped {
        Some(why) => why.with_message(format!("{}; any change to the spec resumes it", why.message)),
        None if row.suspend => Cause::new(Reason::Suspended, "spec.suspend is true"),
        None => Cause::new(Reason::Scheduled, format!("it runs at {} in {}", row.cron, row.time_zone)),
    };
    let status = ScheduleStatus {
        id: Some(row.id.to_string()),
        next_run_at: row.next_run_at.map(time),
        last_runs: row.runs.iter().map(run).collect(),
        conditions: vec![conditions.make(READY, Some(row.next_run_at.is_some()), &cause)],
    };
    let is_working = row.runs.iter().any(|run| ["Queued", "Running"].contains(&&*run.phase));
    (status, if is_working { SHORT_RECHECK } else { LONG_RECHECK })
}

fn run(run: &api::ScheduleRun) -> ScheduleRun {
    ScheduleRun {
        at: time(run.at),
        phase: run.phase.clone(),
        reason: run.cause.as_ref().map(|cause| cause.reason.clone()),
        message: run.cause.as_ref().map(|cause| truncate(&cause.message, MAX_MESSAGE_BYTES)),
        job: run.job_id.map(|id| id.to_string()),
        pull_request: run.pull_request.clone(),
    }
}
