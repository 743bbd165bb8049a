//! Starts child processes, captures their output and, as PID 1, reaps orphans.

pub mod memory;
pub mod script;
pub mod set;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitOptions, waitpid};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

/// How much of a log's end is quoted in a failure's message.
pub const QUOTED_BYTES: usize = 2048;

/// The PIDs of the children that we spawned, which Tokio waits for. Any other child is an orphan that we inherited.
static SPAWNED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

fn spawned_pids() -> MutexGuard<'static, BTreeSet<u32>> {
    SPAWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The working directory and environment for child processes. They inherit no other variables from the companion.
#[derive(Clone)]
pub struct ProcessEnv {
    pub folder: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
}

impl ProcessEnv {
    /// Copies the companion's environment, except for the `HANGAR_` variables, which include its token.
    pub fn inherited(folder: PathBuf) -> Self {
        let env = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"HANGAR_"));
        let mut process_env = Self { folder, env: env.collect() };
        // No one is at the terminal, so a password prompt from git or SSH must fail instead of hanging.
        process_env.env.entry("SSH_ASKPASS".into()).or_insert("false".into());
        process_env.with([("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS_REQUIRE", "force")])
    }

    pub fn with<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.folder).stdin(Stdio::null()).kill_on_drop(true);
        // Each child gets its own process group, so that Ctrl-C reaches only the companion, which then saves the work.
        command.process_group(0);
        command
    }

    /// Reads up to `max_bytes` of a file that the agent can replace. A child process reads it, since the path may lead
    /// through a symlink to the companion's memory under `/proc`. Returns `None` unless it is a readable, regular file.
    pub async fn read_file(&self, path: &Path, max_bytes: usize) -> Option<Vec<u8>> {
        let path = Some(self.folder.join(path)).filter(|path| path.is_file())?;
        let read = output(self.command("head").args(["-c", &max_bytes.to_string()]).arg(path)).await.ok()?;
        read.status.success().then_some(read.stdout)
    }

    /// Runs each program with `--version`. The error names the first one that fails.
    pub async fn check_programs(&self, programs: &[&Path]) -> Result<(), String> {
        for program in programs {
            let why = match output(self.command(program).arg("--version")).await {
                Ok(output) if output.status.success() => continue,
                Ok(output) => format!("{} {}", output.status, String::from_utf8_lossy(&output.stderr).trim()),
                Err(error) => error.to_string(),
            };
            return Err(format!("cannot run {}: {why}", program.display()));
        }
        Ok(())
    }
}

/// While this guard lives, [`reap_orphans`] leaves one child alone, so that Tokio gets its exit status.
pub struct ReaperGuard(u32);

impl Drop for ReaperGuard {
    fn drop(&mut self) {
        spawned_pids().remove(&self.0);
    }
}

pub fn spawn(command: &mut Command) -> io::Result<(Child, ReaperGuard)> {
    let mut spawned = spawned_pids();
    let child = command.spawn()?;
    let id = child.id().unwrap_or_default();
    spawned.insert(id);
    Ok((child, ReaperGuard(id)))
}

pub async fn output(command: &mut Command) -> io::Result<std::process::Output> {
    let (child, _guard) = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    child.wait_with_output().await
}

pub fn reap_orphans() -> io::Result<()> {
    let mut child_exits = signal(SignalKind::child())?;
    tokio::spawn(async move {
        while child_exits.recv().await.is_some() {
            let spawned = spawned_pids();
            let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
            let others = entries
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .filter(|id| !spawned.contains(id));
            for pid in others.filter_map(|id: u32| Pid::from_raw(id.cast_signed())) {
                waitpid(Some(pid), WaitOptions::NOHANG).ok();
            }
        }
    });
    Ok(())
}

/// Opens a file only if it is a regular file. The agent may have replaced it with a pipe, which would block, or with a
/// symlink to the companion's memory under `/proc`.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    open_if_regular(path, OFlags::RDONLY)
}

pub fn open_regular_file_to_write(path: &Path) -> io::Result<File> {
    open_if_regular(path, OFlags::WRONLY)
}

fn open_if_regular(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

/// A temporary file that collects a child's output. A pipe would not do, since it stays open for as long as any daemon
/// that the child starts.
pub struct Log(File);

impl Log {
    pub fn create() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    pub fn sink(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    pub fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |found| found.len())
    }

    /// Returns the start of the log, without its last word, which may be the first half of a secret.
    pub fn head(&self, max_bytes: usize) -> io::Result<String> {
        let mut bytes = vec![0; max_bytes];
        let length = self.0.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..length])
            .trim_end_matches(|c: char| !c.is_whitespace())
            .to_owned())
    }

    pub fn tail(&self, max_bytes: usize) -> io::Result<String> {
        let mut bytes = vec![0; max_bytes];
        let start = self.0.metadata()?.len().saturating_sub(max_bytes as u64);
        let length = self.0.read_at(&mut bytes, start)?;
        let text = String::from_utf8_lossy(&bytes[..length]);
        // If the start was cut off, drop the first word: the scrubber would not recognize the second half of a secret.
        Ok(text
            .split_once(char::is_whitespace)
            .filter(|_| start > 0)
            .map_or(&*text, |(_, rest)| rest)
            .to_owned())
    }
}
