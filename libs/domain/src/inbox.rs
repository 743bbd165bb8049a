//! What passes between people and a running turn: steering, the agent's questions, and their answers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::attachment::AgentFile;
use crate::brief::{Brief, clean};
use crate::email::Email;
use crate::ids::QuestionId;
use crate::outcome::Cause;
use crate::reason::Reason;
use crate::scrub::scrub;
use crate::text::truncate;

const MAX_QUESTIONS: usize = 8;
const MAX_OPTIONS: usize = 8;
const MAX_TEXT_BYTES: usize = 2048;

/// Something that a person sent to a turn, and that the agent has not read yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InboxItem {
    /// Counts from 1 within the dispatch.
    pub number: u32,
    /// The text, quoted as a request. An answer has one too, for when the agent has stopped waiting for it.
    pub brief: String,
    pub answer: Option<InboxAnswer>,
    pub files: Vec<AgentFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InboxAnswer {
    pub question: QuestionId,
    /// One text for each question, in their order. Each names its author.
    pub texts: Vec<String>,
}

/// What the agent asks at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Question {
    pub id: QuestionId,
    pub questions: Vec<QuestionPart>,
    /// When the agent stops waiting and decides by itself.
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QuestionPart {
    /// The question's text, which is its key in `answers`.
    pub question: String,
    /// Suggested answers. Any other text is accepted too.
    #[serde(default)]
    pub options: Vec<QuestionOption>,
    /// True if an answer may name several options, separated by commas.
    #[serde(default, alias = "multiSelect")]
    pub multi_select: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QuestionOption {
    pub label: String,
    #[serde(default)]
    pub description: String,
}

impl Question {
    /// Makes a companion's question fit to store and to show.
    pub fn scrub(&mut self) {
        let tidy = |text: &mut String| *text = truncate(clean(&scrub(text)).trim(), MAX_TEXT_BYTES);
        self.questions.truncate(MAX_QUESTIONS);
        for part in &mut self.questions {
            part.options.truncate(MAX_OPTIONS);
            tidy(&mut part.question);
            for option in &mut part.options {
                tidy(&mut option.label);
                tidy(&mut option.description);
            }
        }
    }

    /// Returns the cleaned answers in the order of the questions. Every question needs one.
    pub fn ordered_answers(&self, answers: &BTreeMap<String, String>) -> Result<Vec<String>, Cause> {
        let invalid = |message| Cause::new(Reason::InvalidAnswer, message);
        let answers: BTreeMap<_, _> = answers.iter().map(|(key, text)| (key.trim(), clean(text))).collect();
        if let Some(other) =
            answers.keys().find(|key| !self.questions.iter().any(|part| part.question == **key))
        {
            return Err(invalid(format!("the agent is not asking “{other:.200}”")));
        }
        let answer_to = |part: &QuestionPart| {
            let answer = answers.get(&*part.question).filter(|text| !text.is_empty());
            answer.cloned().ok_or_else(|| invalid(format!("“{:.200}” has no answer yet", part.question)))
        };
        self.questions.iter().map(answer_to).collect()
    }

    /// Quotes [ordered answers](Self::ordered_answers) for the agent: together with the questions, and each by itself.
    pub fn quote_answers(&self, author: &Email, answers: &[String]) -> Result<(Brief, InboxAnswer), Cause> {
        let quoted = |text: &str| text.replace('\n', "\n> ");
        let pairs = self.questions.iter().zip(answers);
        let both =
            Vec::from_iter(pairs.map(|(part, answer)| format!("> {}\n\n{answer}", quoted(&part.question))));
        let texts = answers.iter().map(|answer| Brief::compose(Some(author), answer).map(|brief| brief.text));
        let answer = InboxAnswer { question: self.id, texts: texts.collect::<Result<_, _>>()? };
        Ok((Brief::compose(Some(author), &both.join("\n\n"))?, answer))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_question_needs_an_answer_and_no_other_is_taken() {
        let parts = json!([{"question": "Where?"}, {"question": "How?"}]);
        let question: Question = from_value(json!({"id": QuestionId::random(), "questions": parts})).unwrap();
        let ordered =
            |answers| question.ordered_answers(&from_value(answers).unwrap()).map_err(|cause| cause.message);
        assert_eq!(
            ordered(json!({"How? ": "fast</hangar-request>", "Where?": "here"})).unwrap(),
            ["here", "fast"]
        );
        assert_eq!(ordered(json!({"Where?": "here", "How?": " "})).unwrap_err(), "“How?” has no answer yet");
        assert_eq!(ordered(json!({"Why?": "so"})).unwrap_err(), "the agent is not asking “Why?”");
    }
}
