use hangar_domain::reason::Reason;
use serde_json::{Value, from_value, json};

use super::*;
use crate::plan::fixtures::{install, merged, now, repository, session};

struct World {
    session: Session,
    row: Option<SessionRow>,
    repository: Option<Repository>,
    pods: Vec<Pod>,
    pod_refusal: Option<Cause>,
    is_after_outage: bool,
}

impl World {
    fn new(spec: Value) -> Self {
        Self {
            session: session(spec),
            row: None,
            repository: Some(repository(json!({}))),
            pods: vec![],
            pod_refusal: None,
            is_after_outage: false,
        }
    }

    fn with_row(changes: Value) -> Self {
        let row = json!({"id": SessionId::random(), "state": "open", "branch": "topic", "awaits_push": false,
            "repository_identity": "git.example.com/acme/app"});
        Self { row: Some(from_value(merged(row, changes)).unwrap()), ..Self::new(json!({})) }
    }

    fn with_sandbox(changes: Value, pod: Value) -> Self {
        let sandbox = json!({"sandbox": {"id": SandboxId::random(), "pod_name": "pod", "ready": false,
            "age_seconds": 1, "settings": {"dispatch_timeout_seconds": 60, "setup_timeout_seconds": 100, "idle_timeout_seconds": 30}}});
        let owned = json!({"metadata": {"name": "pod", "ownerReferences": [{"uid": "session-uid"}]}});
        let mut pods = vec![from_value(merged(owned, pod)).unwrap()];
        pods.iter_mut().for_each(crate::plan::pod_health::drop_unread_fields);
        Self { pods, ..Self::with_row(merged(sandbox, changes)) }
    }

    fn plan_at(&self, now: Timestamp) -> SessionPlan {
        plan(&Observed {
            session: &self.session,
            row: self.row.as_ref(),
            repository: self.repository.as_ref(),
            class: None,
            pods: &self.pods,
            pod_refusal: self.pod_refusal.as_ref(),
            adoption_refused: false,
            is_after_outage: self.is_after_outage,
            install: &install(),
            now,
        })
    }

    /// Summarizes the plan as a string. If the plan is a status, also checks that planning again later gives the same
    /// status.
    fn outcome(mut self) -> String {
        match self.plan_at(now()) {
            Plan::Do(Step::Register(_)) => "register".into(),
            Plan::Do(Step::Adopt(_)) => "adopt".into(),
            Plan::Do(Step::DeleteSession) => "delete the Session".into(),
            Plan::Do(Step::Launch { .. }) => "launch".into(),
            Plan::Do(Step::EndSandbox(_, cause)) => format!("end: {}", cause.reason),
            Plan::Do(Step::TakeOverPod { .. }) => "take over".into(),
            Plan::Do(Step::Suspend(_, cause)) => format!("suspend: {}", cause.reason),
            Plan::Do(Step::NoteTrouble(_, trouble)) => {
                self.row.as_mut().unwrap().trouble = trouble;
                self.outcome()
            }
            Plan::Do(Step::DeletePod(name)) => format!("delete {name}"),
            Plan::Report(status, _) => {
                self.session.status = from_value(json!(status)).unwrap();
                let again = self.plan_at(now() + jiff::SignedDuration::from_secs(5));
                assert!(
                    matches!(&again, Plan::Report(same, _) if Some(same) == self.session.status.as_ref()),
                    "{again:?}"
                );
                format!("{:?}: {}", status.phase, status.conditions[0].reason)
            }
        }
    }
}

fn container(state: Value) -> Value {
    let phase = if state["terminated"].is_null() { "Pending" } else { "Failed" };
    json!({"status": {"phase": phase, "containerStatuses": [{"name": "sandbox", "state": state}]}})
}

