//! Runs one request in the CLI: shows its output, passes on steering, and puts its questions to people.

use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_domain::companion::MAX_REPLY_BYTES;
use hangar_domain::ids::MessageId;
use hangar_domain::inbox::InboxItem;
use hangar_domain::scrub;
use hangar_domain::text::truncate;
use serde_json::{Map, Value, json};

use super::output;
use super::permissions::{self, Decision, Rules};
use super::process::Process;
use super::progress::{ContextMeter, Progress};
use crate::agent::outage::{Outage, Verdict};
use crate::agent::questions::{DECIDE, MESSAGE_INSTEAD, Questions};
use crate::agent::{Answer, Limits, Request, shown};
use crate::api::console::Console;
use crate::files::Files;

const PLAN_TAKEN: &str =
    "Your plan is shown to the team when this turn ends. Stop now, and wait for their answer.";

pub struct Exchange<'a> {
    pub process: &'a mut Process,
    pub context: &'a mut ContextMeter,
    pub console: &'a Console,
    pub files: &'a Files,
    pub limits: Limits,
    pub rules: Rules,
    pub questions: Questions<'a>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    progress: Progress,
    /// The uuid and the inbox number of each message from the inbox that the agent has not read yet.
    unread: Vec<(String, u32)>,
    plan: Option<String>,
    stream: scrub::Stream,
    outage: Option<Outage>,
}

