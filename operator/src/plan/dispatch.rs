//! Plans the next step for one Dispatch.

use std::sync::Arc;

use hangar_crds::{Dispatch, DispatchStatus, Repository, Session, SessionStatus};
use hangar_domain::brief::Brief;
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::options::{DispatchOptions, ModelChoice};
use hangar_domain::outcome::{Cause, DispatchPhase, SessionPhase};
use hangar_domain::reason::Reason;
use hangar_domain::text::{optional, truncate};
use hangar_store::operator::{DispatchRow, NewDispatch, NewJob};
use jiff::Timestamp;
use kube::ResourceExt;

use super::conditions::{COMPLETE, Conditions, READY, find, time};
use super::{Plan, RESYNC, job, repository, row_lost};

/// The reply is truncated in the status, because statuses are stored in etcd. The database has the whole reply.
const MAX_REPLY_BYTES: usize = 16 * 1024;

pub struct Observed<'a> {
    pub dispatch: &'a Dispatch,
    pub row: Option<&'a DispatchRow>,
    pub session: Option<&'a Session>,
    /// The Repository of a job. `None` for a turn.
    pub repository: Option<&'a Repository>,
    /// The status of a job's sandbox, from the session planner. `None` for a turn.
    pub sandbox: Option<&'a SessionStatus>,
    /// The unfinished Dispatches that name the same Session.
    pub siblings: &'a [Arc<Dispatch>],
    /// Why the database refused to register the Dispatch earlier in this reconcile.
    pub refusal: Option<&'a Cause>,
    /// True if the database refused, earlier in this reconcile, to link the Dispatch to the row in `spec.request`.
    pub adoption_refused: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Register(NewDispatch),
    RegisterJob(NewJob),
    /// Links a Dispatch that mirrors a web request to that request's existing row.
    Adopt(DispatchId),
    Cancel(DispatchId),
}

type DispatchPlan = Plan<Step, DispatchStatus>;

pub fn is_finished(dispatch: &Dispatch) -> bool {
    dispatch.status.as_ref().is_some_and(|status| status.phase.is_final())
}

fn is_registered(dispatch: &Dispatch) -> bool {
    dispatch.status.as_ref().is_some_and(|status| status.id.is_some())
}

/// Plans for an unfinished Dispatch. A finished Dispatch is never planned again.
pub fn plan(observed: &Observed<'_>) -> DispatchPlan {
    let dispatch = observed.dispatch;
    match observed.row {
        Some(row) if dispatch.spec.cancel && !row.cancel_requested && !row.phase.is_final() => {
            Plan::Do(Step::Cancel(row.id))
        }
        Some(row) => {
            report(observed, row.phase, &row.cause.clone().unwrap_or_else(|| progress(observed, row)))
        }
        None if is_registered(dispatch) => report(observed, DispatchPhase::Failed, &row_lost()),
        None if let Some(request) = &dispatch.spec.request => match request.parse() {
            Ok(id) if !observed.adoption_refused => Plan::Do(Step::Adopt(DispatchId(id))),
            _ => report(observed, DispatchPhase::Failed, &row_lost()),
        },
        None if dispatch.spec.cancel => report(
            observed,
            DispatchPhase::Cancelled,
            &Cause::new(Reason::Cancelled, "cancelled before it started"),
        ),
        None => {
            unregistered(observed).unwrap_or_else(|cause| report(observed, DispatchPhase::Refused, &cause))
        }
    }
}

/// Plans for a new Dispatch that has no database row. `Err` says why it is refused.
fn unregistered(observed: &Observed<'_>) -> Result<DispatchPlan, Cause> {
    let spec = &observed.dispatch.spec;
    let person = optional(&spec.person, Reason::InvalidPerson)?;
    let brief = Brief::compose(person.as_ref(), spec.prompt.as_deref().unwrap_or_default())?;
    let choice = ModelChoice::parse(spec.model.as_deref(), spec.effort.as_deref())?
        .with_agent(spec.agent.as_deref())?;
    let options = DispatchOptions {
        interactive: spec.interactive.unwrap_or_default(),
        plan: spec.plan,
        ..DispatchOptions::for_request(&brief.request, choice)
    };
    if let Some(refusal) = observed.refusal {
        return Err(refusal.clone());
    }
    let wait = |cause| Ok(report(observed, DispatchPhase::Queued, &cause));
    let Some(name) = &spec.session else {
        let job = job::request(spec, person, brief, options)?;
        return match repository::usable(&job.repository, observed.repository) {
            Ok(_) => Ok(Plan::Do(Step::RegisterJob(job))),
            Err(cause) => wait(cause),
        };
    };
    let Some(session) = observed.session else {
        return wait(Cause::new(
            Reason::SessionNotFound,
            format!("there is no Session named {name}; waiting for it to be created"),
        ));
    };
    let status = session.status.clone().unwrap_or_default();
    if status.phase == SessionPhase::Refused {
        return Err(Cause::new(
            Reason::SessionRefused,
            format!("the Session {name} was refused: {}", session_ready_message(session)),
        ));
    }
    let is_ahead = |other: &Arc<Dispatch>| {
        !is_registered(other) && creation_order(other) < creation_order(observed.dispatch)
    };
    match status.id.and_then(|id| id.parse().ok()) {
        Some(id) if !observed.siblings.iter().any(is_ahead) => {
            Ok(Plan::Do(Step::Register(NewDispatch { session: SessionId(id), person, brief, options })))
        }
        _ => wait(waiting(observed.session)),
    }
}