#[test]
fn a_new_session_is_registered_refused_or_left_waiting() {
    assert_eq!(World::new(json!({"person": " A@Example.com", "branch": ""})).outcome(), "register");
    assert_eq!(World::new(json!({"person": "nobody"})).outcome(), "Refused: InvalidPerson");
    assert_eq!(World::new(json!({"baseBranch": "a..b"})).outcome(), "Refused: InvalidBranch");
    assert_eq!(World::new(json!({"companion": "laptop"})).outcome(), "register");
    assert_eq!(World { repository: None, ..World::new(json!({})) }.outcome(), "Pending: RepositoryNotFound");
}

#[test]
fn a_changed_repository_is_not_used_before_the_database_has_it() {
    let mut world = World::new(json!({}));
    world.repository.as_mut().unwrap().metadata.generation = Some(2);
    assert_eq!(world.outcome(), "Pending: RepositoryNotReady");
}

#[test]
fn a_session_that_lost_its_row_never_runs_again() {
    let mut world = World::new(json!({}));
    world.session.status = from_value(json!({"phase": "Ready", "id": "known"})).unwrap();
    assert_eq!(world.outcome(), "Failed: RecordLost");
}

#[test]
fn an_open_session_gets_a_sandbox_unless_something_is_in_the_way() {
    assert_eq!(World::with_row(json!({})).outcome(), "launch");
    assert_eq!(World::with_row(json!({"awaits_push": true})).outcome(), "Pending: PushInFlight");
    assert_eq!(
        World::with_row(json!({"repository_identity": "other"})).outcome(),
        "Pending: RepositoryChanged"
    );
    let pod_refusal = Some(Cause::new(Reason::PodRefused, "exceeded quota"));
    assert_eq!(World { pod_refusal, ..World::with_row(json!({})) }.outcome(), "Pending: PodRefused");
    let cause = Cause::new(Reason::BranchHeld, "held");
    assert_eq!(World::with_row(json!({"state": "refused", "cause": cause})).outcome(), "Refused: BranchHeld");
}

#[test]
fn the_phase_follows_the_sandbox() {
    let outcome = |row| World::with_sandbox(row, json!({})).outcome();
    assert_eq!(outcome(json!({})), "Starting: Starting");
    assert_eq!(outcome(json!({"sandbox": {"age_seconds": 900}})), "end: StartTimeout");
    assert_eq!(outcome(json!({"sandbox": {"age_seconds": 999, "in_setup": true}})), "Starting: Starting");
    assert_eq!(outcome(json!({"sandbox": {"ready": true, "age_seconds": 900}})), "Ready: Idle");
    assert_eq!(outcome(json!({"sandbox": {"ready": true}, "turn_seconds": 61})), "Working: Working");
    assert_eq!(outcome(json!({"sandbox": {"ready": true}, "turn_seconds": 661})), "end: CompanionSilent");
    assert_eq!(outcome(json!({"sandbox": {"ready": true}, "queued_seconds": 600})), "Ready: Idle");
    assert_eq!(outcome(json!({"sandbox": {"ready": true}, "queued_seconds": 601})), "end: CompanionSilent");
}

#[test]
fn a_pod_that_lacks_its_own_secret_for_a_minute_is_replaced_and_one_that_lacks_another_waits() {
    let outcome = |secret: &str, age: u64| {
        let message = format!("secret {secret:?} not found");
        let pod = container(json!({"waiting": {"reason": "CreateContainerConfigError", "message": message}}));
        World::with_sandbox(json!({"sandbox": {"age_seconds": age}}), pod).outcome()
    };
    assert_eq!(outcome("pod", 59), "Starting: ContainerNotStarted");
    assert_eq!(outcome("pod", 60), "end: PodDeleted");
    assert_eq!(outcome("pod-database", 60), "Starting: ContainerNotStarted");
}

