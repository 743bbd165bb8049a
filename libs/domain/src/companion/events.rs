//! The console events that a companion sends during a turn.

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use crate::scrub::{scrub, scrub_json};
use crate::skippable::Extensible;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema, VariantNames)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConsoleEvent {
    /// A piece of text that the agent is still writing. The `text` event that follows replaces all of these pieces.
    TextDelta {
        text: String,
    },
    Text {
        text: String,
    },
    /// Whichever agent makes a call, the console formats these names: `Bash` with a `command`, `Write` with a
    /// `file_path` and its `content`, `Edit` with an `old_string` and a `new_string`, `Patch` with a unified `diff`, and
    /// `TodoWrite` with `todos`. It shows any other input as JSON.
    ToolCall {
        id: String,
        name: String,
        input: String,
        /// For a subagent's call, the id of the call that started the subagent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<String>,
    },
    ToolResult {
        id: String,
        output: String,
        is_error: bool,
    },
    /// A notice from Hangar's companion program, not from the agent.
    Notice {
        text: String,
    },
    /// Everything that the turn changed, in git's unified diff format.
    Diff {
        text: String,
    },
    /// How many tokens the conversation has, and how many fit in the model's context window if that is known.
    Context {
        tokens: u32,
        window: Option<u32>,
    },
}

impl Extensible for ConsoleEvent {
    fn is_unknown_kind(json: &serde_json::Value) -> bool {
        json["kind"].as_str().is_some_and(|kind| !Self::KINDS.contains(&kind))
    }
}

impl ConsoleEvent {
    /// The values of `kind` that this build can read.
    pub const KINDS: &[&str] = Self::VARIANTS;

    pub fn scrub(&mut self) {
        match self {
            Self::TextDelta { text }
            | Self::Text { text }
            | Self::Notice { text }
            | Self::Diff { text }
            | Self::ToolResult { output: text, .. } => *text = scrub(text),
            Self::ToolCall { input, .. } => *input = scrub_json(input),
            Self::Context { .. } => {}
        }
    }
}

/// A batch of console events. The companion numbers them, so a batch that is sent twice is stored once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventBatch {
    pub first_number: u32,
    pub events: Vec<ConsoleEvent>,
}
