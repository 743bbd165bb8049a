//! Runs one request in Codex: shows its output, passes on steering, puts its questions to people, and rides out an outage.
//!
//! `turn/start` joins the running turn if there is one, and starts another if not. So steering that comes a moment late is
//! still answered, and one dispatch can take several of Codex's own turns.

use std::collections::HashSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_domain::companion::{ConsoleEvent, MAX_REPLY_BYTES};
use hangar_domain::ids::MessageId;
use hangar_domain::inbox::{InboxItem, QuestionPart};
use hangar_domain::options::ModelChoice;
use hangar_domain::outcome::Usage;
use hangar_domain::scrub;
use hangar_domain::text::keep_ends;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::events;
use super::failure::Failure;
use super::server::Server;
use crate::agent::outage::{Outage, Retry, Verdict};
use crate::agent::questions::{DECIDE, MESSAGE_INSTEAD, Questions};
use crate::agent::{Answer, Request, shown};
use crate::api::console::Console;
use crate::files::Files;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Exchange<'a> {
    pub server: &'a mut Server,
    pub console: &'a Console,
    pub files: &'a Files,
    pub choice: ModelChoice,
    pub outage_limit: Duration,
    pub questions: Questions<'a>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The requests for a turn that have no response yet.
    requested: HashSet<u64>,
    /// The turn that the latest response named, and the last turn that has ended.
    turn: Value,
    ended_turn: Value,
    unread: Vec<Message>,
    /// The tool calls that the console has. An earlier dispatch's command can end during this one.
    calls: HashSet<String>,
    /// What the agent has told people, and its latest message in the running turn.
    replies: Vec<String>,
    last_message: Option<String>,
    usage: Usage,
    context: Option<ConsoleEvent>,
    stream: scrub::Stream,
    outage: Option<Outage>,
    failed_attempts: u32,
}

/// A message that the agent has not read yet.
struct Message {
    id: String,
    input: Value,
    inbox_number: Option<u32>,
}

pub struct Ending {
    pub answer: Answer,
    /// False if Codex may still be at work, or may still hold a message that will become a turn of its own.
    pub is_idle: bool,
}

