//! Tests what the agent can do, through the real CLI: the repository's set-up, conversation, files and background work.

mod background;
mod codex;
mod conversation;
mod every_agent;
mod files;
mod room;
mod set_up;

use hangar_domain::agent::AgentKind;
use hangar_tests::scene::{Scene, caller, model_requests};
use hangar_tests::web::{Caller, text};
use hangar_tests::{MEMBER1, eventually};
use serde_json::{Value, json};

pub const QUESTION: &str = r#"tool: AskUserQuestion {"questions": [{"question": "Which database?", "header": "Database", "multiSelect": false, "options": [{"label": "Postgres", "description": "As in production"}, {"label": "SQLite", "description": "One file"}]}]}"#;

/// The line that makes this agent ask [`QUESTION`].
pub fn question_for(agent: AgentKind) -> String {
    match agent {
        AgentKind::ClaudeCode => QUESTION.into(),
        AgentKind::Codex => QUESTION
            .replace("AskUserQuestion", "request_user_input")
            .replace(r#""multiSelect": false"#, r#""id": "db""#),
    }
}

/// The model that the first request with this marker named.
pub async fn model_of(marker: &str) -> String {
    model_requests(marker).await[0].parse::<Value>().unwrap()["model"].to_string()
}

/// A session that member 1 uses through the web API.
pub struct Talk {
    pub member: Caller,
    /// The Session's name, and its id.
    pub session: String,
    id: String,
}

impl Talk {
    pub async fn in_session(scene: &Scene, session: String) -> Self {
        Self { member: caller(MEMBER1).await, id: scene.id("session", &session).await, session }
    }

    /// Queues a turn, and returns the dispatch.
    pub async fn queue(&self, body: Value) -> Value {
        self.member.create(&format!("/api/sessions/{}/dispatches", self.id), body).await
    }

    /// Waits for a dispatch to end, asserts that it succeeded, and returns it.
    async fn succeeded(&self, dispatch: &Value) -> Value {
        let ended = self.member.ended(dispatch).await;
        assert_eq!(ended["phase"], "Succeeded", "{ended}");
        ended
    }

    async fn turn(&self, prompt: &str) -> Value {
        self.succeeded(&self.queue(json!({"prompt": prompt})).await).await
    }

    pub async fn reply(&self, prompt: &str) -> String {
        text(&self.turn(prompt).await["reply"]).into()
    }

    /// A dispatch's console, as JSON text.
    async fn console(&self, dispatch: &Value) -> String {
        json!(self.member.items(&format!("{}?limit=500", path(dispatch, "console"))).await).to_string()
    }

    /// Waits until a dispatch has a question.
    async fn asked(&self, dispatch: &Value) -> Value {
        eventually(async || {
            let found = self.member.get(&format!("/api/dispatches/{}", text(&dispatch["id"]))).await;
            if found["question"].is_object() { Ok(found) } else { Err(found.to_string()) }
        })
        .await
    }
}

fn path(dispatch: &Value, action: &str) -> String {
    format!("/api/dispatches/{}/{action}", text(&dispatch["id"]))
}
