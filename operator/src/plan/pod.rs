//! Builds a sandbox's pod and the Secret that holds its token.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hangar_crds::{Dispatch, Resources, SandboxClass, SandboxClassSpec, Service, Session};
use hangar_domain::agent::AgentOffer;
use hangar_domain::companion::SECRET_ENV_PREFIX;
use hangar_domain::ids::SandboxId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::token::CompanionToken;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{env, services};
use crate::config::Install;

/// Selects sandbox pods. The chart's NetworkPolicy lets pods with this label reach the gateway and the server's
/// companion port.
pub const SELECTOR: &str = "app.kubernetes.io/name=hangar-sandbox";
const POOL_LABEL: &str = "hangar.dev/pool";
const USER: i64 = 1000;
/// Time for the companion to commit and push when its pod is evicted.
const GRACE_SECONDS: i64 = 60;

/// The folder into which an init container copies the companion and the agents' CLIs, for an image that lacks them.
const TOOLS: &str = "/hangar";
const HOME: &str = "/home/agent";
const DISK: &str = "ephemeral-storage";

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
    /// The agents whose CLIs the sandbox needs.
    pub agents: &'a [AgentOffer],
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
    for (name, value) in install.pod_labels.iter().filter(|(name, _)| !name.starts_with("hangar.dev/")) {
        metadata["labels"][name] = json!(value);
    }
    metadata["labels"]["app.kubernetes.io/name"] = json!("hangar-sandbox");
    for (name, value) in &install.pod_annotations {
        metadata["annotations"][name] = json!(value);
    }
    metadata["annotations"]["hangar.dev/sandbox"] = json!(id);

    let Containers { init, sandbox, volumes } = containers(launch, &name);
    let user = (!install.open_shift).then_some(USER);
    let architecture = install.architecture.clone().map(|name| ("kubernetes.io/arch".to_owned(), name));
    let node_selector =
        BTreeMap::from_iter(architecture.into_iter().chain(class.node_selector.clone().unwrap_or_default()));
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
            "nodeSelector": node_selector,
            "tolerations": class.tolerations,
            "imagePullSecrets": install.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": user,
                "runAsGroup": user,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": Vec::from_iter(volumes.iter().map(|name| json!({"name": name, "emptyDir": {}}))),
            "initContainers": init,
            "containers": [sandbox],
        },
    }))
}

struct Containers {
    init: Vec<Value>,
    sandbox: Value,
    /// The names of the empty volumes that the containers mount.
    volumes: Vec<&'static str>,
}

fn containers(&Launch { class, agents, install, .. }: &Launch<'_>, pod_name: &str) -> Containers {
    let container = |name: &str, image: Value, command: Value, env: Value, mounts: Vec<Value>| {
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": install.image_pull_policy,
            "command": command,
            "env": env,
            "resources": resources(class, install),
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    };
    let writable = |name: &str, path: &str| json!({"name": name, "mountPath": path});
    let (mut init, mut volumes, mut read_only) = (Vec::new(), vec!["workspace", "home", "tmp"], Vec::new());

    let is_companion_image = class.image.as_ref() == Some(&install.companion_image);
    let companion = format!("{}/hangar-companion", if is_companion_image { "/usr/local/bin" } else { TOOLS });
    if !is_companion_image {
        let names = Vec::from_iter(agents.iter().map(|offer| offer.agent.installed_as())).join(" ");
        // The image may have been built without one of the agents. The companion says so if a session needs that one.
        let script =
            format!("cd /usr/local/bin; cp -R $(ls -d hangar-companion {names} 2>/dev/null) {TOOLS}");
        let copy = json!(["sh", "-c", env::unexpanded(&script)]);
        let image = json!(install.companion_image);
        init.push(container("tools", image, copy, Value::Null, vec![writable("tools", TOOLS)]));
        volumes.push("tools");
        read_only.push(json!({"name": "tools", "mountPath": TOOLS, "readOnly": true}));
    }
    // Kata Containers cannot mount one file of an empty volume.
    let is_kata = class.runtime_class_name.as_ref().is_some_and(|name| name.contains("kata"));
    if (!is_companion_image || install.open_shift) && !is_kata {
        let url = format!("--url={}", install.companion_url);
        let write = json!([companion, "--write-user-files=/users", "--token=none", url]);
        let mounts = [read_only.clone(), vec![writable("users", "/users")]].concat();
        init.push(container(
            "users",
            json!(class.image),
            write,
            json!([{"name": "HOME", "value": HOME}]),
            mounts,
        ));
        volumes.push("users");
        read_only.extend(["passwd", "group"].map(
            |file| json!({"name": "users", "subPath": file, "mountPath": format!("/etc/{file}"), "readOnly": true}),
        ));
    }

    let sidecar = |service: &Service| {
        let Resources { requests, limits } = service.resources.clone().unwrap_or_default();
        services::container(
            service,
            json!({"requests": quantities(requests), "limits": quantities(limits)}),
            install,
        )
    };
    init.extend(class.services.iter().map(sidecar));

    let own = json!([
        {"name": "HOME", "value": HOME},
        {"name": "HANGAR_URL", "value": install.companion_url},
        {"name": "HANGAR_GATEWAY_URL", "value": install.gateway_url},
        {"name": "HANGAR_GATEWAY_CA", "value": install.gateway_ca},
        {"name": "HANGAR_CANARY_PORT", "value": install.canary_port.to_string()},
        // Without a limit of its own, the pod gets the size of the node's disk here.
        {"name": "HANGAR_DISK_BYTES", "valueFrom": {"resourceFieldRef": {"resource": "limits.ephemeral-storage"}}},
        {"name": "HANGAR_COMPANION_TOKEN", "valueFrom": {"secretKeyRef": {"name": pod_name, "key": "token"}}},
    ]);
    let secrets = class.env.iter().filter(|variable| variable.value_from.is_some());
    let secrets = secrets.map(|variable| env::in_container(SECRET_ENV_PREFIX, variable));
    let env = Value::from_iter(own.as_array().into_iter().flatten().cloned().chain(secrets));
    let folders = vec![writable("workspace", "/workspace"), writable("home", HOME), writable("tmp", "/tmp")];
    // Whatever entry point the image has, the companion must be PID 1.
    let sandbox =
        container("sandbox", json!(class.image), json!([companion]), env, [folders, read_only].concat());
    Containers { init, sandbox, volumes }
}