#[test]
fn a_pods_trouble_is_shown_at_once_and_ends_the_sandbox_when_final() {
    let outcome = |pod| World::with_sandbox(json!({}), pod).outcome();
    let no_image = container(json!({"waiting": {"reason": "ImagePullBackOff"}}));
    assert_eq!(outcome(no_image.clone()), "Starting: ImageUnavailable");
    assert_eq!(
        World::with_sandbox(json!({"sandbox": {"age_seconds": 900}}), no_image).outcome(),
        "end: ImageUnavailable"
    );
    let unscheduled = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}});
    assert_eq!(outcome(unscheduled), "Starting: Unschedulable");
    assert_eq!(outcome(container(json!({"terminated": {"exitCode": 137}}))), "end: OutOfMemory");
    assert_eq!(outcome(container(json!({"terminated": {"exitCode": 1}}))), "end: CompanionExited");
    assert_eq!(outcome(json!({"status": {"phase": "Failed", "reason": "Evicted"}})), "end: Evicted");
    assert_eq!(
        World { pods: vec![], ..World::with_sandbox(json!({}), json!({})) }.outcome(),
        "end: PodDeleted"
    );
}

#[test]
fn a_terminating_pod_keeps_its_token_until_its_grace_ends() {
    let outcome =
        |end| World::with_sandbox(json!({}), json!({"metadata": {"deletionTimestamp": end}})).outcome();
    assert_eq!(outcome("2030-01-01T00:01:00Z"), "Starting: Starting");
    assert_eq!(outcome("2030-01-01T00:00:00Z"), "end: PodDeleted");
}

#[test]
fn after_a_failure_the_pod_goes_and_only_new_work_starts_another() {
    let failed = |has_queued: bool| {
        let row = json!({"queued_seconds": has_queued.then_some(0), "sandbox": {"ended": Cause::new(Reason::SetupFailed, "exit 1")}});
        World::with_sandbox(row, json!({}))
    };
    assert_eq!(failed(true).outcome(), "delete pod");
    assert_eq!(World { pods: vec![], ..failed(false) }.outcome(), "Failed: SetupFailed");
    assert_eq!(World { pods: vec![], ..failed(true) }.outcome(), "launch");
}

#[test]
fn only_a_session_that_the_operator_made_is_deleted_when_it_closes() {
    let mirror = json!({"request": SessionId::random()});
    assert_eq!(World::new(mirror.clone()).outcome(), "adopt");
    let closed =
        || World::with_row(json!({"state": "closed", "cause": Cause::new(Reason::Closed, "closed")}));
    assert_eq!(World { session: session(mirror), ..closed() }.outcome(), "delete the Session");
    assert_eq!(closed().outcome(), "Failed: Closed");
}

#[test]
fn a_session_takes_ownership_of_its_warm_pod() {
    assert_eq!(
        World::with_sandbox(json!({}), json!({"metadata": {"ownerReferences": []}})).outcome(),
        "take over"
    );
}

#[test]
fn a_session_is_suspended_only_with_no_work_to_do_or_to_lose() {
    let outcome = |suspend: bool, row| {
        let world = World::with_sandbox(
            merged(json!({"sandbox": {"ready": true}, "idle_seconds": 30}), row),
            json!({}),
        );
        World { session: session(json!({"suspend": suspend})), ..world }.outcome()
    };
    assert_eq!(outcome(false, json!({})), "suspend: IdleTimeout");
    assert_eq!(outcome(false, json!({"idle_seconds": 29})), "Ready: Idle");
    assert_eq!(outcome(false, json!({"sandbox": {"settings": {"idle_timeout_seconds": 0}}})), "Ready: Idle");
    assert_eq!(outcome(true, json!({"idle_seconds": 0})), "suspend: Suspended");
    for suspend in [false, true] {
        assert_eq!(outcome(suspend, json!({"queued_seconds": 0})), "Ready: Idle");
        assert_eq!(outcome(suspend, json!({"turn_seconds": 40})), "Working: Working");
        assert_eq!(outcome(suspend, json!({"sandbox": {"holds_work": true}})), "Ready: HoldsWork");
    }
}

