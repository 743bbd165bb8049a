//! The settings that a companion receives with its session.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::agent::{AgentKind, AgentOffer};
use crate::hosts::HostPattern;

/// A sandbox's settings. They come from its SandboxClass and the chart's values, and are fixed when it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSettings {
    /// The name of the sandbox's image.
    pub image: Option<String>,
    /// Claude Code's model, for companions that do not read `agents`.
    pub model: Option<String>,
    /// The agents that may run here, with the usual one first. Read it through [`Self::offer`].
    pub agents: Vec<AgentOffer>,
    pub env: BTreeMap<String, String>,
    /// The names of the variables that come from Secrets. Only the pod has their values.
    pub secret_env: Vec<String>,
    /// The port of each service, by its name.
    pub service_ports: BTreeMap<String, u16>,
    pub dispatch_timeout_seconds: u64,
    pub setup_timeout_seconds: u64,
    pub idle_timeout_seconds: u64,
    /// Read it through [`Self::outage_timeout`], since an older operator leaves it out.
    pub outage_timeout_seconds: Option<u64>,
    /// Read it through [`Self::question_timeout`], since an older operator leaves it out.
    pub question_timeout_seconds: Option<u64>,
    /// Text for the agent's system prompt.
    pub instructions: Option<String>,
    /// MCP servers by name, each in the form that `.mcp.json` uses.
    pub mcp_servers: BTreeMap<String, serde_json::Value>,
    pub isolation_waived: bool,
    pub allow_hosts: Vec<HostPattern>,
    /// The models that the sandbox may use. An empty list allows every model.
    pub allow_models: Vec<String>,
    pub allow_provider_tools: Vec<String>,
    /// The URL at which people reach the server.
    pub public_url: Option<url::Url>,
}

impl SandboxSettings {
    /// Returns `None` if the agent may not run here. An older operator lists no agents, and means Claude Code.
    pub fn offer(&self, agent: AgentKind) -> Option<AgentOffer> {
        let unlisted =
            self.agents.is_empty().then(|| AgentOffer { model: self.model.clone(), ..AgentOffer::default() });
        self.agents.iter().cloned().chain(unlisted).find(|offer| offer.agent == agent)
    }

    /// How long a turn waits for the model API or for Hangar's database.
    pub fn outage_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.outage_timeout_seconds.unwrap_or(600))
    }

    /// How long the agent waits for the answer to a question. `companion_ask` in the database has the same default.
    pub fn question_timeout(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.question_timeout_seconds.unwrap_or(3600))
    }

    /// The settings for a local companion, to which no SandboxClass applies.
    pub fn own_machine() -> Self {
        Self {
            dispatch_timeout_seconds: 3600,
            setup_timeout_seconds: 600,
            idle_timeout_seconds: 1800,
            ..Self::default()
        }
    }
}