/// Returns a sort key that orders Dispatches by creation. Creation times have only whole seconds, so the resource
/// version at creation breaks ties. Writing a status changes the resource version, so the original is saved in
/// `status.order`.
fn creation_order(dispatch: &Dispatch) -> (Option<Timestamp>, Option<i64>) {
    let kept = dispatch.status.as_ref().and_then(|status| status.order);
    (
        dispatch.creation_timestamp().map(|time| time.0),
        kept.or_else(|| dispatch.resource_version()?.parse().ok()),
    )
}

fn session_ready_message(session: &Session) -> &str {
    let ready = session.status.as_ref().and_then(|status| find(&status.conditions, READY));
    ready.map_or("it is new", |ready| &ready.message)
}

/// Explains what a queued turn is waiting for.
fn waiting(session: Option<&Session>) -> Cause {
    let is_ready = |session: &Session| {
        matches!(
            session.status.as_ref().map(|status| status.phase),
            Some(SessionPhase::Ready | SessionPhase::Working)
        )
    };
    match session.filter(|session| !is_ready(session)) {
        Some(session) => Cause::new(
            Reason::SessionNotReady,
            format!("waiting for its Session: {}", session_ready_message(session)),
        ),
        None => Cause::new(Reason::Queued, "waiting for its turn"),
    }
}

fn progress(observed: &Observed<'_>, row: &DispatchRow) -> Cause {
    match row.phase {
        DispatchPhase::Queued => observed.sandbox.map_or_else(|| waiting(observed.session), job::waiting),
        _ if row.cancel_requested => Cause::new(Reason::Cancelling, "stopping the agent and saving its work"),
        _ if row.has_question => {
            Cause::new(Reason::WaitingForAnswer, "the agent has asked a question in its room")
        }
        _ => Cause::new(Reason::Running, "the agent is working on it"),
    }
}

