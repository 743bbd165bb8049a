//! A pod's trouble, in plain words.

use hangar_domain::outcome::Cause;
use hangar_domain::text::tail;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerState, Pod};

fn container(pod: &Pod) -> Option<&ContainerState> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()?.state.as_ref()
}

/// Why the sandbox is over, if it is.
pub fn death(pod: Option<&Pod>, now: Timestamp) -> Option<Cause> {
    let deleted = || Cause::new("PodDeleted", "the sandbox's pod was deleted");
    let Some(pod) = pod else { return Some(deleted()) };
    let status = pod.status.clone().unwrap_or_default();
    let exit = container(pod).and_then(|state| state.terminated.as_ref());
    if let Some(grace_end) = &pod.metadata.deletion_timestamp {
        // Until then its companion needs its token, to save the turn's work.
        return (exit.is_some() || grace_end.0 <= now).then(deleted);
    }
    if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
        let why = status.message.or(status.reason).unwrap_or_default();
        return Some(Cause::new("Evicted", format!("the node ended the sandbox's pod: {why}")));
    }
    let exit = exit?;
    // Some runtimes show a memory kill only as SIGKILL's exit code.
    Some(if exit.reason.as_deref() == Some("OOMKilled") || exit.exit_code == 137 {
        Cause::new(
            "OutOfMemory",
            "the sandbox was killed, most likely for lack of memory; raise its SandboxClass's limit",
        )
    } else {
        let log = tail(exit.message.as_deref().unwrap_or_default().trim(), 2048);
        Cause::new(
            "CompanionExited",
            format!("the sandbox's companion exited with code {}: {log}", exit.exit_code),
        )
    })
}

/// What keeps the pod from starting, if Kubernetes says.
pub fn obstacle(pod: &Pod) -> Option<Cause> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        let why = unscheduled.message.as_deref().unwrap_or_default();
        return Some(Cause::new("Unschedulable", format!("no node can take the sandbox's pod: {why}")));
    }
    let waiting = container(pod)?.waiting.as_ref()?;
    let why = waiting.message.as_deref().unwrap_or_default();
    match waiting.reason.as_deref()? {
        "ContainerCreating" => None,
        reason if reason.contains("Image") => {
            Some(Cause::new("ImageUnavailable", format!("the sandbox's image cannot be pulled: {why}")))
        }
        reason => {
            Some(Cause::new("ContainerNotStarted", format!("the sandbox cannot start ({reason}): {why}")))
        }
    }
}
