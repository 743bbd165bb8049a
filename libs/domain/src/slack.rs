//! What arrives from Slack. The server checks its signature and stores it, and the gateway acts on it.

use serde::{Deserialize, Serialize};

use crate::ids::{DispatchId, QuestionId};

#[derive(Debug, PartialEq)]
pub struct Incoming {
    /// The same for every retry of one event, so that the event counts once.
    pub key: String,
    pub channel: String,
    /// The id of the thread's first message. Slack calls a message's id its `ts`.
    pub thread: String,
    pub request: Request,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Mention(Mention),
    Click(Click),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mention {
    pub user: String,
    pub ts: String,
    pub text: String,
    pub has_files: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Click {
    pub user: String,
    #[serde(flatten)]
    pub button: Button,
}

/// The value that one of Hangar's buttons carries, and that Slack sends back with a click.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Button {
    pub dispatch: DispatchId,
    pub action: Action,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel,
    OpenPullRequest,
    Answer { question: QuestionId, choices: Vec<Choice> },
}

/// One option of one part of a question, by their places from 0. It is also the value of a radio button or a checkbox.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub part: usize,
    pub option: usize,
}
