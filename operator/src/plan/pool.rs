//! Plans the next step for one SandboxClass and its pool of warm sandboxes.

use std::time::Duration;

use hangar_crds::{ConfigurationStatus, SandboxClass};
use hangar_domain::ids::SandboxId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_store::operator::{Pool, SandboxRow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use super::class::{self, ResolvedClass};
use super::conditions::{Conditions, configuration_status};
use super::{LONG_RECHECK, Plan, SHORT_RECHECK, pod, pod_health};
use crate::config::Install;

/// How long a pool waits before it replaces a failed sandbox, so that a broken class does not create pods in a tight
/// loop.
const PAUSE_AFTER_FAILURE_SECONDS: u64 = 60;

pub struct Observed<'a> {
    pub class: &'a SandboxClass,
    pub pool: &'a Pool,
    /// All pods that the class owns. If a waiting sandbox's pod is not here, the API server has confirmed that it is
    /// gone.
    pub pods: &'a [Pod],
    /// Why a pod for this class could not be created earlier in this reconcile.
    pub pod_refusal: Option<&'a Cause>,
    pub install: &'a Install,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Start(Box<ResolvedClass>),
    End(SandboxId, Cause),
    DeletePod(String),
}

pub fn plan(observed: &Observed<'_>) -> Plan<Step, ConfigurationStatus> {
    let Observed { class, pool, install, .. } = observed;
    let is_live = |name: &String| {
        pool.given.contains(name)
            || pool.waiting.iter().any(|sandbox| sandbox.pod_name.as_ref() == Some(name))
    };
    if let Some(stray) = pod::stray(observed.pods, is_live) {
        return Plan::Do(Step::DeletePod(stray));
    }
    let resolved = class::resolve(&class.spec, install).ok();
    let asked = resolved.as_ref().and(class.spec.warm).map_or(0, usize::from);
    let wanted = asked.min((install.capacity.per_install as usize).saturating_sub(pool.others));
    for (index, sandbox) in pool.waiting.iter().enumerate() {
        if index >= wanted || sandbox.recipe.as_ref() != resolved.as_ref().map(|resolved| &resolved.recipe) {
            return Plan::Do(Step::End(sandbox.id, retired()));
        } else if let Some(cause) = failure(observed, sandbox) {
            return Plan::Do(Step::End(sandbox.id, cause));
        }
    }
    let Some(resolved) = resolved.filter(|_| asked > 0) else {
        return Plan::Report(status(observed, None), LONG_RECHECK);
    };
    let recent = pool.failure.as_ref().filter(|failure| {
        failure.recipe == resolved.recipe && failure.age_seconds < PAUSE_AFTER_FAILURE_SECONDS
    });
    let blocker = observed.pod_refusal.or(recent.map(|failure| &failure.cause));
    // A sandbox that a session has just taken is not replaced at once, because a new pod on the same node would slow
    // down that session's start.
    if pool.waiting.len() + pool.just_given < wanted && blocker.is_none() {
        return Plan::Do(Step::Start(resolved.into()));
    }
    let checked = pool.waiting.iter().filter(|sandbox| sandbox.isolation.is_some()).count();
    let count = format!("{checked} of {asked} warm sandboxes are waiting");
    if checked == asked {
        return Plan::Report(status(observed, Some((true, Cause::new(Reason::Filled, count)))), LONG_RECHECK);
    }
    let cause = match blocker.cloned().or_else(|| observed.pods.iter().find_map(pod_health::start_blocker)) {
        Some(cause) => cause.with_message(format!("{count}; {cause}")),
        None if checked == wanted => {
            Cause::new(Reason::AtCapacity, format!("{count}; the install has no room for more"))
        }
        None => Cause::new(Reason::Filling, count),
    };
    Plan::Report(
        status(observed, Some((false, cause))),
        if pool.just_given > 0 { Duration::from_secs(1) } else { SHORT_RECHECK },
    )
}

pub fn retired() -> Cause {
    Cause::new(Reason::Retired, "its pool no longer needs it")
}

/// Returns why a waiting sandbox has failed, if it has.
fn failure(observed: &Observed<'_>, sandbox: &SandboxRow) -> Option<Cause> {
    // A terminating pod counts as gone. A warm sandbox has no work to save, and must not be given to a session while
    // it terminates.
    let pod = pod::named(observed.pods, sandbox.pod_name.as_ref())
        .filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let limit = observed.install.start_timeout;
    let is_late = sandbox.isolation.is_none() && sandbox.age_seconds >= limit.unsigned_abs().as_secs();
    pod_health::termination_cause(pod, observed.now)
        .or_else(|| pod_health::start_failure(pod?, sandbox.age_seconds))
        .or_else(|| is_late.then(|| pod_health::start_timeout_cause(pod, limit)))
}