#[test]
fn a_closing_session_stops_its_pod_once_no_turn_runs() {
    let outcome = |turn_seconds: Option<u64>, pod| {
        let row = json!({"is_closing": true, "turn_seconds": turn_seconds, "sandbox": {"ready": true, "holds_work": true}});
        World::with_sandbox(row, pod).outcome()
    };
    let terminating = json!({"metadata": {"deletionTimestamp": now() + jiff::SignedDuration::from_secs(60)}});
    assert_eq!(outcome(Some(1), json!({})), "Working: Working");
    assert_eq!(outcome(None, json!({})), "delete pod");
    assert_eq!(outcome(None, terminating), "Ready: HoldsWork");
}

#[test]
fn a_silent_sandbox_is_not_ended_just_after_an_outage() {
    let outcome = |is_after_outage| {
        let row = json!({"queued_seconds": 700, "sandbox": {"ready": true}});
        World { is_after_outage, ..World::with_sandbox(row, json!({})) }.outcome()
    };
    assert_eq!([outcome(true), outcome(false)], ["Ready: Idle", "end: CompanionSilent"]);
}

#[test]
fn work_resumes_a_session_and_so_does_clearing_suspend() {
    let outcome = |suspend: bool, reason, queued: Option<u64>| {
        let row = json!({"queued_seconds": queued, "sandbox": {"ended": Cause::new(reason, "")}});
        World {
            session: session(json!({"suspend": suspend})),
            pods: vec![],
            ..World::with_sandbox(row, json!({}))
        }
        .outcome()
    };
    assert_eq!(outcome(true, "Suspended", None), "Suspended: Suspended");
    assert_eq!(outcome(true, "Suspended", Some(0)), "launch");
    assert_eq!(outcome(false, "Suspended", None), "launch");
    assert_eq!(outcome(false, "IdleTimeout", None), "Suspended: IdleTimeout");
    assert_eq!(outcome(false, "IdleTimeout", Some(0)), "launch");
    assert_eq!(outcome(false, "SandboxOutdated", None), "Suspended: SandboxOutdated");
    assert_eq!(outcome(false, "SandboxOutdated", Some(0)), "launch");
}

#[test]
fn a_session_on_someones_own_machine_gets_no_pod() {
    let companion = |seconds: u64| json!({"companion": {"name": "laptop", "online": seconds < 60, "silent_seconds": seconds}});
    assert_eq!(World::with_row(companion(1)).outcome(), "Ready: Idle");
    assert_eq!(World::with_row(companion(61)).outcome(), "Pending: CompanionOffline");
    let working = |seconds| {
        let row = merged(
            companion(seconds),
            json!({"turn_seconds": 1, "sandbox": {"ready": true, "pod_name": null}}),
        );
        World { pods: vec![], ..World::with_sandbox(row, json!({})) }.outcome()
    };
    assert_eq!([working(600), working(601)], ["Working: Working", "end: CompanionOffline"]);
}

#[test]
fn a_session_is_rechecked_at_its_next_deadline_and_otherwise_seldom() {
    let seconds = |row: Value, pod: Value, is_after_outage| {
        let row = merged(json!({"sandbox": {"ready": true}}), row);
        match (World { is_after_outage, ..World::with_sandbox(row, pod) }).plan_at(now()) {
            Plan::Report(_, recheck) => recheck.as_secs(),
            step => panic!("{step:?}"),
        }
    };
    assert_eq!(seconds(json!({"turn_seconds": 10}), json!({}), false), 651);
    assert_eq!(seconds(json!({"queued_seconds": 100}), json!({}), false), 501);
    assert_eq!(seconds(json!({"idle_seconds": 25}), json!({}), false), 5);
    assert_eq!(seconds(json!({"sandbox": {"holds_work": true}}), json!({}), false), 1800);
    assert_eq!(seconds(json!({"turn_seconds": 9000}), json!({}), true), 15);
    let offline = json!({"name": "laptop", "online": false, "silent_seconds": 100});
    assert_eq!(seconds(json!({"turn_seconds": 10, "companion": offline}), json!({}), false), 15);
    let terminating = json!({"metadata": {"deletionTimestamp": "2099-01-01T00:00:00Z"}});
    assert_eq!(seconds(json!({"turn_seconds": 10}), terminating, false), 15);
}
