//! Plans the next step for a Session that has a live sandbox.

use std::time::Duration;

use hangar_domain::outcome::{Cause, SessionPhase};
use hangar_domain::reason::Reason;
use hangar_store::operator::{SandboxRow, SessionRow};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::status::{report, report_trouble};
use super::{Observed, SessionPlan, Step, offline, suspended};
use crate::plan::{Plan, SHORT_RECHECK, pod, pod_health};

/// How long a companion may take to claim a turn, or to save and report a turn that is past its deadline. A companion
/// on a developer's machine may also be offline for this long before its sandbox is ended.
const GRACE_SECONDS: u64 = 600;

pub fn plan(
    observed: &Observed<'_>,
    row: &SessionRow,
    sandbox: &SandboxRow,
    pod: Option<&Pod>,
) -> SessionPlan {
    next_step(observed, row, sandbox, pod).recheck_within(time_to_deadline(row, sandbox, pod))
}

/// Returns how soon the sandbox could have to be ended although nothing has changed. It is never less than
/// `SHORT_RECHECK`, because a deadline that is near can stay near: a question stops the turn's clock, and after an outage
/// no deadline counts.
fn time_to_deadline(row: &SessionRow, sandbox: &SandboxRow, pod: Option<&Pod>) -> Duration {
    let (spent, allowed) = match (row.turn_seconds, row.queued_seconds) {
        _ if pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some()) => return SHORT_RECHECK,
        // Nothing is sent while a person's machine stays offline.
        _ if row.companion.is_some() => return SHORT_RECHECK,
        (Some(running), _) => (running, sandbox.settings.dispatch_timeout_seconds),
        (None, Some(queued)) => (queued, 0),
        (None, None) => return Duration::MAX,
    };
    Duration::from_secs((allowed + GRACE_SECONDS + 1).saturating_sub(spent)).max(SHORT_RECHECK)
}

fn next_step(
    observed: &Observed<'_>,
    row: &SessionRow,
    sandbox: &SandboxRow,
    pod: Option<&Pod>,
) -> SessionPlan {
    let end = |cause| Plan::Do(Step::EndSandbox(sandbox.id, cause));
    let is_overdue = |seconds: Option<u64>, allowed: u64| {
        seconds > Some(allowed + GRACE_SECONDS) && !observed.is_after_outage
    };
    let termination_cause = match &row.companion {
        Some(companion) => is_overdue(companion.silent_seconds, 0).then(|| offline(companion)),
        None => pod_health::termination_cause(pod, observed.now),
    };
    if let Some(cause) = termination_cause {
        return end(cause);
    }
    if let Some(pod) = pod.filter(|pod| !pod::is_owned(pod, observed.session)) {
        return Plan::Do(Step::TakeOverPod { pod: pod.name_any(), branch: row.branch.clone() });
    }
    let has_work = row.turn_seconds.or(row.queued_seconds).is_some();
    // A companion that is told to stop tries one more push, and the session closes when its pod has ended.
    if let Some(pod) =
        pod.filter(|pod| row.is_closing && !has_work && pod.metadata.deletion_timestamp.is_none())
    {
        return Plan::Do(Step::DeletePod(pod.name_any()));
    }
    if !has_work && !sandbox.holds_work && observed.session.spec.suspend {
        return Plan::Do(Step::Suspend(sandbox.id, suspended()));
    } else if !sandbox.ready {
        return starting(observed, sandbox, pod);
    }
    let silent = |message| end(Cause::new(Reason::CompanionSilent, message));
    match row.turn_seconds {
        Some(_) if is_overdue(row.turn_seconds, sandbox.settings.dispatch_timeout_seconds) => {
            silent("the turn is past its deadline, and the sandbox does not answer")
        }
        Some(_) => report(
            observed,
            SessionPhase::Working,
            &Cause::new(Reason::Working, "the agent is working on a dispatch"),
        ),
        None if is_overdue(row.queued_seconds, 0) => {
            silent("a turn is waiting, and the sandbox does not claim it")
        }
        None => idle(observed, row, sandbox),
    }
}

fn starting(observed: &Observed<'_>, sandbox: &SandboxRow, pod: Option<&Pod>) -> SessionPlan {
    // The companion enforces the setup timeout itself. This limit catches a companion that has stopped responding.
    // The wait for the services, `setup` and `start` each have that much time.
    let waits = u64::from(sandbox.isolation.is_some() && !sandbox.settings.service_ports.is_empty());
    let for_setup = (waits + 2 * u64::from(sandbox.in_setup)) * sandbox.settings.setup_timeout_seconds;
    let limit = observed.install.start_timeout + SignedDuration::from_secs(for_setup.cast_signed());
    let failure = |pod| pod_health::start_failure(pod, sandbox.age_seconds);
    if let Some(cause) = pod.filter(|_| !sandbox.in_setup).and_then(failure) {
        return Plan::Do(Step::EndSandbox(sandbox.id, cause));
    } else if sandbox.age_seconds >= limit.unsigned_abs().as_secs() && !observed.is_after_outage {
        return Plan::Do(Step::EndSandbox(sandbox.id, pod_health::start_timeout_cause(pod, limit)));
    } else if let Some(start_blocker) = pod.and_then(pod_health::start_blocker) {
        return report_trouble(observed, SessionPhase::Starting, &start_blocker);
    }
    let doing = match sandbox.isolation {
        None => "starting its pod",
        Some(_) if sandbox.in_setup => "running the Repository's setup",
        Some(_) if !sandbox.settings.service_ports.is_empty() => "cloning, and waiting for its services",
        Some(_) => "cloning",
    };
    report(observed, SessionPhase::Starting, &Cause::new(Reason::Starting, format!("the sandbox is {doing}")))
}

fn idle(observed: &Observed<'_>, row: &SessionRow, sandbox: &SandboxRow) -> SessionPlan {
    if sandbox.holds_work {
        let message =
            "the sandbox has work that fits neither a push nor a checkpoint, so it is not suspended";
        return report(observed, SessionPhase::Ready, &Cause::new(Reason::HoldsWork, message));
    }
    let waiting = report(
        observed,
        SessionPhase::Ready,
        &Cause::new(Reason::Idle, "the sandbox is waiting for a dispatch"),
    );
    let limit = sandbox.settings.idle_timeout_seconds;
    let left = Duration::from_secs(limit.saturating_sub(row.idle_seconds.unwrap_or_default()));
    if limit == 0 || row.queued_seconds.is_some() {
        waiting
    } else if left.is_zero() {
        let limit = SignedDuration::from_secs(limit.cast_signed());
        let message =
            format!("it was idle for {limit:#} and gave up its sandbox; the next dispatch resumes it");
        Plan::Do(Step::Suspend(sandbox.id, Cause::new(Reason::IdleTimeout, message)))
    } else {
        waiting.recheck_within(left)
    }
}