/// Turns a sandbox pod into one that only checks its network isolation and exits. It needs no token.
pub fn into_probe(mut pod: Pod) -> Pod {
    for container in pod.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
        container.args = Some(vec!["--check-isolation".into(), "--token=none".into()]);
        container.env.iter_mut().for_each(|env| env.retain(|variable| variable.value_from.is_none()));
    }
    pod
}

fn quantities(amounts: impl IntoIterator<Item = (String, IntOrString)>) -> BTreeMap<String, String> {
    let text = |amount| match amount {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text,
    };
    amounts.into_iter().map(|(name, amount)| (name, text(amount))).collect()
}

fn resources(class: &SandboxClassSpec, install: &Install) -> Value {
    let disk = class.disk_size.clone().map(|size| (DISK.to_owned(), IntOrString::String(size)));
    let Resources { requests, limits } = class.resources.clone().unwrap_or_default();
    let [mut requests, limits] =
        [requests, limits].map(|amounts| quantities(amounts.into_iter().chain(disk.clone())));
    if let Some(size) = install.disk_request.clone().filter(|_| !limits.contains_key(DISK)) {
        requests.entry(DISK.into()).or_insert(size);
    }
    json!({"requests": requests, "limits": limits})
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
            agents: &[],
            install: &install,
            hosts: &[],
        })
        .unwrap();
        assert_eq!(pod.name_any(), format!("{}-{}", "a".repeat(49), id.short()));
        assert_eq!(pod.owner_references()[0].uid, "session-uid");
        let resources = pod.spec.unwrap().containers.remove(0).resources.unwrap();
        assert_eq!(resources.limits.unwrap()["cpu"].0, "2");
    }

    fn spec(class: Value, install: &Install) -> Value {
        let (class, session) = (serde_json::from_value(class).unwrap(), session(json!({})));
        let pod_owner = PodOwner::Session { session: &session, branch: "x" };
        json!(
            pod(&Launch {
                id: SandboxId::random(),
                pod_owner,
                class: &class,
                agents: &[],
                install,
                hosts: &[]
            })
            .unwrap()
            .spec
        )
    }

    #[test]
    fn disk_is_requested_with_no_limit_unless_the_class_speaks_of_disk() {
        let install = Install { disk_request: Some("4Gi".into()), ..install() };
        for (class, request_and_limit) in [
            (json!({"resources": {"requests": {"cpu": 1}}}), json!(["4Gi", null])),
            (json!({"diskSize": "1Gi"}), json!(["1Gi", "1Gi"])),
            (json!({"resources": {"limits": {DISK: "2Gi"}}}), json!([null, "2Gi"])),
        ] {
            let resources = &spec(class, &install)["containers"][0]["resources"];
            assert_eq!(json!([resources["requests"][DISK], resources["limits"][DISK]]), request_and_limit);
        }
    }

    #[test]
    fn user_files_are_written_wherever_the_image_may_lack_the_user() {
        for (class, open_shift, init) in [
            (json!({"image": "companion:1"}), false, json!([])),
            (json!({"image": "companion:1"}), true, json!(["users"])),
            (json!({"image": "other"}), false, json!(["tools", "users"])),
            (json!({"image": "other", "runtimeClassName": "kata-qemu"}), false, json!(["tools"])),
        ] {
            let spec = spec(class, &Install { open_shift, ..install() });
            let names = spec["initContainers"].as_array().unwrap().iter().map(|found| &found["name"]);
            assert_eq!(json!(Vec::from_iter(names)), init);
            assert_eq!(spec["securityContext"]["runAsUser"].is_null(), open_shift);
        }
    }
}
