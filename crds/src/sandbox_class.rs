use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigurationStatus, DURATION};

/// How sandboxes are run. A field left out takes the chart's `sandbox` value. Changes apply to new
/// sandboxes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "hangar.dev",
    version = "v1alpha1",
    kind = "SandboxClass",
    doc = "How sandboxes are run. Nothing in it can weaken their isolation.",
    namespaced,
    category = "hangar",
    status = "ConfigurationStatus",
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.image"),
    printcolumn(name = "Model", type_ = "string", json_path = ".spec.model"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Warm", type_ = "integer", json_path = ".spec.warm"),
    printcolumn(
        name = "Pool",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Warm\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SandboxClassSpec {
    /// The sandbox's image: any with glibc, bash and git. Hangar adds the companion and the CLI, and runs
    /// them as user 1000 with a read-only root.
    pub image: Option<String>,
    /// The sandbox's CPU and memory.
    pub resources: Option<Resources>,
    /// Room for the checkout, the home folder and /tmp together, such as `20Gi`. It is reserved on the node,
    /// and a sandbox that uses more is evicted.
    #[schemars(length(max = 32), regex(pattern = r"^[0-9]+(\.[0-9]+)?[MGT]i?$"))]
    pub disk_size: Option<String>,
    /// A stronger runtime, such as gVisor or Kata.
    pub runtime_class_name: Option<String>,
    /// Labels that the sandbox's node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Node taints that the sandbox tolerates.
    pub tolerations: Option<Vec<Toleration>>,
    /// Literal values for `setup` and the agent, added to the chart's. The agent can read them.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// The model that the CLI asks for. If absent, the CLI's own default.
    pub model: Option<String>,
    /// How many started sandboxes to keep waiting. Each is given to one session, once.
    #[schemars(range(max = 1000))]
    pub warm: Option<u16>,
    /// How long a session may idle before it gives up its pod. `0s` is for ever.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub idle_timeout: Option<String>,
    /// How long one turn may run, such as `90s`, `45m` or `1h30m`.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub dispatch_timeout: Option<String>,
    /// How long a Repository's `setup` may run.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub setup_timeout: Option<String>,
    /// Hosts that a sandbox may reach through the gateway, besides the chart's: `example.org` or `*.example.org`, on
    /// ports 80 and 443, or either with `:PORT`. The agent can send them whatever it can read.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allow_hosts: Vec<String>,
    /// The models that a sandbox may ask for, such as `claude-sonnet-*`. If neither this nor the chart has any, all.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allow_models: Vec<String>,
    /// What may run at the provider, past the network policy: a tool such as `web_search` or `web_fetch`, or
    /// `mcp_servers`, `container` or `url_sources`. It takes the place of the chart's list.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allow_provider_tools: Vec<String>,
}

impl SandboxClass {
    pub const DEFAULT: &str = "default";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// What the scheduler reserves, as for any container.
    #[serde(default)]
    pub requests: BTreeMap<String, IntOrString>,
    /// What the sandbox may not exceed.
    #[serde(default)]
    pub limits: BTreeMap<String, IntOrString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// Names that start with `HANGAR_`, and those that point the CLI at the gateway, are refused.
    #[schemars(length(max = 256), regex(pattern = r"^[A-Za-z_][A-Za-z0-9_]*$"))]
    pub name: String,
    /// Used as it stands: `$(NAME)` is not expanded.
    #[serde(default)]
    #[schemars(length(max = 65536))]
    pub value: String,
}
