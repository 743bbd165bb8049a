//! The agents that Hangar can run, and the words with which people name them.

use serde::{Deserialize, Serialize};
use strum::{AsRefStr, VariantArray};

use crate::outcome::Cause;
use crate::reason::Reason;
use crate::upstream::{self, Provider};

/// A coding agent. Whatever names none, such as a session from the first release, is Claude Code's.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    AsRefStr,
    VariantArray,
    utoipa::ToSchema,
)]
pub enum AgentKind {
    #[default]
    ClaudeCode,
    Codex,
}

impl AgentKind {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Checks what a person typed. A blank value counts as absent.
    pub fn parse(typed: Option<&str>) -> Result<Option<Self>, Cause> {
        let typed = typed.unwrap_or_default().trim();
        match &*typed.to_lowercase().replace([' ', '-', '_', '@'], "") {
            "" => Ok(None),
            "claudecode" | "claude" => Ok(Some(Self::ClaudeCode)),
            "codex" => Ok(Some(Self::Codex)),
            _ => Err(Cause::new(
                Reason::InvalidAgent,
                format!("there is no agent named “{typed:.100}”; choose ClaudeCode or Codex"),
            )),
        }
    }

    /// What the agent is called when it speaks.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude",
            Self::Codex => "Codex",
        }
    }

    pub fn product(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
        }
    }

    /// The name of the agent's program, which is also what follows the `@` in a mention.
    pub fn handle(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Codex => "codex",
        }
    }

    /// The name of the file or the folder beside the companion that holds the agent's CLI.
    pub fn installed_as(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Codex => "codex-package",
        }
    }

    pub fn can_plan(self) -> bool {
        self == Self::ClaudeCode
    }
}

/// A word that asks an agent for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum Mention {
    Claude,
    Codex,
    /// Whichever agent the session has, or else the SandboxClass's.
    Agent,
}

impl Mention {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Takes what follows the `@`, in any letter case.
    pub fn from_handle(handle: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|mention| mention.handle().eq_ignore_ascii_case(handle))
    }

    pub fn handle(self) -> &'static str {
        self.agent().map_or("agent", AgentKind::handle)
    }

    pub fn agent(self) -> Option<AgentKind> {
        match self {
            Self::Claude => Some(AgentKind::ClaudeCode),
            Self::Codex => Some(AgentKind::Codex),
            Self::Agent => None,
        }
    }

    /// The agent that this names on a forge where only the `counted` mentions ask for work. Where that is `@claude` alone,
    /// it has to stand for whichever agent the Repository has.
    pub fn agent_among(self, counted: &[Self]) -> Option<AgentKind> {
        self.agent().filter(|_| counted.iter().any(|other| *other != Self::Claude))
    }
}

/// An agent that a SandboxClass allows, and where its models come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentOffer {
    pub agent: AgentKind,
    pub upstream: String,
    pub provider: Provider,
    /// The model that the agent asks for if its session chose none.
    pub model: Option<String>,
}

impl Default for AgentOffer {
    fn default() -> Self {
        let upstream = upstream::DEFAULT.into();
        Self { agent: AgentKind::ClaudeCode, upstream, provider: Provider::Anthropic, model: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_read_as_people_type_it() {
        for typed in ["ClaudeCode", "claude", "Claude Code\n", "claude-code", "@claude"] {
            assert_eq!(AgentKind::parse(Some(typed)), Ok(Some(AgentKind::ClaudeCode)));
        }
        assert_eq!(AgentKind::parse(Some(" CODEX")), Ok(Some(AgentKind::Codex)));
        assert_eq!(AgentKind::parse(Some(" ")), Ok(None));
        assert!(AgentKind::parse(Some("other")).unwrap_err().message.contains("choose ClaudeCode or Codex"));
    }
}
