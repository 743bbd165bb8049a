//! One running `codex app-server`, with the session's thread open in it.

use anyhow::{Context, bail};
use hangar_domain::agent::AgentKind;
use hangar_domain::options::ModelChoice;
use serde_json::{Value, json};
use tokio::process::Command;

use super::transcript::Rollout;
use crate::agent::process::CliProcess;

/// The notifications that Hangar reads. A command that runs on between turns would fill the queue with others.
const READ_NOTIFICATIONS: [&str; 8] = [
    "error",
    "item/agentMessage/delta",
    "item/completed",
    "item/started",
    "serverRequest/resolved",
    "thread/tokenUsage/updated",
    "turn/completed",
    "turn/plan/updated",
];
const METHOD_NOT_FOUND: i32 = -32601;

pub struct Server {
    pub cli: CliProcess,
    pub thread: String,
    last_id: u64,
    /// True if the thread may have another model or effort than Codex's own, since a turn's choice stays in force.
    may_have_choice: bool,
    /// The thread's total usage, as it was last reported.
    total_usage: Value,
}

impl Server {
    /// Resumes the session's thread, or starts one.
    pub async fn start(
        mut command: Command,
        config: &Value,
        instructions: &str,
        rollout: &Rollout,
    ) -> anyhow::Result<Self> {
        let cli = CliProcess::start(AgentKind::Codex, &mut command, |line| {
            let is_read = line["method"].as_str().is_some_and(|method| READ_NOTIFICATIONS.contains(&method));
            (is_read || !line["id"].is_null()).then_some(line)
        })?;
        let mut server =
            Self { cli, thread: String::new(), last_id: 0, may_have_choice: false, total_usage: Value::Null };
        let client = json!({"name": "hangar", "version": env!("CARGO_PKG_VERSION")});
        server
            .call("initialize", json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}))
            .await?;
        server.cli.write(json!({"method": "initialized"})).await;

        // The thread takes the process's folder. If the request named one, Codex would mark it as trusted.
        let mut settings = json!({
            "approvalPolicy": "never",
            "sandbox": "danger-full-access",
            "config": config,
            "modelProvider": config["model_provider"],
            "developerInstructions": instructions,
        });
        let Some(earlier) = rollout.thread() else {
            let started = server.call("thread/start", settings).await?;
            server.thread = started["thread"]["id"].as_str().context("it started no thread")?.into();
            rollout.remember(&server.thread)?;
            return Ok(server);
        };
        (settings["threadId"], settings["excludeTurns"]) = (json!(earlier), json!(true));
        server.call("thread/resume", settings).await?;
        (server.thread, server.may_have_choice) = (earlier, true);
        // A resumed thread keeps the instructions that it started with, which may name an earlier branch.
        if !rollout.contains(instructions) {
            let content = json!([{"type": "input_text", "text": instructions}]);
            let message = json!({"type": "message", "role": "developer", "content": content});
            server
                .call("thread/inject_items", json!({"threadId": server.thread, "items": [message]}))
                .await?;
        }
        Ok(server)
    }

    /// Fills in Codex's own model and effort, where an earlier turn's choice would otherwise apply.
    pub async fn complete(&mut self, choice: ModelChoice) -> anyhow::Result<ModelChoice> {
        let has_any = choice.model.is_some() || choice.effort.is_some();
        if !std::mem::replace(&mut self.may_have_choice, has_any) {
            return Ok(choice);
        }
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let config = self.call("config/read", json!({})).await?["config"].take();
        let listed = self.call("model/list", json!({"includeHidden": true})).await?["data"].take();
        let models = listed.as_array().map_or(&[][..], Vec::as_slice);
        let usual = || text(&models.iter().find(|model| model["isDefault"] == true)?["model"]);
        let model = choice.model.or(text(&config["model"])).or_else(usual);
        let known = models.iter().find(|known| text(&known["model"]) == model);
        let effort = choice.effort.or(text(&config["model_reasoning_effort"]));
        Ok(ModelChoice {
            effort: effort.or_else(|| text(&known?["defaultReasoningEffort"])),
            model,
            ..choice
        })
    }

    /// False for a report that repeats the last one, as Codex sends when it resumes a thread and when a request fails.
    pub fn is_new_usage(&mut self, reported: &Value) -> bool {
        std::mem::replace(&mut self.total_usage, reported["total"].clone()) != self.total_usage
    }

    /// Sends a request, and returns the id that its response will have.
    pub async fn send(&mut self, method: &str, parameters: Value) -> u64 {
        self.last_id += 1;
        self.cli.write(json!({"id": self.last_id, "method": method, "params": parameters})).await;
        self.last_id
    }

    pub async fn respond(&mut self, request: &Value, result: Value) {
        self.cli.write(json!({"id": request["id"], "result": result})).await;
    }

    pub async fn decline(&mut self, request: &Value) {
        let error = json!({"code": METHOD_NOT_FOUND, "message": "Hangar does not support this."});
        self.cli.write(json!({"id": request["id"], "error": error})).await;
    }

    /// Makes a request while no turn runs, and so skips the notifications that come before its response.
    async fn call(&mut self, method: &str, parameters: Value) -> anyhow::Result<Value> {
        let id = self.send(method, parameters).await;
        while let Some(mut line) = self.cli.lines.recv().await {
            match (line["method"].is_string(), line["error"]["message"].as_str()) {
                (true, _) if !line["id"].is_null() => self.decline(&line).await,
                (false, Some(message)) if line["id"] == id => bail!("{method} failed: {message}"),
                (false, None) if line["id"] == id => return Ok(line["result"].take()),
                _ if line["method"] == "thread/tokenUsage/updated" => {
                    self.total_usage = line["params"]["tokenUsage"]["total"].take();
                }
                _ => {}
            }
        }
        bail!(self.cli.ending().await?)
    }
}
