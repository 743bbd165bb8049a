//! Builds a sandbox's pod and the Secret that holds its token.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hangar_crds::{Dispatch, SandboxClass, SandboxClassSpec, Session};
use hangar_domain::ids::SandboxId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::token::CompanionToken;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::config::Install;

/// Selects sandbox pods. The chart's NetworkPolicy lets pods with this label reach the gateway and the server's
/// companion port.
pub const SELECTOR: &str = "app.kubernetes.io/name=hangar-sandbox";
const POOL_LABEL: &str = "hangar.dev/pool";
const USER: i64 = 1000;
/// Time for the companion to commit and push when its pod is evicted.
const GRACE_SECONDS: i64 = 60;

/// The folder into which an init container copies the companion and the CLI, for an image that lacks them.
const TOOLS: &str = "/hangar";

/// The resource that owns a sandbox pod. A warm pod is owned by its SandboxClass until a session or job takes it.
#[derive(Clone, Copy)]
pub enum PodOwner<'a> {
    Session { session: &'a Session, branch: &'a str },
    Job { dispatch: &'a Dispatch, branch: &'a str },
    Pool(&'a SandboxClass),
}

/// Everything needed to build one sandbox pod.
pub struct Launch<'a> {
    pub id: SandboxId,
    pub pod_owner: PodOwner<'a>,
    pub class: &'a SandboxClassSpec,
    pub install: &'a Install,
    /// The addresses of the gateway and the server. They go into `hostAliases`, because a sandbox has no DNS.
    pub hosts: &'a [(String, IpAddr)],
}

impl PodOwner<'_> {
    /// The owner's name, shortened so that it is valid as a label value and as the start of a 63-character pod name.
    fn name_prefix(self) -> String {
        let name = match self {
            Self::Session { session, .. } => session.name_any(),
            Self::Job { dispatch, .. } => dispatch.name_any(),
            Self::Pool(class) => class.name_any(),
        };
        name.replace('.', "-").chars().take(50).collect::<String>().trim_end_matches('-').to_owned()
    }

    fn metadata(self) -> Value {
        let branch_metadata = |label: &str, branch: &str, person: &Option<String>, owner| {
            json!({
                "labels": {label: self.name_prefix()},
                "annotations": {"hangar.dev/branch": branch, "hangar.dev/person": person.as_deref().unwrap_or_default()},
                "ownerReferences": Vec::from_iter(owner),
            })
        };
        match self {
            Self::Session { session, branch } => {
                branch_metadata("hangar.dev/session", branch, &session.spec.person, session.owner_ref(&()))
            }
            Self::Job { dispatch, branch } => {
                branch_metadata("hangar.dev/job", branch, &dispatch.spec.person, dispatch.owner_ref(&()))
            }
            Self::Pool(class) => json!({
                "labels": {POOL_LABEL: self.name_prefix()},
                "ownerReferences": Vec::from_iter(class.owner_ref(&())),
            }),
        }
    }

    /// The merge patch that moves a warm pod from its pool to this owner.
    pub fn takeover_patch(self) -> Value {
        let mut metadata = self.metadata();
        metadata["labels"][POOL_LABEL] = Value::Null;
        json!({"metadata": metadata})
    }
}

/// Returns the name of a stray pod: one that belongs to no live sandbox and is not already being deleted.
pub fn stray(pods: &[Pod], is_live: impl Fn(&String) -> bool) -> Option<String> {
    pods.iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        .map(Pod::name_any)
        .find(|name| !is_live(name))
}

pub fn named<'a>(pods: &'a [Pod], name: Option<&String>) -> Option<&'a Pod> {
    pods.iter().find(|pod| name.is_some() && pod.metadata.name.as_ref() == name)
}