fn status(observed: &Observed<'_>, warm: Option<(bool, Cause)>) -> ConfigurationStatus {
    let Observed { class, now, .. } = *observed;
    let (previous, generation) = (class.status.clone().unwrap_or_default(), class.metadata.generation);
    let mut status = configuration_status(
        Some(&previous),
        generation,
        class::readiness(&class.spec, observed.install),
        now,
    );
    let conditions = Conditions { previous: &previous.conditions, generation, now };
    status.conditions.extend(warm.map(|(value, cause)| conditions.make("Warm", Some(value), &cause)));
    status
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::plan::fixtures::{install, merged, now};

    fn recipe() -> String {
        class::resolve(&Default::default(), &install()).unwrap().recipe
    }

    fn waiting(changes: Value) -> Value {
        let sandbox = json!({"id": SandboxId::random(), "pod_name": "pod", "ready": false, "age_seconds": 1,
            "settings": {}, "recipe": recipe(), "isolation": "enforced"});
        json!({"waiting": [merged(sandbox, changes)]})
    }

    fn outcome(spec: Value, pool: Value, pods: &[&str]) -> String {
        outcome_with(spec, pool, pods.iter().map(|name| json!({"metadata": {"name": name}})).collect())
    }

    fn outcome_with(spec: Value, pool: Value, pods: Value) -> String {
        let class = from_value(json!({"metadata": {"name": "small"}, "spec": spec})).unwrap();
        let pods: Vec<Pod> = from_value(pods).unwrap();
        let (pool, install) = (&from_value(pool).unwrap(), &install());
        match plan(&Observed { class: &class, pool, pods: &pods, pod_refusal: None, install, now: now() }) {
            Plan::Do(Step::Start(_)) => "start".into(),
            Plan::Do(Step::End(_, cause)) => format!("end: {}", cause.reason),
            Plan::Do(Step::DeletePod(name)) => format!("delete {name}"),
            Plan::Report(status, _) => status.conditions.last().unwrap().reason.clone(),
        }
    }

    #[test]
    fn the_pool_fills_up_to_the_free_capacity() {
        let one = || json!({"warm": 1});
        assert_eq!(outcome(json!({}), json!({}), &[]), "Valid");
        assert_eq!(outcome(one(), json!({"others": 4}), &[]), "start");
        assert_eq!(outcome(one(), json!({"others": 5}), &[]), "AtCapacity");
        assert_eq!(outcome(one(), json!({"just_given": 1}), &[]), "Filling");
        assert_eq!(outcome(json!({"warm": 2}), json!({"just_given": 1}), &[]), "start");
        assert_eq!(outcome(one(), waiting(json!({"isolation": null})), &["pod"]), "Filling");
        assert_eq!(outcome(one(), waiting(json!({})), &["pod"]), "Filled");
        assert_eq!(
            outcome(one(), merged(waiting(json!({})), json!({"others": 5})), &["pod"]),
            "end: Retired"
        );
    }

    #[test]
    fn any_change_but_the_pool_size_replaces_warm_sandboxes() {
        let after = |spec| outcome(spec, waiting(json!({})), &["pod"]);
        assert_eq!(after(json!({"warm": 2})), "start");
        assert_eq!(after(json!({"warm": 1, "model": "other"})), "end: Retired");
        assert_eq!(after(json!({"warm": 1, "dispatchTimeout": "0s"})), "end: Retired");
    }

    #[test]
    fn a_pod_that_a_session_took_is_kept_and_a_stray_pod_is_deleted() {
        assert_eq!(outcome(json!({}), json!({"given": ["taken"]}), &["taken", "stray"]), "delete stray");
    }

    #[test]
    fn a_sandbox_whose_token_was_lost_is_replaced_after_a_minute() {
        let state = json!({"waiting": {"reason": "CreateContainerConfigError", "message": "secret \"pod\" not found"}});
        let pod = json!({"metadata": {"name": "pod"}, "status": {"containerStatuses": [{"name": "sandbox", "state": state}]}});
        let at = |age| {
            outcome_with(
                json!({"warm": 1}),
                waiting(json!({"isolation": null, "age_seconds": age})),
                json!([pod]),
            )
        };
        assert_eq!([at(59), at(60)], ["ContainerNotStarted", "end: PodDeleted"]);
    }

    #[test]
    fn a_dead_sandbox_is_replaced_after_a_pause() {
        let one = || json!({"warm": 1});
        assert_eq!(outcome(one(), waiting(json!({})), &[]), "end: PodDeleted");
        assert_eq!(
            outcome(one(), waiting(json!({"isolation": null, "age_seconds": 900})), &["pod"]),
            "end: StartTimeout"
        );
        let failed = |age| json!({"failure": {"cause": Cause::new(Reason::ImageUnfit, ""), "recipe": recipe(), "age_seconds": age}});
        assert_eq!(
            [outcome(one(), failed(59), &[]), outcome(one(), failed(60), &[])],
            ["ImageUnfit", "start"]
        );
    }
}