impl Exchange<'_> {
    pub async fn run(mut self, request: &Request) -> anyhow::Result<Ending> {
        self.send(request).await;
        let outcome = loop {
            let stepped = tokio::select! {
                line = self.server.cli.lines.recv() => match line {
                    Some(line) => self.on_line(&line).await,
                    None => anyhow::bail!(self.server.cli.ending().await?),
                },
                Some(item) = self.console.inbox.next() => {
                    self.on_item(item).await;
                    Ok(())
                }
                () = self.questions.expired() => {
                    self.questions.stop_asking().await;
                    self.withdraw_question(DECIDE).await;
                    Ok(())
                }
            };
            match stepped {
                Err(trouble) => break Err(trouble),
                Ok(()) if !self.has_ended() => {}
                Ok(()) if self.state.ended_turn["status"] == "completed" => break Ok(()),
                Ok(()) => {
                    if let Err(trouble) = self.try_again().await {
                        break Err(trouble);
                    }
                }
            }
        };
        self.questions.close().await;
        if let Some(context) = self.state.context.take() {
            self.console.show(context).await;
        }
        let (is_idle, is_error) = (self.has_ended() && self.state.unread.is_empty(), outcome.is_err());
        let reply = keep_ends(&outcome.err().unwrap_or(self.state.replies.join("\n\n")), MAX_REPLY_BYTES);
        Ok(Ending { answer: Answer { reply, is_error, usage: self.state.usage }, is_idle })
    }

    fn has_ended(&self) -> bool {
        let State { requested, turn, ended_turn, .. } = &self.state;
        requested.is_empty() && turn["id"] == ended_turn["id"]
    }

    async fn send(&mut self, request: &Request) {
        let images = self.files.fetch(&request.files, self.console).await.into_iter().map(|image| {
            let url = format!("data:{};base64,{}", image.media_type, BASE64_STANDARD.encode(image.content));
            json!({"type": "image", "url": url})
        });
        let input = images.chain([json!({"type": "text", "text": request.brief})]).collect();
        self.start_turn(Message {
            id: MessageId::random().to_string(),
            input,
            inbox_number: request.inbox_number,
        })
        .await;
    }

    async fn start_turn(&mut self, message: Message) {
        self.request_turn(json!({"input": message.input, "clientUserMessageId": message.id})).await;
        self.state.unread.push(message);
    }

    async fn request_turn(&mut self, mut parameters: Value) {
        parameters["threadId"] = json!(self.server.thread);
        (parameters["model"], parameters["effort"]) = (json!(self.choice.model), json!(self.choice.effort));
        self.state.requested.insert(self.server.send("turn/start", parameters).await);
    }

    /// Goes on after a turn that failed, if waiting can help. `Err` is the reason to give up.
    async fn try_again(&mut self) -> Result<(), String> {
        let failure = Failure::of(&self.state.ended_turn["error"]);
        if !failure.is_transient {
            return Err(failure.message);
        }
        let pause = Duration::from_secs(1 << self.state.failed_attempts.min(5)).min(LONGEST_PAUSE);
        self.judge(&failure, pause).await?;
        tokio::time::sleep(pause).await;
        if self.state.unread.is_empty() {
            // A turn with no input asks the model again.
            self.request_turn(json!({"input": []})).await;
        }
        for message in std::mem::take(&mut self.state.unread) {
            self.start_turn(message).await;
        }
        Ok(())
    }

    async fn judge(&mut self, failure: &Failure, pause: Duration) -> Result<(), String> {
        let now = std::time::Instant::now();
        self.state.failed_attempts += 1;
        let (attempt, status) = (self.state.failed_attempts, failure.status);
        let outage = self.state.outage.get_or_insert_with(|| Outage::new(self.outage_limit, now));
        match outage.judge(Retry { attempt, status, retry_delay_ms: pause.as_millis() as f64 }, now) {
            Verdict::Wait => {}
            Verdict::Tell(notice) => self.console.note(notice).await,
            Verdict::GiveUp(trouble) => return Err(trouble),
        }
        Ok(())
    }

    async fn on_line(&mut self, line: &Value) -> Result<(), String> {
        let parameters = &line["params"];
        match line["method"].as_str() {
            None => return self.on_response(line),
            Some("item/tool/requestUserInput") => self.on_question(line).await,
            Some(_) if !line["id"].is_null() => self.server.decline(line).await,
            Some(_) if parameters["threadId"] != self.server.thread => {}
            Some("serverRequest/resolved") => {
                if self.questions.open_request().is_some_and(|open| open["id"] == parameters["requestId"]) {
                    self.questions.close().await;
                }
            }
            // With its owner's settings, Codex tries again by itself.
            Some("error") if parameters["willRetry"] == true => {
                return self.judge(&Failure::of(&parameters["error"]), Duration::ZERO).await;
            }
            Some("turn/completed") => {
                self.state.ended_turn = parameters["turn"].clone();
                let last = self.state.last_message.take();
                self.state.replies.extend(last.filter(|_| parameters["turn"]["status"] == "completed"));
            }
            Some("thread/tokenUsage/updated") => self.on_usage(&parameters["tokenUsage"]),
            Some(method) => {
                if method == "item/completed" {
                    self.on_completed(&parameters["item"]).await;
                }
                self.show(line).await;
            }
        }
        Ok(())
    }

    fn on_response(&mut self, line: &Value) -> Result<(), String> {
        if line["id"].as_u64().is_some_and(|id| self.state.requested.remove(&id)) {
            match line["error"]["message"].as_str() {
                None => self.state.turn = line["result"]["turn"].clone(),
                // Steering that the turn cannot take stays unread, and so becomes the next turn.
                Some(_) if self.state.turn["id"] != self.state.ended_turn["id"] => {}
                Some(message) => return Err(format!("Codex did not take the request: {message}")),
            }
        }
        Ok(())
    }

    fn on_usage(&mut self, reported: &Value) {
        let (usage, context) = events::usage(reported);
        self.state.context = Some(context);
        if self.server.is_new_usage(reported) {
            self.state.usage.add(&usage);
        }
    }

    async fn on_completed(&mut self, item: &Value) {
        let text = || item["text"].as_str().map(str::to_owned);
        match item["type"].as_str() {
            Some("userMessage") => {
                let read = self.state.unread.extract_if(.., |message| item["clientId"] == message.id);
                for number in Vec::from_iter(read.filter_map(|message| message.inbox_number)) {
                    self.console.inbox.mark_read(number).await;
                }
                return;
            }
            // Such a message is meant for people, although the agent does not wait for their answer.
            Some("agentMessage") if item["delivery"] == "async" => self.state.replies.extend(text()),
            Some("agentMessage") => self.state.last_message = text(),
            _ => {}
        }
        (self.state.outage, self.state.failed_attempts) = (None, 0);
    }

    async fn show(&mut self, line: &Value) {
        for event in shown::masked_events(line, &self.console.mask, events::of) {
            match &event {
                ConsoleEvent::ToolCall { id, .. } => drop(self.state.calls.insert(id.clone())),
                ConsoleEvent::ToolResult { id, .. } if !self.state.calls.contains(id) => continue,
                _ => {}
            }
            if let Some(event) = shown::scrub_deltas(event, &mut self.state.stream) {
                self.console.show(event).await;
            }
        }
    }

    async fn on_question(&mut self, request: &Value) {
        let part = |asked: &Value| QuestionPart {
            question: shown::text(&asked["question"]),
            options: Vec::deserialize(&asked["options"]).unwrap_or_default(),
            multi_select: false,
        };
        match self.questions.ask(asked_in(request).map(part).collect(), request).await {
            Err(why) => self.answer(request, std::iter::repeat(why)).await,
            Ok(()) if !self.state.unread.is_empty() => self.withdraw_question(MESSAGE_INSTEAD).await,
            Ok(()) => {}
        }
    }

    async fn on_item(&mut self, item: InboxItem) {
        if let Some(texts) = self.questions.answers_in(&item)
            && let Some(request) = self.questions.close().await
        {
            self.answer(&request, texts.iter().map(String::as_str)).await;
            return self.console.inbox.mark_read(item.number).await;
        }
        self.send(&item.into()).await;
        // Codex reads no message while a question is open.
        self.withdraw_question(MESSAGE_INSTEAD).await;
    }

    async fn withdraw_question(&mut self, why: &str) {
        if let Some(request) = self.questions.close().await {
            self.answer(&request, std::iter::repeat(why)).await;
        }
    }

    async fn answer(&mut self, request: &Value, texts: impl Iterator<Item = &str>) {
        let pairs = asked_in(request)
            .zip(texts)
            .map(|(asked, text)| (shown::text(&asked["id"]), json!({"answers": [text]})));
        self.server.respond(request, json!({"answers": Map::from_iter(pairs)})).await;
    }
}

fn asked_in(request: &Value) -> impl Iterator<Item = &Value> {
    request["params"]["questions"].as_array().into_iter().flatten()
}