pub fn is_owned(pod: &Pod, owner: &impl ResourceExt) -> bool {
    pod.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

pub fn pod(launch: &Launch<'_>) -> serde_json::Result<Pod> {
    let Launch { id, pod_owner, class, install, .. } = launch;
    let name = format!("{}-{}", pod_owner.name_prefix(), id.short());
    let mut metadata = pod_owner.metadata();
    metadata["name"] = json!(name);
    metadata["labels"]["app.kubernetes.io/name"] = json!("hangar-sandbox");
    for (name, value) in &install.pod_annotations {
        metadata["annotations"][name] = json!(value);
    }
    metadata["annotations"]["hangar.dev/sandbox"] = json!(id);

    let is_companion_image = class.image.as_ref() == Some(&install.companion_image);
    let mut folders = vec![("workspace", "/workspace"), ("home", "/home/agent"), ("tmp", "/tmp")];
    folders.extend((!is_companion_image).then_some(("tools", TOOLS)));
    let mount =
        |(name, path): &(&str, &str)| json!({"name": name, "mountPath": path, "readOnly": *path == TOOLS});
    let security_context = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    let copy_tools = json!({
        "name": "tools",
        "image": install.companion_image,
        "imagePullPolicy": install.image_pull_policy,
        "command": ["cp", "/usr/local/bin/hangar-companion", "/usr/local/bin/claude", TOOLS],
        "resources": resources(class),
        "volumeMounts": [{"name": "tools", "mountPath": TOOLS}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": security_context,
    });
    serde_json::from_value(json!({
        "metadata": metadata,
        "spec": {
            // Restarting the container would run a turn twice.
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "hostAliases": launch.hosts.iter().map(|(host, ip)| json!({"ip": ip, "hostnames": [host]})).collect::<Vec<_>>(),
            "runtimeClassName": class.runtime_class_name,
            "nodeSelector": class.node_selector,
            "tolerations": class.tolerations,
            "imagePullSecrets": install.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": Vec::from_iter(folders.iter().map(|(name, _)| json!({"name": name, "emptyDir": {}}))),
            "initContainers": Vec::from_iter((!is_companion_image).then_some(copy_tools)),
            "containers": [{
                "name": "sandbox",
                "image": class.image,
                "imagePullPolicy": install.image_pull_policy,
                // Whatever entry point the image has, the companion must be PID 1.
                "command": [format!("{}/hangar-companion", if is_companion_image { "/usr/local/bin" } else { TOOLS })],
                "env": [
                    {"name": "HOME", "value": "/home/agent"},
                    {"name": "HANGAR_URL", "value": install.companion_url},
                    {"name": "HANGAR_GATEWAY_URL", "value": install.gateway_url},
                    {"name": "HANGAR_GATEWAY_CA", "value": install.gateway_ca},
                    {"name": "HANGAR_CANARY_PORT", "value": install.canary_port.to_string()},
                    // Without a limit of its own, the pod gets the size of the node's disk here.
                    {"name": "HANGAR_DISK_BYTES", "valueFrom": {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}},
                    {"name": "HANGAR_COMPANION_TOKEN", "valueFrom": {"secretKeyRef": {"name": name, "key": "token"}}},
                ],
                "resources": resources(class),
                "volumeMounts": Vec::from_iter(folders.iter().map(mount)),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": security_context,
            }],
        },
    }))
}

/// Turns a sandbox pod into one that only checks its network isolation and exits. It needs no token.
pub fn into_probe(mut pod: Pod) -> Pod {
    for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
        container.args = Some(vec!["--check-isolation".into(), "--token=none".into()]);
        container.env.iter_mut().for_each(|env| env.retain(|variable| variable.value_from.is_none()));
    }
    pod
}

fn resources(class: &SandboxClassSpec) -> Value {
    let text = |amount| match amount {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text,
    };
    let quantities = |amounts: BTreeMap<String, IntOrString>| {
        let disk = class.disk_size.clone().map(|size| ("ephemeral-storage".to_owned(), size));
        BTreeMap::from_iter(amounts.into_iter().map(|(name, amount)| (name, text(amount))).chain(disk))
    };
    let resources = class.resources.clone().unwrap_or_default();
    json!({"requests": quantities(resources.requests), "limits": quantities(resources.limits)})
}

/// Describes why the API server refused to create the pod.
pub fn refusal(pod: &Pod, message: &str) -> Cause {
    // The pod's name differs on each attempt. Removing it from the message keeps the status from changing on every
    // retry.
    let why = message.replace(&format!(" \"{}\"", pod.name_any()), "");
    let reason = if why.contains("exceeded quota") { Reason::QuotaExceeded } else { Reason::PodRefused };
    Cause::new(reason, format!("Kubernetes refused the sandbox's pod: {why}"))
}

/// Builds the Secret that holds the companion's token. The pod owns it, so it is garbage-collected with the pod.
pub fn secret(pod: &Pod, token: &CompanionToken) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: pod.metadata.name.clone(),
            labels: pod.metadata.labels.clone(),
            owner_references: Some(pod.owner_ref(&()).into_iter().collect()),
            ..Default::default()
        },
        immutable: Some(true),
        string_data: Some([("token".into(), token.expose().into())].into()),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::{install, session};

    #[test]
    fn the_longest_session_name_gives_valid_names_and_numbers_become_quantities() {
        let mut session = session(json!({}));
        session.metadata.name = Some(format!("{}.{}", "a".repeat(49), "b".repeat(203)));
        let class = serde_json::from_value(json!({"resources": {"limits": {"cpu": 2}}})).unwrap();
        let (id, install) = (SandboxId::random(), install());
        let pod = pod(&Launch {
            id,
            pod_owner: PodOwner::Session { session: &session, branch: "x" },
            class: &class,
            install: &install,
            hosts: &[],
        })
        .unwrap();
        assert_eq!(pod.name_any(), format!("{}-{}", "a".repeat(49), id.short()));
        assert_eq!(pod.owner_references()[0].uid, "session-uid");
        let resources = pod.spec.unwrap().containers.remove(0).resources.unwrap();
        assert_eq!(resources.limits.unwrap()["cpu"].0, "2");
    }
}
