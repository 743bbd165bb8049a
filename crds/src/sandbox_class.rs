use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConfigurationStatus, DURATION, NAME};

/// How sandboxes are run. An omitted field takes its value from the chart's `sandbox.defaults`. Changes apply only to
/// new sandboxes.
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
    printcolumn(name = "Agent", type_ = "string", json_path = ".spec.agent", priority = 1),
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
    /// The sandbox's container image. Any image with glibc, bash and git works. Hangar adds its companion program and
    /// the agents' CLIs, and runs them with a read-only root filesystem, as user 1000 or as the user that OpenShift
    /// assigns.
    pub image: Option<String>,
    /// The sandbox's CPU and memory requests and limits.
    pub resources: Option<Resources>,
    /// The total disk space for the checkout, the home folder and /tmp, such as `8Gi`. The space is reserved on the
    /// node, and a sandbox that uses more is evicted.
    #[schemars(length(max = 32), regex(pattern = r"^[0-9]+(\.[0-9]+)?[MGT]i?$"))]
    pub disk_size: Option<String>,
    /// The RuntimeClass for the sandbox's pod. Use it for stronger isolation, such as gVisor or Kata.
    pub runtime_class_name: Option<String>,
    /// Labels that the sandbox's node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Node taints that the sandbox tolerates.
    pub tolerations: Option<Vec<Toleration>>,
    /// Environment variables for the Repository's `setup` command and the agent, in addition to those in the chart's
    /// `sandbox.defaults`. The agent can read them.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// Containers that run beside the agent, such as a database for its tests. They add to those in the chart's
    /// `sandbox.defaults`. They share the sandbox's network, and no file or process with it.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub services: Vec<Service>,
    /// The agent of sessions and jobs that choose none: `ClaudeCode`, which is the default, or `Codex`.
    #[schemars(length(max = 32))]
    pub agent: Option<String>,
    /// Where that agent's models come from: a name in the chart's `model.upstreams`, or `default`. If absent, Claude Code
    /// uses `default`, and Codex the chart's only upstream of the provider OpenAI.
    #[schemars(length(max = 63))]
    pub upstream: Option<String>,
    /// The model that the agent requests. If absent, its CLI uses its own default.
    pub model: Option<String>,
    /// The other agents that a session or a job may choose. An empty list allows none, whatever the chart's
    /// `sandbox.defaults` has.
    #[schemars(length(max = 8))]
    pub other_agents: Option<Vec<OtherAgent>>,
    /// Text that is added to the agent's system prompt, such as the team's conventions.
    #[schemars(length(max = 65536))]
    pub instructions: Option<String>,
    /// MCP servers that the agent gets in every repository, by name. They add to those in the chart's
    /// `sandbox.defaults`.
    #[serde(default)]
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// How many sandboxes to start in advance and keep waiting for sessions. Each is given to one session and never
    /// reused.
    #[schemars(range(max = 1000))]
    pub warm: Option<u16>,
    /// How long a session may be idle before it is suspended and its pod is deleted. `0s` turns the timeout off.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub idle_timeout: Option<String>,
    /// How long one turn may run, such as `90s`, `45m` or `1h30m`.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub dispatch_timeout: Option<String>,
    /// How long a Repository's `setup` command may run.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub setup_timeout: Option<String>,
    /// How long a turn or a job waits for the model API or for Hangar's database, within its `dispatchTimeout`.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub outage_timeout: Option<String>,
    /// How long the agent waits for the answer to a question before it decides by itself. This time does not count
    /// against `dispatchTimeout`.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub question_timeout: Option<String>,
    /// Hosts that a sandbox may reach through the gateway, in addition to those in the chart's `sandbox.defaults`.
    /// `example.org` or `*.example.org` allows ports 80 and 443. Add `:PORT` to either form to name the port. The
    /// agent can send these hosts anything that it can read.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allow_hosts: Vec<String>,
    /// The models that a sandbox may request, such as `claude-sonnet-*`. A non-empty list replaces the one in the
    /// chart's `sandbox.defaults`. If both are empty, every model is allowed.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allow_models: Vec<String>,
    /// The features that a request may run at the model provider, where the network policy does not apply: a tool
    /// such as `web_search` or `web_fetch`, or `mcp_servers`, `container` or `url_sources`. A non-empty list replaces
    /// the one in the chart's `sandbox.defaults`.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub allow_provider_tools: Vec<String>,
    /// Lets admins choose this class for the repositories that they add on the web. Those then get its hosts, its
    /// secrets and its services. A class does not take this field from the chart's `sandbox.defaults`.
    #[serde(default)]
    pub self_service: bool,
}

impl SandboxClass {
    pub const DEFAULT: &str = "default";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OtherAgent {
    /// `ClaudeCode` or `Codex`.
    #[schemars(length(min = 1, max = 32))]
    pub agent: String,
    /// Like the class's own `upstream`, for this agent.
    #[schemars(length(max = 63))]
    pub upstream: Option<String>,
    /// Like the class's own `model`, for this agent.
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// The resources that the scheduler reserves for the sandbox, as for any container.
    #[serde(default)]
    pub requests: BTreeMap<String, IntOrString>,
    /// The resource limits that the sandbox may not exceed.
    #[serde(default)]
    pub limits: BTreeMap<String, IntOrString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// The variable's name. Hangar refuses names that it sets itself: `HOME`, those that start with `HANGAR_`, and
    /// those that point the agent at the gateway.
    #[schemars(length(max = 256), regex(pattern = r"^[A-Za-z_][A-Za-z0-9_]*$"))]
    pub name: String,
    /// The variable's literal value. `$(NAME)` is not expanded.
    #[serde(default)]
    #[schemars(length(max = 65536))]
    pub value: String,
    /// Takes the value from a Secret instead. If the agent gets it, Hangar hides it in what it shows and posts.
    #[serde(rename = "valueFrom")]
    pub value_from: Option<ValueSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValueSource {
    /// A key of a Secret in the sandbox namespace.
    pub secret_key_ref: SecretKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name. It must not be one of Hangar's image pull Secrets, or end in a dash and eight hex digits.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub name: String,
    /// The key under which the Secret holds the value.
    #[schemars(length(max = 253), regex(pattern = r"^[-._a-zA-Z0-9]+$"))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// The name that messages and the agent know it by.
    #[schemars(length(max = 50), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The container's image.
    #[schemars(length(min = 1))]
    pub image: String,
    /// The TCP port on which it listens, on `localhost`. `setup` waits until this port is open.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// Replaces the image's entry point.
    #[serde(default)]
    pub command: Vec<String>,
    /// Replaces the image's arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Environment variables for the service alone.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// The id of the user and of the group that it runs as, which must not be root's. The default is the agent's.
    #[schemars(range(min = 1))]
    pub run_as_user: Option<u32>,
    /// Its CPU, memory and disk requests and limits.
    pub resources: Option<Resources>,
}

/// Has the fields of a server in `.mcp.json`. The agent can read all of them, so none may hold a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct McpServer {
    /// `stdio`, `http` or `sse`. The default is `stdio` with `command`, and `http` with `url`.
    #[serde(rename = "type")]
    pub transport: Option<String>,
    /// The program that the sandbox starts as the server. Set either this field or `url`.
    pub command: Option<String>,
    /// The arguments for `command`.
    #[serde(default)]
    pub args: Vec<String>,
    /// Environment variables for `command`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The URL of a server that runs elsewhere. Its host must be in `allowHosts`.
    pub url: Option<String>,
    /// HTTP headers for `url`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}
