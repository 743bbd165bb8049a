//! Turns a sandbox pod's status into a readable reason for why it ended or cannot start.

use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::text::tail;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod, PodCondition, PodSpec};

use super::services;

/// The kubelet can look for a new pod's Secret just before it is created, and then tries again within seconds.
const SECRET_WAIT_SECONDS: u64 = 60;

/// Keeps only what the planner reads of a pod, since the operator caches one for each sandbox.
pub fn drop_unread_fields(pod: &mut Pod) {
    let init_containers = pod.spec.take().and_then(|spec| spec.init_containers).unwrap_or_default();
    let with_secrets =
        Vec::from_iter(init_containers.iter().filter(|found| services::has_secret_variable(found)).cloned());
    pod.spec = Some(PodSpec { init_containers: Some(with_secrets), ..PodSpec::default() });
    (pod.metadata.labels, pod.metadata.annotations) = (None, None);
    let Some(status) = &mut pod.status else { return };
    let is_read = |condition: &PodCondition| {
        matches!(
            (&*condition.type_, &*condition.status),
            ("DisruptionTarget", "True") | ("PodScheduled", "False")
        )
    };
    status.conditions =
        Some(status.conditions.iter().flatten().filter(|found| is_read(found)).cloned().collect());
    for containers in
        [&mut status.container_statuses, &mut status.init_container_statuses].into_iter().flatten()
    {
        let states = |ContainerStatus { name, state, last_state, .. }| ContainerStatus {
            name,
            state,
            last_state,
            ..ContainerStatus::default()
        };
        *containers = std::mem::take(containers).into_iter().map(states).collect();
        containers.shrink_to_fit();
    }
}

/// Returns the state of the first init container that has not succeeded, or else that of the sandbox container. A
/// service counts only while it waits for its first start.
fn container_state(pod: &Pod) -> Option<&ContainerState> {
    let status = pod.status.as_ref()?;
    let succeeded =
        |state: &&ContainerState| state.terminated.as_ref().is_some_and(|exit| exit.exit_code == 0);
    let holds_up_start = |found: &&ContainerStatus| {
        let has_run = found.last_state.as_ref().is_some_and(|last| last.terminated.is_some());
        services::name_of(found).is_none()
            || (!has_run && found.state.as_ref().is_some_and(|state| state.waiting.is_some()))
    };
    let mut init_states = status
        .init_container_statuses
        .iter()
        .flatten()
        .filter(holds_up_start)
        .filter_map(|found| found.state.as_ref());
    init_states
        .find(|state| !succeeded(state))
        .or_else(|| status.container_statuses.as_ref()?.first()?.state.as_ref())
}

/// Returns why the sandbox's pod has ended, or `None` if it has not.
pub fn termination_cause(pod: Option<&Pod>, now: Timestamp) -> Option<Cause> {
    let deleted = || Cause::new(Reason::PodDeleted, "the sandbox's pod was deleted");
    let Some(pod) = pod else { return Some(deleted()) };
    let status = pod.status.clone().unwrap_or_default();
    let exit = container_state(pod).and_then(|state| state.terminated.as_ref());
    let evicted =
        |why: &str| Cause::new(Reason::Evicted, format!("the sandbox's pod was evicted: {}", why.trim()));
    if let Some(grace_end) = &pod.metadata.deletion_timestamp {
        let disruption =
            status.conditions.iter().flatten().find(|c| c.type_ == "DisruptionTarget" && c.status == "True");
        // A terminating pod has not ended until its container exits or its grace period is over, because the
        // companion still needs its token to save the turn's work.
        return (exit.is_some() || grace_end.0 <= now)
            .then(|| disruption.and_then(|found| found.message.as_deref()).map_or_else(deleted, evicted));
    }
    // Waits for a final phase, because the kubelet reports an eviction only together with that phase.
    status.phase.filter(|phase| phase == "Failed" || phase == "Succeeded")?;
    if let Some(reason) = status.reason {
        return Some(evicted(&status.message.unwrap_or(reason)));
    }
    let exit = exit.cloned().unwrap_or_default();
    // Some runtimes report an out-of-memory kill only as exit code 137 (SIGKILL).
    Some(if exit.reason.as_deref() == Some("OOMKilled") || exit.exit_code == 137 {
        Cause::new(
            Reason::OutOfMemory,
            "the sandbox was killed, most likely for lack of memory; raise its SandboxClass's limit",
        )
    } else {
        let log = tail(exit.message.as_deref().unwrap_or_default().trim(), 2048);
        Cause::new(
            Reason::CompanionExited,
            format!("the sandbox's companion exited with code {}: {log}", exit.exit_code),
        )
    })
}

/// Returns why a pod that has not ended will never be ready, if that is known.
pub fn start_failure(pod: &Pod, age_seconds: u64) -> Option<Cause> {
    services::failure(pod).or_else(|| lost_token(pod, age_seconds))
}

/// Returns a cause if the pod waits in vain for the Secret with its token. Only the operator's memory held the token,
/// so the pod must be replaced. The reason is one that queued turns survive.
fn lost_token(pod: &Pod, age_seconds: u64) -> Option<Cause> {
    let why = container_state(pod)?.waiting.as_ref()?.message.as_ref()?;
    let is_missing = why.contains(&format!("secret \"{}\" not found", pod.metadata.name.as_ref()?));
    (is_missing && age_seconds >= SECRET_WAIT_SECONDS).then(|| {
        Cause::new(
            Reason::PodDeleted,
            "the sandbox's pod was deleted, since the Secret with its token is missing",
        )
    })
}

/// Explains why a sandbox did not start within `limit`, with the reason from Kubernetes if there is one.
pub fn start_timeout_cause(pod: Option<&Pod>, limit: SignedDuration) -> Cause {
    let late = || Cause::new(Reason::StartTimeout, format!("the sandbox was not ready within {limit:#}"));
    pod.and_then(start_blocker).unwrap_or_else(late)
}

/// Returns what prevents the pod from starting, if its status gives a reason.
pub fn start_blocker(pod: &Pod) -> Option<Cause> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        let why = unscheduled.message.as_deref().unwrap_or_default();
        return Some(Cause::new(Reason::Unschedulable, format!("no node can take the sandbox's pod: {why}")));
    }
    let waiting = container_state(pod)?.waiting.as_ref()?;
    let why = waiting.message.as_deref().unwrap_or_default();
    match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => None,
        reason if reason.contains("Image") => {
            Some(Cause::new(Reason::ImageUnavailable, format!("the sandbox's image cannot be pulled: {why}")))
        }
        reason => Some(Cause::new(
            Reason::ContainerNotStarted,
            format!("the sandbox cannot start ({reason}): {why}"),
        )),
    }
}
