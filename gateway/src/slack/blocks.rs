//! Builds Hangar's messages. Whatever the agent wrote goes only into plain text or rich text, which Slack does not
//! parse.

use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::DispatchId;
use hangar_domain::inbox::{Question, QuestionOption, QuestionPart};
use hangar_domain::outcome::DispatchPhase;
use hangar_domain::slack::{Action, Button, Choice};
use hangar_domain::text::truncate;
use hangar_store::gateway::slack::Turn;
use serde_json::{Value, json};

use super::rich_text;

/// Slack's limits are 75 characters for a label and 3,000 for a section.
const MAX_LABEL_BYTES: usize = 72;
const MAX_SECTION_BYTES: usize = 2900;
const MAX_REPLY_BYTES: usize = 8000;
const MAX_STATUS_BYTES: usize = 300;

pub struct Message {
    /// What a notification shows. Slack does parse this, so it has only Hangar's own words.
    pub summary: String,
    pub blocks: Vec<Value>,
}

fn plain(text: &str, max_bytes: usize) -> Value {
    // Slack refuses an empty text.
    json!({"type": "plain_text", "text": if text.is_empty() { "…".into() } else { truncate(text, max_bytes) }, "emoji": false})
}

fn section(text: &str) -> Value {
    json!({"type": "section", "text": plain(text, MAX_SECTION_BYTES)})
}

fn link_line(label: &str, url: &str) -> Value {
    json!({"type": "context", "elements": [{"type": "mrkdwn", "text": format!("<{url}|{label}>"), "verbatim": true}]})
}

fn buttons(dispatch: DispatchId, actions: impl IntoIterator<Item = (impl AsRef<str>, Action)>) -> Value {
    let elements = actions.into_iter().enumerate().map(|(number, (label, action))| {
        let value = json!(Button { dispatch, action }).to_string();
        json!({"type": "button", "action_id": format!("button-{number}"), "text": plain(label.as_ref(), MAX_LABEL_BYTES), "value": value})
    });
    json!({"type": "actions", "elements": Vec::from_iter(elements)})
}

/// A sentence of Hangar's own, which may end in a link.
pub fn notice(text: &str, link: Option<&str>) -> Message {
    let words = json!({"type": "text", "text": format!("{} ", truncate(text, MAX_SECTION_BYTES))});
    let elements =
        Vec::from_iter([words].into_iter().chain(link.map(|url| json!({"type": "link", "url": url}))));
    Message {
        summary: text.trim_end_matches(':').replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        blocks: vec![
            json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}),
        ],
    }
}

/// Says in one line how a turn stands.
pub fn status(turn: &Turn) -> String {
    let why = turn.cause.as_ref().map(|cause| cause.message.clone());
    let (state, detail) = match turn.phase {
        DispatchPhase::Queued => ("Starting", why),
        DispatchPhase::Running if turn.question.is_some() => ("Waiting for an answer", None),
        DispatchPhase::Running => ("Working", turn.step.as_ref().and_then(step)),
        DispatchPhase::Succeeded => ("Done", why),
        DispatchPhase::Cancelled => ("Cancelled", why),
        DispatchPhase::Failed | DispatchPhase::Refused => ("Failed", why),
    };
    truncate(
        &detail
            .filter(|detail| !detail.is_empty())
            .map_or(state.into(), |detail| format!("{state}: {detail}")),
        MAX_STATUS_BYTES,
    )
}

fn step(event: &ConsoleEvent) -> Option<String> {
    let ConsoleEvent::ToolCall { name, input, .. } = event else { return None };
    let fields: Value = input.parse().unwrap_or_default();
    let subject = ["description", "file_path", "pattern", "command"]
        .iter()
        .find_map(|key| fields[key].as_str()?.lines().next());
    Some(format!("{name} {}", subject.unwrap_or_default()))
}

pub fn progress(dispatch: DispatchId, turn: &Turn, room: &str) -> Message {
    let mut blocks = vec![section(&status(turn)), link_line("Watch in Hangar", room)];
    blocks.extend((!turn.phase.is_final()).then(|| buttons(dispatch, [("Cancel", Action::Cancel)])));
    Message {
        summary: if turn.phase.is_final() { "The turn has ended" } else { "Working on it" }.into(),
        blocks,
    }
}

/// The turn's end, as a message of its own, since Slack notifies no one of an update.
pub fn reply(dispatch: DispatchId, turn: &Turn, room: &str) -> Message {
    let (reply, has_succeeded) =
        (turn.reply.as_deref().unwrap_or_default().trim(), turn.phase == DispatchPhase::Succeeded);
    let mut blocks = Vec::from_iter((!has_succeeded || reply.is_empty()).then(|| section(&status(turn))));
    blocks.extend((!reply.is_empty()).then(|| rich_text::from_markdown(&truncate(reply, MAX_REPLY_BYTES))));
    if turn.is_withheld {
        blocks.push(link_line("This channel may not see the reply. Read it in Hangar", room));
    } else if reply.len() > MAX_REPLY_BYTES {
        blocks.push(link_line("Read the rest in Hangar", room));
    }
    blocks.extend(
        (turn.can_open_pull_request == Some(true))
            .then(|| buttons(dispatch, [("Open a pull request", Action::OpenPullRequest)])),
    );
    Message {
        summary: if has_succeeded { "The agent has replied" } else { "The turn did not succeed" }.into(),
        blocks,
    }
}

/// One question with one answer gets a button for each option. Anything more gets boxes to tick, and one button.
pub fn question(dispatch: DispatchId, question: &Question) -> Message {
    let answer = |choices| Action::Answer { question: question.id, choices };
    let mut blocks = Vec::new();
    if let [only] = &question.questions[..]
        && !only.multi_select
        && !only.options.is_empty()
    {
        let options = only
            .options
            .iter()
            .enumerate()
            .map(|(option, it)| (&it.label, answer(vec![Choice { part: 0, option }])));
        blocks.extend([describe(only), buttons(dispatch, options)]);
    } else {
        let has_options = question.questions.iter().all(|part| !part.options.is_empty());
        for (number, part) in question.questions.iter().enumerate() {
            blocks.push(describe(part));
            blocks.extend(has_options.then(|| boxes(number, part)));
        }
        blocks.extend(has_options.then(|| buttons(dispatch, [("Send", answer(Vec::new()))])));
    }
    blocks.push(json!({"type": "context", "elements": [plain("To answer in your own words, mention me in this thread.", MAX_SECTION_BYTES)]}));
    Message { summary: "The agent has a question".into(), blocks }
}

fn describe(part: &QuestionPart) -> Value {
    let described = part.options.iter().filter(|option| !option.description.is_empty());
    let lines = described.map(|QuestionOption { label, description }| format!("\n• {label}: {description}"));
    section(&format!("{}{}", part.question, String::from_iter(lines)))
}

fn boxes(number: usize, part: &QuestionPart) -> Value {
    let options = part.options.iter().enumerate().map(|(option, it)| {
        json!({"text": plain(&it.label, MAX_LABEL_BYTES), "value": json!(Choice { part: number, option }).to_string()})
    });
    let kind = if part.multi_select { "checkboxes" } else { "radio_buttons" };
    json!({"type": "actions", "elements": [{"type": kind, "action_id": "choice", "options": Vec::from_iter(options)}]})
}

pub fn closed_question(room: &str) -> Message {
    let summary = "The agent is no longer waiting for this answer.";
    Message {
        summary: summary.into(),
        blocks: vec![section(summary), link_line("See the question and its answer in Hangar", room)],
    }
}
