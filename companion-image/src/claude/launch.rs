//! Builds the CLI's command line, and the files that it names.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use hangar_domain::companion::Assignment;
use hangar_domain::options::ModelChoice;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::settings::{self, Facts};
use super::transcript::TranscriptFile;
use crate::agent::{Cli, instructions};
use crate::files::Files;
use crate::process::ProcessEnv;

const PROJECT_SETTINGS: &str = ".claude/settings.json";
const PROJECT_MCP_SERVERS: &str = ".mcp.json";
const MAX_SETTINGS_BYTES: usize = 1024 * 1024;

/// The tools that Hangar cannot honour. An end-to-end test lists the others, so that a new tool needs a decision.
const DISALLOWED_TOOLS: [&str; 9] = [
    // These make the CLI start a turn that no one asked for, outside any dispatch and its budget.
    "CronCreate",
    "CronDelete",
    "CronList",
    "Monitor",
    "ScheduleWakeup",
    "Workflow",
    // These move the agent's edits out of the checkout that Hangar saves.
    "EnterWorktree",
    "ExitWorktree",
    // The person decides whether a turn only plans.
    "EnterPlanMode",
];

pub const ENVIRONMENT: [(&str, &str); 6] = [
    // With this, the transcript file is complete by the time that the CLI prints a result.
    ("CLAUDE_CODE_EAGER_FLUSH", "1"),
    // With this, the CLI says when it is idle. Its subagents may still be working when it prints a result.
    ("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1"),
    // These two select the task list whose every change states the whole list, which the console can show as it is.
    ("CLAUDE_CODE_ENABLE_TODO_TOOLS", "1"),
    ("CLAUDE_CODE_ENABLE_TASKS", "0"),
    // Without this, a first turn waits only two seconds for the MCP servers, and then starts without their tools.
    ("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "30000"),
    // Without this, an overloaded model API ends a turn within seconds. `outage` sets the limit instead.
    ("CLAUDE_CODE_RETRY_WATCHDOG", "1"),
];

pub struct Launcher {
    cli: Cli,
    process_env: ProcessEnv,
    instructions: String,
    mcp_servers: Value,
}

/// What a CLI process was started with. A turn that needs anything else gets a new process.
#[derive(PartialEq)]
pub struct Recipe {
    choice: ModelChoice,
    /// When the repository's settings and MCP servers were last changed.
    changed: [Option<SystemTime>; 2],
}

pub struct Prepared {
    pub command: Command,
    /// The CLI may read these at any time while it runs.
    pub files: Vec<NamedTempFile>,
    pub notice: Option<String>,
}

fn for_cli(process_env: ProcessEnv, cli: &Cli) -> ProcessEnv {
    // On a person's own machine, this variable would also turn off the provider in their own settings.
    let pinned = cli.is_sandbox().then_some(("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "1"));
    process_env.with(ENVIRONMENT).with(pinned)
}

impl Launcher {
    pub fn new(cli: Cli, process_env: ProcessEnv, assignment: &Assignment, files: &Files) -> Self {
        let instructions =
            instructions::compose(&cli, assignment, &process_env.folder, files, "AskUserQuestion");
        let (process_env, servers) = (for_cli(process_env, &cli), cli.mcp_servers(assignment));
        Self { cli, process_env, instructions, mcp_servers: json!({"mcpServers": servers}) }
    }

    pub fn use_environment(&mut self, process_env: ProcessEnv) {
        self.process_env = for_cli(process_env, &self.cli);
    }

    pub fn is_sandbox(&self) -> bool {
        self.cli.is_sandbox()
    }

    pub fn runs_project_hooks(&self) -> bool {
        self.cli.all_project_settings
    }

    pub fn recipe(&self, choice: &ModelChoice) -> Recipe {
        let changed =
            |name| self.process_env.folder.join(name).metadata().and_then(|file| file.modified()).ok();
        Recipe { choice: choice.clone(), changed: [PROJECT_SETTINGS, PROJECT_MCP_SERVERS].map(changed) }
    }

    /// True if the checkout has a command or a skill of this name.
    pub fn has_command_file(&self, name: &str) -> bool {
        let paths = [format!("commands/{}.md", name.replace(':', "/")), format!("skills/{name}")];
        paths.iter().any(|path| self.process_env.folder.join(".claude").join(path).exists())
    }

    pub async fn prepare(
        &self,
        conversation: &TranscriptFile,
        choice: &ModelChoice,
    ) -> std::io::Result<Prepared> {
        let (is_sandbox, allows_all) = (self.cli.is_sandbox(), self.cli.all_project_settings);
        let own = match is_sandbox {
            true => Value::Null,
            false => self
                .read_settings(&conversation.config_folder.join("settings.json"))
                .await
                .unwrap_or_default(),
        };
        let facts = Facts {
            is_sandbox,
            allows_all,
            project: self.read_settings(Path::new(PROJECT_SETTINGS)).await,
            has_mcp_file: self.process_env.folder.join(PROJECT_MCP_SERVERS).exists(),
            own,
            env: &self.process_env.env,
        };
        let (launch, is_resuming) = (settings::plan(&facts), conversation.can_resume());
        // If nothing names a model, a resumed conversation keeps the one that its last turn chose.
        let model =
            choice.model.as_deref().or((is_resuming && !settings::names_model(&facts)).then_some("default"));
        let sources = [(!is_sandbox).then_some("user"), launch.loads_project.then_some("project")];
        let mut command = self.process_env.command(&self.cli.program);
        command
            .args(["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"])
            .args(["--include-partial-messages", "--dangerously-skip-permissions"])
            .args(["--permission-prompt-tool", "stdio"])
            .args(["--setting-sources", &Vec::from_iter(sources.into_iter().flatten()).join(",")])
            .args((!(allows_all && launch.loads_project)).then_some("--strict-mcp-config"))
            .arg(format!("--disallowedTools={}", DISALLOWED_TOOLS.join(",")))
            .args([if is_resuming { "--resume" } else { "--session-id" }, &conversation.id.to_string()])
            .args(model.map(|model| format!("--model={model}")))
            .args(choice.effort.iter().map(|effort| format!("--effort={effort}")));
        if !launch.loads_project {
            command.args([OsStr::new("--add-dir"), self.process_env.folder.as_os_str()]);
            command.env("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1");
        }
        let mut files = Vec::new();
        // These go in files, since they can be long and can hold a credential, which a command line would show.
        for (flag, text) in [
            ("--mcp-config", self.mcp_servers.to_string()),
            ("--settings", launch.overrides.to_string()),
            ("--append-system-prompt-file", self.instructions.clone()),
        ] {
            let mut file = NamedTempFile::new()?;
            file.write_all(text.as_bytes())?;
            command.arg(flag).arg(file.path());
            files.push(file);
        }
        let has_set_up =
            [".claude", PROJECT_MCP_SERVERS].iter().any(|name| self.process_env.folder.join(name).exists());
        Ok(Prepared { command, files, notice: launch.notice.filter(|_| has_set_up) })
    }

    /// Returns null if the file is missing or blank, and `None` if it cannot be parsed.
    async fn read_settings(&self, path: &Path) -> Option<Value> {
        let content = self.process_env.read_file(path, MAX_SETTINGS_BYTES).await.unwrap_or_default();
        match String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').trim() {
            "" => Some(Value::Null),
            text => serde_json::from_str(text).ok(),
        }
    }
}
