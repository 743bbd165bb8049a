//! The sandbox's pod and its Secret.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hangar_crds::{SandboxClassSpec, Session};
use hangar_domain::ids::SandboxId;
use hangar_domain::token::CompanionToken;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::config::Install;

/// The chart's NetworkPolicy opens its two ports to pods with this label.
pub const SELECTOR: &str = "app.kubernetes.io/name=hangar-sandbox";
const USER: i64 = 1000;
/// Time for the companion to commit and push when its pod is evicted.
const GRACE_SECONDS: i64 = 60;

pub struct Launch<'a> {
    pub id: SandboxId,
    pub session: &'a Session,
    pub branch: &'a str,
    pub class: &'a SandboxClassSpec,
    pub install: &'a Install,
    /// A sandbox has no DNS, so it is told where the gateway and the server are.
    pub hosts: &'a [(String, IpAddr)],
}

/// A piece of a Session's name that is valid wherever Kubernetes takes 63 characters.
fn stem(session: &Session) -> String {
    let name: String = session.name_any().replace('.', "-").chars().take(50).collect();
    name.trim_end_matches('-').to_owned()
}

pub fn pod(launch: &Launch<'_>) -> serde_json::Result<Pod> {
    let Launch { id, session, class, install, .. } = launch;
    let name = format!("{}-{}", stem(session), id.short());
    let resources = class.resources.clone().unwrap_or_default();
    let folders = [("workspace", "/workspace"), ("home", "/home/agent"), ("tmp", "/tmp")];
    serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "hangar-sandbox", "hangar.dev/session": stem(session)},
            "annotations": {
                "hangar.dev/sandbox": id,
                "hangar.dev/branch": launch.branch,
                "hangar.dev/person": session.spec.person.as_deref().unwrap_or_default(),
            },
            "ownerReferences": Vec::from_iter(session.owner_ref(&())),
        },
        "spec": {
            // A restarted container would run a turn twice.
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
            "volumes": folders.map(|(name, _)| json!({"name": name, "emptyDir": {}})),
            "containers": [{
                "name": "sandbox",
                "image": class.image,
                "imagePullPolicy": install.image_pull_policy,
                // Whatever entry point the image has, the companion must be PID 1.
                "command": ["/usr/local/bin/hangar-companion"],
                "env": [
                    {"name": "HOME", "value": "/home/agent"},
                    {"name": "HANGAR_URL", "value": install.companion_url},
                    {"name": "HANGAR_GATEWAY_URL", "value": install.gateway_url},
                    {"name": "HANGAR_CANARY_PORT", "value": install.canary_port.to_string()},
                    {"name": "HANGAR_COMPANION_TOKEN", "valueFrom": {"secretKeyRef": {"name": name, "key": "token"}}},
                ],
                "resources": {"requests": quantities(resources.requests), "limits": quantities(resources.limits)},
                "volumeMounts": folders.map(|(name, path)| json!({"name": name, "mountPath": path})),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    }))
}

fn quantities(amounts: BTreeMap<String, IntOrString>) -> BTreeMap<String, String> {
    let text = |amount| match amount {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text,
    };
    amounts.into_iter().map(|(name, amount)| (name, text(amount))).collect()
}

/// Owned by the pod, so it goes when the pod does.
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
        let pod =
            pod(&Launch { id, session: &session, branch: "x", class: &class, install: &install, hosts: &[] })
                .unwrap();
        assert_eq!(pod.name_any(), format!("{}-{}", "a".repeat(49), id.short()));
        assert_eq!(pod.owner_references()[0].uid, "session-uid");
        let resources = pod.spec.unwrap().containers.remove(0).resources.unwrap();
        assert_eq!(resources.limits.unwrap()["cpu"].0, "2");
    }
}
