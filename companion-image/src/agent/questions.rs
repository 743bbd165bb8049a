//! Puts an agent's questions to people, one at a time, and keeps the CLI's request until it can be answered.

use std::time::Duration;

use hangar_domain::ids::QuestionId;
use hangar_domain::inbox::{InboxItem, Question, QuestionPart};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::api::console::Console;

pub const DECIDE: &str =
    "No one is there to answer. Decide by yourself, and say in your reply what you assumed.";
pub const MESSAGE_INSTEAD: &str = "Instead of choosing an answer, someone sent a message, which follows.";
const ALREADY_ASKING: &str = "Another question is open. Ask this one once that is answered.";

pub struct Questions<'a> {
    console: &'a Console,
    timeout: Duration,
    may_ask: bool,
    open: Option<OpenQuestion>,
}

struct OpenQuestion {
    id: QuestionId,
    /// The CLI's request, which waits for our response.
    request: Value,
    deadline: Instant,
}

impl<'a> Questions<'a> {
    pub fn new(console: &'a Console, timeout: Duration, may_ask: bool) -> Self {
        Self { console, timeout, may_ask, open: None }
    }

    /// Shows the questions in the room. `Err` is what to tell the agent instead.
    pub async fn ask(&mut self, questions: Vec<QuestionPart>, request: &Value) -> Result<(), &'static str> {
        if !self.may_ask {
            return Err(DECIDE);
        } else if self.open.is_some() {
            return Err(ALREADY_ASKING);
        }
        let question = Question { id: QuestionId::random(), questions, expires_at: None };
        // A server of an earlier release cannot show a question.
        self.console.inbox.ask(Some(&question)).await.map_err(|_| DECIDE)?;
        let deadline = Instant::now() + self.timeout;
        self.open = Some(OpenQuestion { id: question.id, request: request.clone(), deadline });
        Ok(())
    }

    pub fn open_request(&self) -> Option<&Value> {
        self.open.as_ref().map(|question| &question.request)
    }

    /// Returns the item's texts, if it answers the open question.
    pub fn answers_in<'i>(&self, item: &'i InboxItem) -> Option<&'i [String]> {
        let (answer, open) = item.answer.as_ref().zip(self.open.as_ref())?;
        (answer.question == open.id).then_some(&answer.texts)
    }

    /// Returns once a question has been open for too long.
    pub async fn expired(&self) {
        match &self.open {
            Some(question) => sleep_until(question.deadline).await,
            None => std::future::pending().await,
        }
    }

    /// Someone who let one question pass is unlikely to answer the next.
    pub async fn stop_asking(&mut self) {
        self.may_ask = false;
        self.console.note("no one answered in time, so the agent decides by itself").await;
    }

    /// Takes the open question out of the room, and returns the request that waited for its answer.
    pub async fn close(&mut self) -> Option<Value> {
        let question = self.open.take()?;
        // If this fails, the server removes the question when the turn ends.
        self.console.inbox.ask(None).await.ok();
        Some(question.request)
    }
}