fn report(observed: &Observed<'_>, phase: DispatchPhase, cause: &Cause) -> DispatchPlan {
    let (dispatch, row) = (observed.dispatch, observed.row);
    let previous = dispatch.status.clone().unwrap_or_default();
    let conditions = Conditions {
        previous: &previous.conditions,
        generation: dispatch.metadata.generation,
        now: observed.now,
    };
    // A finished mirror's message is redacted, because it can quote the agent and a room's content must stay out of
    // etcd.
    let is_mirror = dispatch.spec.request.is_some();
    let redacted = cause.with_message("asked on the web, where the details are");
    let cause = if is_mirror && row.is_some() && phase.is_final() { &redacted } else { cause };
    let status = DispatchStatus {
        phase,
        id: row.map(|row| row.id.to_string()).or(previous.id.clone()),
        order: creation_order(dispatch).1.filter(|_| row.is_none() && !phase.is_final()),
        reply: row
            .and_then(|row| row.reply.as_deref().filter(|_| !is_mirror))
            .map(|reply| truncate(reply, MAX_REPLY_BYTES)),
        branch: row.map(|row| row.branch.clone()),
        commit: row.and_then(|row| row.commit.clone()),
        mode: row.filter(|row| row.direct).map(|_| "Direct".into()),
        pull_request: row.and_then(|row| row.pull_request.clone()),
        outside_change: row.and_then(|row| row.outside_change.clone()),
        usage: row.and_then(|row| row.usage.as_ref()).map(Into::into),
        started_at: row.and_then(|row| row.started_at).map(time),
        finished_at: row
            .and_then(|row| row.finished_at)
            .or(phase.is_final().then_some(observed.now))
            .map(time),
        conditions: vec![conditions.make(COMPLETE, Some(phase.is_final()), cause)],
    };
    Plan::Report(status, RESYNC)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::plan::fixtures::{merged, now, repository, session};

    fn dispatch(changes: Value) -> Dispatch {
        let base = json!({
            "metadata": {"name": "turn", "resourceVersion": "20", "creationTimestamp": "2030-01-01T00:00:00Z"},
            "spec": {"session": "fix", "prompt": "Fix it."},
        });
        from_value(merged(base, changes)).unwrap()
    }

    fn outcome(changes: Value, phase: Option<&str>, siblings: &[Value], row: Option<Value>) -> String {
        let status = |phase| {
            from_value(json!({"phase": phase, "id": (phase != "Pending").then(SessionId::random)})).unwrap()
        };
        let session = phase.map(|phase| Session { status: status(phase), ..session(json!({})) });
        let siblings: Vec<_> = siblings.iter().map(|changes| Arc::new(dispatch(changes.clone()))).collect();
        let base = json!({"id": DispatchId::random(), "cancel_requested": false, "branch": "topic"});
        let row: Option<DispatchRow> = row.map(|row| from_value(merged(base, row)).unwrap());
        let (dispatch, session, row) = (&dispatch(changes), session.as_ref(), row.as_ref());
        match plan(&Observed {
            dispatch,
            row,
            session,
            repository: Some(&repository(json!({}))).filter(|_| phase.is_some()),
            sandbox: None,
            siblings: &siblings,
            refusal: None,
            adoption_refused: false,
            now: now(),
        }) {
            Plan::Do(Step::Register(_)) => "register".into(),
            Plan::Do(Step::RegisterJob(_)) => "register a job".into(),
            Plan::Do(Step::Adopt(_)) => "adopt".into(),
            Plan::Do(Step::Cancel(_)) => "cancel".into(),
            Plan::Report(status, _) => format!("{:?}: {}", status.phase, status.conditions[0].reason),
        }
    }

    #[test]
    fn a_turn_waits_for_its_session_and_is_refused_with_it() {
        let with = |phase| outcome(json!({}), phase, &[], None);
        assert_eq!(with(None), "Queued: SessionNotFound");
        assert_eq!(with(Some("Pending")), "Queued: SessionNotReady");
        assert_eq!(with(Some("Refused")), "Refused: SessionRefused");
        assert_eq!(with(Some("Starting")), "register");
    }

    #[test]
    fn a_dispatch_that_can_never_run_ends_without_waiting() {
        let of = |changes| outcome(changes, None, &[], None);
        assert_eq!(of(json!({"spec": {"prompt": "\u{200b}"}})), "Refused: InvalidPrompt");
        assert_eq!(
            of(json!({"spec": {"session": null, "repository": "app", "branch": "a..b"}})),
            "Refused: InvalidBranch"
        );
        assert_eq!(of(json!({"spec": {"cancel": true}})), "Cancelled: Cancelled");
        assert_eq!(of(json!({"status": {"id": "known"}})), "Failed: RecordLost");
    }

    #[test]
    fn a_job_waits_for_its_repository() {
        let with = |phase| outcome(json!({"spec": {"session": null, "repository": "app"}}), phase, &[], None);
        assert_eq!([with(None), with(Some("Ready"))], ["Queued: RepositoryNotFound", "register a job"]);
    }

    #[test]
    fn earlier_siblings_register_first() {
        let behind = |sibling| outcome(json!({}), Some("Ready"), &[sibling], None);
        assert_eq!(behind(json!({"metadata": {"resourceVersion": "9"}})), "Queued: Queued");
        assert_eq!(
            behind(json!({"metadata": {"resourceVersion": "30"}, "status": {"order": 9}})),
            "Queued: Queued"
        );
        assert_eq!(
            behind(json!({"metadata": {"resourceVersion": "9"}, "status": {"id": "known"}})),
            "register"
        );
        assert_eq!(behind(json!({"metadata": {"resourceVersion": "100"}})), "register");
    }

    #[test]
    fn a_cancel_is_passed_on_once() {
        let with = |row| outcome(json!({"spec": {"cancel": true}}), Some("Working"), &[], Some(row));
        assert_eq!(with(json!({"phase": "Running"})), "cancel");
        assert_eq!(with(json!({"phase": "Running", "cancel_requested": true})), "Running: Cancelling");
        assert_eq!(
            with(json!({"phase": "Succeeded", "cause": Cause::new(Reason::Succeeded, "")})),
            "Succeeded: Succeeded"
        );
    }
}
