//! Prints the consoles of turns, each entry once.

use std::collections::HashMap;

use hangar_domain::api::ConsoleEntry;
use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::DispatchId;
use hangar_domain::text::truncate;
use serde_json::Value;

use crate::terminal::{self, ACCENT, BAD, FAINT, PLAIN};

const MAX_OUTPUT_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 400;
/// The first of these that a tool's input has says what the call is about.
const SUBJECTS: [&str; 6] = ["command", "file_path", "pattern", "url", "description", "skill"];

#[derive(Default)]
pub struct Console {
    last_numbers: HashMap<DispatchId, u32>,
    /// The pieces that have been printed of a text that the agent is still writing.
    streamed: String,
}

impl Console {
    pub fn last_number(&self, dispatch: DispatchId) -> Option<u32> {
        self.last_numbers.get(&dispatch).copied()
    }

    pub fn print(&mut self, entry: &ConsoleEntry) {
        if self.last_number(entry.dispatch_id) >= Some(entry.number) {
            return;
        }
        self.last_numbers.insert(entry.dispatch_id, entry.number);
        let (style, text) = match &entry.event {
            ConsoleEvent::TextDelta { text } => {
                self.streamed += text;
                return terminal::progress(PLAIN, text);
            }
            ConsoleEvent::Text { text } if let Some(rest) = text.strip_prefix(&self.streamed) => {
                self.streamed.clear();
                (PLAIN, rest.to_owned())
            }
            ConsoleEvent::Text { text } => (PLAIN, text.clone()),
            ConsoleEvent::ToolCall { name, input, .. } => (ACCENT, format!("● {name} {}", subject(input))),
            ConsoleEvent::ToolResult { output, is_error, .. } => {
                (if *is_error { BAD } else { FAINT }, excerpt(output))
            }
            ConsoleEvent::Notice { text } => (FAINT, text.clone()),
            ConsoleEvent::Diff { .. } | ConsoleEvent::Context { .. } => return,
        };
        self.end_line();
        terminal::note(style, &text);
    }

    /// Ends the line of a text that is still being streamed, so that something else can be printed.
    pub fn end_line(&mut self) {
        if !std::mem::take(&mut self.streamed).is_empty() {
            terminal::note(PLAIN, "");
        }
    }
}

fn subject(input: &str) -> String {
    let fields: Value = input.parse().unwrap_or_default();
    truncate(SUBJECTS.iter().find_map(|name| fields[name].as_str()).unwrap_or_default(), MAX_LINE_BYTES)
}

/// Indents the end of a tool's output, since that is where a program says how it went.
fn excerpt(output: &str) -> String {
    let left_out = output.lines().count().saturating_sub(MAX_OUTPUT_LINES);
    let lines = output.lines().skip(left_out).map(|line| format!("  {}", truncate(line, MAX_LINE_BYTES)));
    Vec::from_iter((left_out > 0).then(|| format!("  … {left_out} earlier lines")).into_iter().chain(lines))
        .join("\n")
}
