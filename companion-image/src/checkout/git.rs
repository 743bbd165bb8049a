//! Runs git with the agent's own token and environment, so that the agent gains nothing by planting settings in the
//! checkout.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use hangar_domain::branch::BranchName;
use hangar_domain::commit::CommitId;
use hangar_domain::text::tail;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::process::{self, Log, ProcessEnv};

/// The gateway answers 503 only while it cannot reach its database. These are the ways in which git reports that.
const OUTAGE_ERRORS: [&str; 5] =
    ["cannot reach its database", "error: 503", "HTTP 503", "response 503", "code 503"];
const OUTAGE_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Git {
    pub process_env: ProcessEnv,
    /// How long a command is repeated while the gateway cannot reach its database.
    pub outage_limit: Duration,
}

impl Git {
    pub fn new(process_env: ProcessEnv) -> Self {
        Self { process_env, outage_limit: Duration::ZERO }
    }

    pub async fn run(&self, arguments: &[&str]) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.pipe(arguments, &[]).await?).trim().to_owned())
    }

    pub async fn lines(&self, arguments: &[&str]) -> anyhow::Result<Vec<String>> {
        Ok(self.run(arguments).await?.lines().map(str::to_owned).collect())
    }

    /// The same git with more environment variables.
    pub fn with<'a>(&self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self { process_env: self.process_env.clone().with(variables), ..*self }
    }

    fn command(&self, arguments: &[&str], input: &[u8]) -> std::io::Result<Command> {
        let mut command = self.process_env.command("git");
        // A hook that fails, or a missing signing key, must not keep work from being saved.
        command.args(["-c", "core.hooksPath=/dev/null", "-c", "commit.gpgSign=false"]).args(arguments);
        command.env("LC_ALL", "C");
        if !input.is_empty() {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind()?;
            command.stdin(file);
        }
        Ok(command)
    }

    /// Like [`Self::pipe`], but stops git and returns `None` once its output is longer than `max_bytes`.
    pub async fn pipe_at_most(
        &self,
        arguments: &[&str],
        input: &[u8],
        max_bytes: usize,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let (mut command, errors, mut output) = (self.command(arguments, input)?, Log::create()?, Vec::new());
        let (mut child, _guard) = process::spawn(command.stdout(Stdio::piped()).stderr(errors.sink()?))?;
        if let Some(stdout) = child.stdout.as_mut() {
            stdout.take(max_bytes as u64 + 1).read_to_end(&mut output).await?;
        }
        if output.len() > max_bytes {
            return Ok(None);
        }
        anyhow::ensure!(
            child.wait().await?.success(),
            "git {} failed: {}",
            arguments[0],
            errors.tail(1024)?.trim()
        );
        Ok(Some(output))
    }

    /// Runs git with `input` as stdin, and returns its output as raw bytes, since paths need not be UTF-8.
    pub async fn pipe(&self, arguments: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        let first_failure = OnceCell::new();
        let is_worth_waiting = |error: &anyhow::Error| {
            OUTAGE_ERRORS.iter().any(|words| error.to_string().contains(words))
                && first_failure.get_or_init(Instant::now).elapsed() < self.outage_limit
        };
        let pauses = ConstantBuilder::new().with_delay(OUTAGE_PAUSE).without_max_times();
        (|| self.pipe_once(arguments, input)).retry(pauses).when(is_worth_waiting).await
    }

    async fn pipe_once(&self, arguments: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        let output = process::output(&mut self.command(arguments, input)?).await?;
        let errors = String::from_utf8_lossy(&output.stderr);
        anyhow::ensure!(
            output.status.success(),
            "git {} failed: {}",
            arguments[0],
            tail(errors.trim(), 1024)
        );
        Ok(output.stdout)
    }

    pub async fn succeeds(&self, arguments: &[&str]) -> bool {
        self.run(arguments).await.is_ok()
    }

    /// Resolves a ref by its exact full name. Git's usual lookup would also accept a tag or a branch that was named to
    /// look like that ref.
    pub async fn resolve_ref(&self, full_ref: &str) -> Option<String> {
        self.run(&["show-ref", "--verify", "--hash", full_ref]).await.ok()
    }

    /// Returns the commit that a branch points to on the forge. The name is compared exactly, since `ls-remote` also
    /// lists other branches whose names end with it.
    pub async fn tip_on_forge(&self, branch: &BranchName) -> anyhow::Result<Option<CommitId>> {
        let name = branch.full_ref();
        let listed = self.run(&["ls-remote", "--heads", "origin", &name]).await?;
        let tip = listed.lines().filter_map(|line| line.split_once('\t')).find(|(_, found)| *found == name);
        Ok(tip.map(|(id, _)| id.parse()).transpose()?)
    }

    pub async fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.succeeds(&["merge-base", "--is-ancestor", older, newer]).await
    }

    /// Appends to git's global config in one write, where `set` starts a process for each key. This is safe only in a
    /// sandbox in which nothing has run yet.
    pub fn append_settings(&self, settings: &str) -> std::io::Result<()> {
        let path = |name| self.process_env.env.get(OsStr::new(name)).map(PathBuf::from);
        let file =
            path("GIT_CONFIG_GLOBAL").unwrap_or_else(|| path("HOME").unwrap_or_default().join(".gitconfig"));
        File::options().create(true).append(true).open(file)?.write_all(settings.as_bytes())
    }

    pub async fn set(&self, key: &str, value: &str) -> anyhow::Result<()> {
        self.run(&["config", "--global", "--replace-all", "--", key, value]).await.map(drop)
    }
}
