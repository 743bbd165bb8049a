//! A SandboxClass's services: containers beside the agent, which share only the pod's network with it.

use std::collections::BTreeMap;

use hangar_crds::Service;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::scrub::scrub;
use hangar_domain::text::tail;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use serde_json::{Value, json};

use super::env;
use crate::config::Install;

const CONTAINER_PREFIX: &str = "service-";

/// A later service replaces an earlier one of the same name.
pub fn resolve(
    services: impl IntoIterator<Item = Service>,
    install: &Install,
) -> Result<Vec<Service>, Cause> {
    let by_name = BTreeMap::from_iter(services.into_iter().map(|service| (service.name.clone(), service)));
    let mut ports = BTreeMap::new();
    for Service { name, port, env, .. } in by_name.values() {
        env.iter().try_for_each(|variable| env::check_source(variable, install))?;
        if let Some(other) = ports.insert(port, name) {
            let message = format!("the services {other} and {name} both have the port {port}");
            return Err(Cause::new(Reason::InvalidService, message));
        }
    }
    Ok(by_name.into_values().collect())
}

/// Builds a sidecar: an init container that keeps running, and that Kubernetes stops once the companion has exited.
pub fn container(service: &Service, resources: Value, install: &Install) -> Value {
    let literal = |words: &[String]| Vec::from_iter(words.iter().map(|word| env::unexpanded(word)));
    json!({
        "name": format!("{CONTAINER_PREFIX}{}", service.name),
        "restartPolicy": "Always",
        "image": service.image.trim(),
        "imagePullPolicy": install.image_pull_policy,
        "command": literal(&service.command),
        "args": literal(&service.args),
        "env": Vec::from_iter(service.env.iter().map(|variable| env::in_container("", variable))),
        "resources": resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": service.run_as_user,
            "runAsGroup": service.run_as_user,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

pub fn name_of(container: &ContainerStatus) -> Option<&str> {
    container.name.strip_prefix(CONTAINER_PREFIX)
}

/// Describes the first service that has exited, with the end of its log.
pub fn failure(pod: &Pod) -> Option<Cause> {
    pod.status.as_ref()?.init_container_statuses.iter().flatten().find_map(|container| {
        let name = name_of(container)?;
        let exit = [&container.state, &container.last_state]
            .into_iter()
            .find_map(|state| state.as_ref()?.terminated.as_ref())?;
        // Only the pod has the values of a service's secrets, so its log could show them.
        let log = match has_secrets(pod, &container.name) {
            true => "it has a secret, so its log is not shown; run its image by itself to see why".into(),
            false => tail(scrub(exit.message.as_deref().unwrap_or_default()).trim(), 2048),
        };
        let message = format!("the service {name} exited with code {}: {log}", exit.exit_code);
        Some(Cause::new(Reason::ServiceFailed, message.trim_end_matches([':', ' '])))
    })
}

fn has_secrets(pod: &Pod, name: &str) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    containers.any(|found| found.name == name && has_secret_variable(found))
}

pub fn has_secret_variable(container: &Container) -> bool {
    container.env.iter().flatten().any(|variable| variable.value_from.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_services_log_is_shown_unless_it_has_a_secret() {
        let message = |variable: Value| {
            let exited = json!({"name": "service-db", "image": "", "imageID": "", "ready": false, "restartCount": 1,
                "lastState": {"terminated": {"exitCode": 1, "message": "open-sesame is wrong"}}});
            let spec =
                json!({"containers": [], "initContainers": [{"name": "service-db", "env": [variable]}]});
            let pod = json!({"spec": spec, "status": {"initContainerStatuses": [exited]}});
            failure(&serde_json::from_value(pod).unwrap()).unwrap().message
        };
        assert_eq!(message(json!({"name": "A"})), "the service db exited with code 1: open-sesame is wrong");
        assert!(message(json!({"name": "A", "valueFrom": {}})).contains("its log is not shown"));
    }
}
