//! Ends a job that has no agent: a builder stores its cache, and a trial runs the check.

use hangar_domain::companion::{Ending, Finish};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::tail;

use super::{Job, run_script};
use crate::api::console::Console;
use crate::process::QUOTED_BYTES;
use crate::session::state::SessionState;

impl Job {
    pub fn is_agentless(&self) -> bool {
        self.order.agentless.is_some()
    }
}

impl SessionState<'_> {
    pub async fn run_agentless(&self, job: &Job, console: &Console) -> Finish {
        let work = async {
            match &job.builder {
                Some(builder) => Ok(Cause::new(
                    Reason::CacheBuilt,
                    builder.finish(&self.checkout, &job.process_env).await?,
                )),
                None => try_check(job, console).await,
            }
        };
        let outcome = self.host.run_until_stopped(self.timeout_seconds, console, work).await;
        let (phase, cause) = outcome.map_or_else(|stopped| stopped, |cause| (Ending::Succeeded, cause));
        Finish {
            phase,
            cause,
            reply: None,
            commit: None,
            start_commit: None,
            usage: None,
            changes: None,
            check: None,
            unpushed: None,
            notices: Vec::new(),
        }
    }
}

async fn try_check(job: &Job, console: &Console) -> Result<Cause, Cause> {
    let Some(check) = &job.order.check else {
        return Ok(Cause::new(
            Reason::TrialPassed,
            "setup works, but with no check a job's work is pushed untested",
        ));
    };
    match run_script(job, "Check", "check", check, console).await? {
        None => Ok(Cause::new(Reason::TrialPassed, "setup works, and the check passes")),
        Some(output) => Err(Cause::new(
            Reason::CheckFailed,
            format!("the check fails on the default branch: {}", tail(output.trim(), QUOTED_BYTES)),
        )),
    }
}
