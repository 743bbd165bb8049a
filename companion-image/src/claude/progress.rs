//! Works out, from the CLI's output, when it has finished a dispatch's requests and what its answer is.
//!
//! One dispatch can take several of the CLI's own turns. Steering that misses one starts another, and so does the end
//! of a subagent or a command that ran in the background.

use hangar_domain::companion::{ConsoleEvent, MAX_REPLY_BYTES};
use hangar_domain::outcome::Usage;
use hangar_domain::text::keep_ends;
use serde::Deserialize;
use serde_json::Value;

use super::output;
use crate::agent::Answer;

/// During a turn, the size of the context is shown again once it has changed by this many tokens.
const NOTABLE_TOKENS: u32 = 20_000;

#[derive(Default)]
pub struct Progress {
    /// The uuids of the messages that have no result yet.
    unanswered: Vec<String>,
    /// An older CLI, which a person's own machine may have, never says that it is busy.
    is_busy: bool,
    has_started_background_work: bool,
    answer: Option<Answer>,
    /// The tokens of all results, and the conversation's total cost.
    usage: Usage,
}

impl Progress {
    pub fn sent(&mut self, uuid: &str) {
        self.unanswered.push(uuid.into());
    }

    pub fn is_answered(&self, uuid: &str) -> bool {
        !self.unanswered.iter().any(|other| other == uuid)
    }

    pub fn observe(&mut self, line: &Value) {
        match (line["type"].as_str(), line["subtype"].as_str()) {
            (Some("result"), _) => self.add_result(line),
            (Some("system"), Some("session_state_changed")) => self.is_busy = line["state"] != "idle",
            (Some("system"), Some("task_started")) => {
                self.has_started_background_work |= line["is_backgrounded"] == true
            }
            _ => {}
        }
    }

    fn add_result(&mut self, line: &Value) {
        let result = output::answer(line);
        self.usage.add(&result.usage);
        self.usage.cost_usd = result.usage.cost_usd;
        let before = self.unanswered.len();
        // A turn that the CLI started by itself has an `origin`. An older CLI names no message in any result.
        self.unanswered.retain(|uuid| match line["user_message_uuids"].as_array() {
            Some(answered) => !answered.iter().any(|other| other == uuid),
            None => !line["origin"].is_null(),
        });
        // What the agent says about an earlier turn's background command is not part of this turn's reply.
        let follows_up = self.answer.is_some() && self.has_started_background_work;
        if self.unanswered.len() == before && !follows_up {
            return;
        }
        self.answer = Some(match self.answer.take() {
            Some(earlier) if !result.is_error && earlier.reply != result.reply => {
                let reply =
                    keep_ends(format!("{}\n\n{}", earlier.reply, result.reply).trim(), MAX_REPLY_BYTES);
                Answer { reply, ..result }
            }
            _ => result,
        });
    }

    /// Returns the answer once the CLI has nothing more to do.
    pub fn finish(&mut self) -> Option<Answer> {
        let is_done = self.unanswered.is_empty() && !self.is_busy;
        self.answer.take_if(|_| is_done).map(|answer| Answer { usage: self.usage.clone(), ..answer })
    }
}

/// Tracks how full the model's context is.
#[derive(Default)]
pub struct ContextMeter {
    tokens: u32,
    shown_tokens: u32,
    window: Option<u32>,
}

impl ContextMeter {
    /// Returns an event if the line is a result, or has changed the size notably.
    pub fn observe(&mut self, line: &Value) -> Option<ConsoleEvent> {
        let count = |value: &Value| u32::deserialize(value).ok();
        let is_result = line["type"] == "result";
        if is_result {
            let models = line["modelUsage"].as_object().into_iter().flat_map(|models| models.values());
            self.window = models.filter_map(|model| count(&model["contextWindow"])).max().or(self.window);
        } else if line["type"] == "assistant" && line["parent_tool_use_id"].is_null() {
            let usage = Usage::deserialize(&line["message"]["usage"]).unwrap_or_default();
            let parts =
                [usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens];
            // A message that the CLI wrote itself, such as an error, has no usage.
            self.tokens = Some(parts.into_iter().fold(0, u32::saturating_add)).filter(|sum| *sum > 0)?;
        } else {
            self.tokens = count(&line["compact_metadata"]["post_tokens"])?;
        }
        if self.shown_tokens == 0 {
            self.shown_tokens = self.tokens;
        }
        (self.tokens > 0 && (is_result || self.tokens.abs_diff(self.shown_tokens) >= NOTABLE_TOKENS)).then(
            || {
                self.shown_tokens = self.tokens;
                ConsoleEvent::Context { tokens: self.tokens, window: self.window }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(state: &str) -> Value {
        json!({"type": "system", "subtype": "session_state_changed", "state": state})
    }

    fn result(reply: &str, uuids: &[&str]) -> Value {
        let mut line = json!({"type": "result", "is_error": false, "result": reply});
        match uuids {
            [] => line["origin"] = json!({"kind": "task-notification"}),
            _ => line["user_message_uuids"] = json!(uuids),
        }
        line
    }

    /// Asserts that only the last line finishes the turn, and returns the reply.
    fn reply(sent: &[&str], lines: &[Value]) -> String {
        let mut progress = Progress::default();
        sent.iter().for_each(|uuid| progress.sent(uuid));
        for line in lines {
            assert_eq!(progress.finish(), None, "it finished before {line}");
            progress.observe(line);
        }
        progress.finish().unwrap().reply
    }

    #[test]
    fn an_earlier_turns_background_command_shifts_no_reply() {
        let lines = [
            state("running"),
            result("before", &[]),
            result("ours", &["a"]),
            result("after", &[]),
            state("idle"),
        ];
        assert_eq!(reply(&["a"], &lines), "ours");
    }

    #[test]
    fn a_turn_waits_for_its_subagents_and_for_steering_that_came_late() {
        let started = json!({"type": "system", "subtype": "task_started", "is_backgrounded": true});
        let lines =
            [state("running"), started, result("started", &["a"]), result("found it", &[]), state("idle")];
        assert_eq!(reply(&["a"], &lines), "started\n\nfound it");
        let lines =
            [result("one", &["a"]), state("idle"), state("running"), result("two", &["b"]), state("idle")];
        assert_eq!(reply(&["a", "b"], &lines), "one\n\ntwo");
    }

    #[test]
    fn an_older_cli_is_done_at_its_first_result() {
        assert_eq!(reply(&["a"], &[json!({"type": "result", "is_error": false, "result": "done"})]), "done");
    }
}
