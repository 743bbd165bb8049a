//! The phases of sessions and dispatches, the causes of their outcomes, and their model usage.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::reason::Reason;
use crate::shorten::truncate;

/// A reason for programs, as on a Kubernetes condition, with a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Cause {
    /// One word in CamelCase.
    pub reason: String,
    /// What happened, and what can be done.
    pub message: String,
}

impl Cause {
    pub const MAX_MESSAGE_BYTES: usize = 4096;

    /// `reason` is a [`Reason`], or the text of a reason that another program gave.
    pub fn new(reason: impl AsRef<str>, message: impl ToString) -> Self {
        let message = truncate(&message.to_string(), Self::MAX_MESSAGE_BYTES);
        Self { reason: reason.as_ref().to_owned(), message }
    }

    /// The reason as an enum. The field keeps the text, so that an unknown reason is passed on unchanged.
    pub fn reason(&self) -> Reason {
        self.reason.parse().unwrap_or(Reason::Unknown)
    }

    /// The same reason with another message.
    pub fn with_message(&self, message: impl ToString) -> Self {
        Self::new(&self.reason, message)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SessionPhase {
    #[default]
    Pending,
    Starting,
    Ready,
    Working,
    Suspended,
    Refused,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub enum DispatchPhase {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Refused,
}

impl DispatchPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// One turn's model usage, as metered by the gateway. For a turn that the gateway did not meter, these are the Claude
/// Code CLI's own figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub cache_read_input_tokens: u32,
    pub cache_creation_input_tokens: u32,
    pub cost_usd: f64,
}

impl Usage {
    pub fn add(&mut self, more: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_input_tokens =
            self.cache_read_input_tokens.saturating_add(more.cache_read_input_tokens);
        self.cache_creation_input_tokens =
            self.cache_creation_input_tokens.saturating_add(more.cache_creation_input_tokens);
        self.cost_usd += more.cost_usd;
    }
}
