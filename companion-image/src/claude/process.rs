//! One running process of Claude Code, and the control requests that it takes.

use hangar_domain::agent::AgentKind;
use hangar_domain::command::Command;
use hangar_domain::ids::MessageId;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::commands;
use super::launch::{Prepared, Recipe};
use crate::agent::process::CliProcess;

const INITIALIZE: &str = "initialize";

pub struct Process {
    pub cli: CliProcess,
    pub recipe: Recipe,
    /// Cancelled once the CLI has listed its commands, or has ended.
    pub initialized: CancellationToken,
    pub has_background_tasks: bool,
    is_planning: bool,
    _files: Vec<NamedTempFile>,
}

impl Process {
    /// Starts the CLI. Its commands are sent to `listed` as soon as it lists them.
    pub async fn start(
        Prepared { mut command, files, .. }: Prepared,
        recipe: Recipe,
        listed: watch::Sender<Vec<Command>>,
    ) -> anyhow::Result<Self> {
        let initialized = CancellationToken::new();
        let mut until_listed = Some(initialized.clone().drop_guard());
        let cli = CliProcess::start(AgentKind::ClaudeCode, &mut command, move |line| {
            if line["type"] != "control_response" || line["response"]["request_id"] != INITIALIZE {
                return Some(line);
            }
            listed.send_replace(commands::allowed(&line["response"]["response"]["commands"]));
            until_listed.take();
            None
        })?;
        let mut process =
            Self { cli, recipe, initialized, has_background_tasks: false, is_planning: false, _files: files };
        process.control(INITIALIZE, json!({"subtype": INITIALIZE})).await;
        Ok(process)
    }

    async fn control(&mut self, id: &str, request: Value) {
        self.cli.write(json!({"type": "control_request", "request_id": id, "request": request})).await;
    }

    /// In plan mode, the CLI asks before it uses a tool that could change something.
    pub async fn set_planning(&mut self, is_planning: bool) {
        if std::mem::replace(&mut self.is_planning, is_planning) != is_planning {
            let mode = if is_planning { "plan" } else { "bypassPermissions" };
            self.control(
                &MessageId::random().to_string(),
                json!({"subtype": "set_permission_mode", "mode": mode}),
            )
            .await;
        }
    }

    /// Stops the CLI, but not the commands that it runs, if it has any in the background. When such a command ends, the
    /// CLI would start a turn by itself, outside any dispatch. This way it learns of the end when it is resumed.
    pub fn pause(&self) {
        if self.has_background_tasks {
            self.signal(Signal::STOP);
        }
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.cli.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, signal).ok();
        }
    }
}
