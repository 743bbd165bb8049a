//! What a person can choose for a dispatch, besides its prompt.

use serde::{Deserialize, Serialize};

use crate::agent::AgentKind;
use crate::command::Invocation;
use crate::ids::AttachmentId;
use crate::outcome::Cause;
use crate::reason::Reason;

pub const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
const MAX_MODEL_BYTES: usize = 200;

/// An agent, a model and an effort level. What a dispatch leaves out comes from its session, and then from the
/// SandboxClass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentKind>,
    pub model: Option<String>,
    pub effort: Option<String>,
}

impl ModelChoice {
    /// Checks what a person typed. A blank value counts as absent.
    pub fn parse(model: Option<&str>, effort: Option<&str>) -> Result<Self, Cause> {
        let typed = |text: Option<&str>| Some(text?.trim().to_lowercase()).filter(|text| !text.is_empty());
        let (model, effort) = (typed(model), typed(effort));
        let is_model = |name: &str| {
            name.len() <= MAX_MODEL_BYTES
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:/@[]".contains(&byte))
        };
        if model.as_deref().is_some_and(|name| !is_model(name)) {
            let message = "model must be a model's name or an alias, such as claude-sonnet-5-6 or opus";
            return Err(Cause::new(Reason::InvalidModel, message));
        } else if effort.as_deref().is_some_and(|level| !EFFORTS.contains(&level)) {
            return Err(Cause::new(
                Reason::InvalidModel,
                format!("effort must be one of {}", EFFORTS.join(", ")),
            ));
        }
        Ok(Self { agent: None, model, effort })
    }

    /// Adds the agent that a person typed.
    pub fn with_agent(self, agent: Option<&str>) -> Result<Self, Cause> {
        Ok(Self { agent: AgentKind::parse(agent)?, ..self })
    }

    /// Fills in what this choice leaves out.
    pub fn or(&self, other: &Self) -> Self {
        Self {
            agent: self.agent.or(other.agent),
            model: self.model.clone().or(other.model.clone()),
            effort: self.effort.clone().or(other.effort.clone()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DispatchOptions {
    /// True if someone is there to answer the agent's questions.
    pub interactive: bool,
    /// True if the turn ends in a plan and changes nothing. For a message in a room, `None` means true if the last
    /// turn ended in a plan.
    pub plan: Option<bool>,
    #[serde(flatten)]
    pub choice: ModelChoice,
    /// True if the request has the form `/name arguments`.
    pub is_command: bool,
    pub attachments: Vec<AttachmentId>,
}

impl DispatchOptions {
    /// Returns the default options for a request that its asker wrote to Hangar directly. Text from a forge does not
    /// get these, and so never runs as a command.
    pub fn for_request(request: &str, choice: ModelChoice) -> Self {
        Self { is_command: Invocation::parse(request).is_some(), choice, ..Self::default() }
    }

    pub fn is_plan(&self) -> bool {
        self.plan == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_is_read_as_people_type_it() {
        let choice = ModelChoice::parse(Some(" Opus[1m]\n"), Some("HIGH")).unwrap();
        assert_eq!((choice.model.as_deref(), choice.effort.as_deref()), (Some("opus[1m]"), Some("high")));
        assert_eq!(ModelChoice::parse(Some(""), Some(" ")), Ok(ModelChoice::default()));
        assert!(ModelChoice::parse(Some("a b"), None).unwrap_err().message.contains("alias"));
        assert!(ModelChoice::parse(None, Some("hard")).unwrap_err().message.contains("low, medium"));
    }
}
