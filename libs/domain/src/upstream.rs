//! An upstream is a model API that the chart names, and that a SandboxClass can pick.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::agent::AgentKind;

/// The name of the upstream that the chart's `model.url` and `model.secretName` describe.
pub const DEFAULT: &str = "default";

/// The wire format that an upstream speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(try_from = "String")]
#[strum(ascii_case_insensitive)]
pub enum Provider {
    Anthropic,
    Bedrock,
    Vertex,
    OpenAI,
}

impl Provider {
    /// The agent whose CLI speaks this format.
    pub fn agent(self) -> AgentKind {
        match self {
            Self::Anthropic | Self::Bedrock | Self::Vertex => AgentKind::ClaudeCode,
            Self::OpenAI => AgentKind::Codex,
        }
    }
}

impl TryFrom<String> for Provider {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let unknown = |_| format!("the provider {typed:?} is not Anthropic, Bedrock, Vertex or OpenAI");
        typed.trim().parse().map_err(unknown)
    }
}