impl Exchange<'_> {
    /// `command` is the text of a command to run. The inner error says why the model API was given up on. The CLI is
    /// then still retrying, and must be killed.
    pub async fn run(
        mut self,
        request: &Request,
        command: Option<String>,
    ) -> anyhow::Result<Result<Answer, String>> {
        self.send(request, command).await;
        loop {
            tokio::select! {
                line = self.process.cli.lines.recv() => {
                    let Some(line) = line else { anyhow::bail!(self.process.cli.ending().await?) };
                    if let Err(trouble) = self.on_line(&line).await {
                        return Ok(Err(trouble));
                    }
                }
                Some(item) = self.console.inbox.next() => self.on_item(item).await,
                () = self.questions.expired() => {
                    self.questions.stop_asking().await;
                    self.withdraw_question(DECIDE).await;
                }
            }
            if let Some(mut answer) = self.state.progress.finish() {
                if let Some(plan) = self.state.plan.filter(|_| !answer.is_error) {
                    answer.reply = truncate(&plan, MAX_REPLY_BYTES);
                }
                return Ok(Ok(answer));
            }
        }
    }

    async fn send(&mut self, request: &Request, command: Option<String>) {
        let images = self.files.fetch(&request.files, self.console).await.into_iter().map(|image| {
            let data = BASE64_STANDARD.encode(image.content);
            json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": data}})
        });
        // The CLI runs the last text as a command if it starts with a slash. A brief never does.
        let texts = [request.brief.clone()]
            .into_iter()
            .chain(command)
            .map(|text| json!({"type": "text", "text": text}));
        let mut content = Value::from_iter(images.chain(texts));
        if content[1].is_null() {
            content = content[0]["text"].take();
        }
        let uuid = MessageId::random().to_string();
        self.process
            .cli
            .write(json!({"type": "user", "uuid": uuid, "message": {"role": "user", "content": content}}))
            .await;
        self.state.progress.sent(&uuid);
        self.state.unread.extend(request.inbox_number.map(|number| (uuid, number)));
    }

    async fn on_line(&mut self, line: &Value) -> Result<(), String> {
        self.state.progress.observe(line);
        let is_started = line["type"] == "command_lifecycle" && line["state"] == "started";
        let State { progress, unread, .. } = &mut self.state;
        let is_read = |(uuid, _): &mut (String, u32)| {
            (is_started && line["command_uuid"] == **uuid) || progress.is_answered(uuid)
        };
        for (_, number) in Vec::from_iter(unread.extract_if(.., is_read)) {
            self.console.inbox.mark_read(number).await;
        }
        match (line["type"].as_str(), line["subtype"].as_str()) {
            (Some("control_request"), _) => self.on_control_request(line).await,
            (Some("control_cancel_request"), _)
                if self
                    .questions
                    .open_request()
                    .is_some_and(|open| open["request_id"] == line["request_id"]) =>
            {
                self.questions.close().await;
            }
            (Some("system"), Some("background_tasks_changed")) => {
                self.process.has_background_tasks = !line["tasks"][0].is_null();
            }
            (Some("system"), Some("api_retry")) => self.on_retry(line).await?,
            _ => self.show(line).await,
        }
        Ok(())
    }

    async fn show(&mut self, line: &Value) {
        let events = shown::masked_events(line, &self.console.mask, output::events);
        self.state.outage.take_if(|_| !events.is_empty());
        let events =
            events.into_iter().filter_map(|event| shown::scrub_deltas(event, &mut self.state.stream));
        for event in events.chain(self.context.observe(line)) {
            self.console.show(event).await;
        }
    }

    async fn on_retry(&mut self, line: &Value) -> Result<(), String> {
        let now = std::time::Instant::now();
        let outage = self.state.outage.get_or_insert_with(|| Outage::new(self.limits.outage, now));
        match outage.judge(output::retry(line), now) {
            Verdict::Wait => {}
            Verdict::Tell(notice) => self.console.note(notice).await,
            Verdict::GiveUp(trouble) => return Err(trouble),
        }
        Ok(())
    }

    async fn on_control_request(&mut self, line: &Value) {
        let request = &line["request"];
        let Some(tool) = request["tool_name"].as_str().filter(|_| request["subtype"] == "can_use_tool")
        else {
            let response = json!({"subtype": "error", "request_id": line["request_id"], "error": "Hangar does not support this."});
            return self.process.cli.write(json!({"type": "control_response", "response": response})).await;
        };
        match permissions::decide(self.rules, tool, &request["input"]) {
            Decision::Allow => {
                self.respond(line, json!({"behavior": "allow", "updatedInput": request["input"]})).await
            }
            Decision::Deny(why) => self.deny(line, why).await,
            Decision::TakePlan(plan) => {
                self.state.plan = plan;
                self.deny(line, PLAN_TAKEN).await;
            }
            Decision::Ask(questions) => match self.questions.ask(questions, line).await {
                Err(why) => self.deny(line, why).await,
                Ok(()) if !self.state.unread.is_empty() => self.withdraw_question(MESSAGE_INSTEAD).await,
                Ok(()) => {}
            },
        }
    }

    async fn on_item(&mut self, item: InboxItem) {
        if let Some(texts) = self.questions.answers_in(&item)
            && let Some(request) = self.questions.close().await
        {
            let mut input = request["request"]["input"].clone();
            let asked = input["questions"].as_array().into_iter().flatten();
            let keys = asked.map(|part| part["question"].as_str().unwrap_or_default().to_owned());
            input["answers"] = Map::from_iter(keys.zip(texts.iter().map(|text| json!(text)))).into();
            self.respond(&request, json!({"behavior": "allow", "updatedInput": input})).await;
            return self.console.inbox.mark_read(item.number).await;
        }
        // A plan that was presented before this message no longer is the agent's last word.
        self.state.plan = None;
        self.send(&item.into(), None).await;
        // The CLI reads no message while a question is open.
        self.withdraw_question(MESSAGE_INSTEAD).await;
    }

    async fn withdraw_question(&mut self, why: &str) {
        if let Some(request) = self.questions.close().await {
            self.deny(&request, why).await;
        }
    }

    async fn deny(&mut self, request: &Value, why: &str) {
        self.respond(request, json!({"behavior": "deny", "message": why})).await;
    }

    async fn respond(&mut self, request: &Value, decision: Value) {
        let response =
            json!({"subtype": "success", "request_id": request["request_id"], "response": decision});
        self.process.cli.write(json!({"type": "control_response", "response": response})).await;
    }
}
