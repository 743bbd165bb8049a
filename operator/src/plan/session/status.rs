//! Builds a Session's status from its database row and its phase.

use hangar_crds::{Mode, SessionStatus};
use hangar_domain::outcome::{Cause, SessionPhase};
use hangar_domain::reason::Reason;
use hangar_store::operator::{Isolation, SessionState};

use super::{Observed, SessionPlan, Step, live_sandbox};
use crate::plan::conditions::{Conditions, READY};
use crate::plan::{Plan, RESYNC, SHORT_RECHECK};

/// Reports the status, after clearing any problem that is recorded in the session's row.
pub fn report(observed: &Observed<'_>, phase: SessionPhase, cause: &Cause) -> SessionPlan {
    note(observed, None).unwrap_or_else(|| status(observed, phase, cause))
}

/// Reports the status, after recording `cause` in the session's row. Used for problems that only the operator can
/// see, so that the room can show them.
pub fn report_trouble(observed: &Observed<'_>, phase: SessionPhase, cause: &Cause) -> SessionPlan {
    note(observed, Some(cause)).unwrap_or_else(|| status(observed, phase, cause))
}

/// Returns a step that updates the problem recorded in an open session's row, if it differs from `trouble`.
fn note(observed: &Observed<'_>, trouble: Option<&Cause>) -> Option<SessionPlan> {
    let row =
        observed.row.filter(|row| row.state == SessionState::Open && row.trouble.as_ref() != trouble)?;
    Some(Plan::Do(Step::NoteTrouble(row.id, trouble.cloned())))
}

fn status(observed: &Observed<'_>, phase: SessionPhase, cause: &Cause) -> SessionPlan {
    let previous = observed.session.status.clone().unwrap_or_default();
    let conditions = Conditions {
        previous: &previous.conditions,
        generation: observed.session.metadata.generation,
        now: observed.now,
    };
    let row = observed.row;
    let admitted = match row.filter(|row| row.state == SessionState::Open) {
        Some(row) => conditions.make(
            "Admitted",
            Some(true),
            &Cause::new(Reason::Admitted, format!("it holds {}", row.branch)),
        ),
        None => conditions.make("Admitted", Some(false), cause),
    };
    let (isolated, finding) = isolation(row.and_then(|row| row.sandbox.as_ref()?.isolation));
    let ready = matches!(phase, SessionPhase::Ready | SessionPhase::Working);
    let status = SessionStatus {
        phase,
        id: row.map(|row| row.id.to_string()).or(previous.id.clone()),
        branch: row.filter(|row| row.state != SessionState::Refused).map(|row| row.branch.clone()),
        pod: row.and_then(live_sandbox).and_then(|sandbox| sandbox.pod_name.clone()),
        url: row.and_then(|row| {
            Some(observed.install.public_url.as_ref()?.join(&format!("/rooms/{}", row.room?)).ok()?.into())
        }),
        mode: observed
            .repository
            .filter(|repository| repository.spec.mode == Mode::Direct)
            .map(|_| "Direct".into()),
        pull_request: row.and_then(|row| row.pull_request.clone()),
        outside_change: row.and_then(|row| row.outside_change.clone()),
        conditions: vec![
            conditions.make(READY, Some(ready), cause),
            admitted,
            conditions.make("Isolated", isolated, &finding),
        ],
    };
    let is_changing = matches!(phase, SessionPhase::Pending | SessionPhase::Starting);
    // No notification is sent when a companion goes offline, so its session is rechecked often.
    let is_online = row.and_then(|row| row.companion.as_ref()).is_some_and(|companion| companion.online);
    Plan::Report(status, if is_changing || is_online { SHORT_RECHECK } else { RESYNC })
}

fn isolation(found: Option<Isolation>) -> (Option<bool>, Cause) {
    let (value, reason, message) = match found {
        None => (None, Reason::NotChecked, "no sandbox has checked its network yet"),
        Some(Isolation::Enforced) => {
            (Some(true), Reason::CanaryBlocked, "the gateway answers, and the canary port does not")
        }
        Some(Isolation::Waived) => (
            Some(false),
            Reason::Waived,
            "NetworkPolicy is not enforced, and the chart's values let agents run anyway",
        ),
        Some(Isolation::Local) => {
            (Some(false), Reason::OwnMachine, "it runs on a person's own machine, with no sandbox")
        }
        Some(Isolation::Absent) => {
            (Some(false), Reason::NotIsolated, "the canary port answered: NetworkPolicy is not enforced")
        }
    };
    (value, Cause::new(reason, message))
}
