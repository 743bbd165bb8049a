//! The companion's command line.

use std::path::PathBuf;

use clap::Parser;
use hangar_domain::token::CompanionToken;
use url::Url;

/// Runs Claude Code or Codex, with permissions bypassed, for the Hangar sessions that name this companion.
#[derive(Parser)]
#[command(version)]
pub struct Config {
    /// The URL of the Hangar server.
    #[arg(long, env = "HANGAR_URL")]
    pub url: Url,
    /// This companion's token. Set it through the variable, because the agent can read a command line.
    #[arg(long, env = "HANGAR_COMPANION_TOKEN", hide_env_values = true)]
    pub token: CompanionToken,
    /// Your clones of the repositories that the agent may work on.
    #[arg(value_name = "CHECKOUT", env = "HANGAR_CHECKOUT", default_value = ".")]
    pub checkouts: Vec<PathBuf>,
    /// Where the working copies go [default: ~/.local/state/hangar, or /workspace in a sandbox]
    #[arg(long, env = "HANGAR_WORKSPACE")]
    pub workspace: Option<PathBuf>,
    /// How much of a repository's own set-up for the agent to use on this machine.
    #[arg(
        long,
        env = "HANGAR_PROJECT_SETTINGS",
        value_enum,
        ignore_case = true,
        default_value = "instructions"
    )]
    pub project_settings: ProjectSettings,
    /// Where git and the CLI keep their files.
    #[arg(long, env = "HOME", hide = true)]
    pub home: PathBuf,
    /// The gateway's URL. If it is set, the companion runs as a sandbox's first process.
    #[arg(long, env = "HANGAR_GATEWAY_URL", requires = "canary_port", help_heading = "Set in a sandbox")]
    pub gateway_url: Option<Url>,
    /// A port of the gateway's that the sandbox's NetworkPolicy does not allow.
    #[arg(long, env = "HANGAR_CANARY_PORT", requires = "gateway_url", help_heading = "Set in a sandbox")]
    pub canary_port: Option<u16>,
    /// The certificate authority that signed the gateway's certificate, as PEM. It is needed if the gateway uses HTTPS.
    #[arg(
        long,
        env = "HANGAR_GATEWAY_CA",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true,
        help_heading = "Set in a sandbox"
    )]
    pub gateway_ca: String,
    /// How many bytes the sandbox may write before Kubernetes evicts it.
    #[arg(long, env = "HANGAR_DISK_BYTES", help_heading = "Set in a sandbox")]
    pub disk_bytes: Option<u64>,
    /// Checks that the sandbox's network is isolated, and exits.
    #[arg(long, requires = "gateway_url", help_heading = "Set in a sandbox")]
    pub check_isolation: bool,
    /// Copies /etc/passwd and /etc/group to this folder, with entries for the current user, and exits.
    #[arg(long, value_name = "FOLDER", help_heading = "Set in a sandbox")]
    pub write_user_files: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ProjectSettings {
    /// CLAUDE.md or AGENTS.md, rules, skills, commands and subagents.
    Instructions,
    /// Also its hooks, its MCP servers and its settings.
    All,
}
