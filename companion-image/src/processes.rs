//! The companion's children, and its duties as PID 1.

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

/// As much of a log as a failure's message quotes.
pub const QUOTED_BYTES: usize = 2048;

/// Tokio waits for these. Any other child is an orphan that we inherited.
static OWN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

fn own() -> MutexGuard<'static, BTreeSet<u32>> {
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where children run, and with which variables. They inherit nothing else of ours.
#[derive(Clone)]
pub struct Surroundings {
    pub folder: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
}

impl Surroundings {
    /// With our own variables, less Hangar's, which hold the token.
    pub fn inherited(folder: PathBuf) -> Self {
        let env = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"HANGAR_"));
        let mut surroundings = Self { folder, env: env.collect() };
        // No one is at the terminal, so a prompt must fail and not hang.
        surroundings.env.entry("SSH_ASKPASS".into()).or_insert("false".into());
        surroundings.with([("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS_REQUIRE", "force")])
    }

    pub fn with<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.folder).stdin(Stdio::null()).kill_on_drop(true);
        // Ctrl-C must reach only the companion, which then has work to save.
        command.process_group(0);
        command
    }

    /// Names the first of these programs that does not run.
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

/// Keeps the reaper away from one child.
pub struct Owned(u32);

impl Drop for Owned {
    fn drop(&mut self) {
        own().remove(&self.0);
    }
}

pub fn spawn(command: &mut Command) -> io::Result<(Child, Owned)> {
    let mut own = own();
    let child = command.spawn()?;
    let id = child.id().unwrap_or_default();
    own.insert(id);
    Ok((child, Owned(id)))
}

pub async fn output(command: &mut Command) -> io::Result<std::process::Output> {
    let (child, _owned) = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    child.wait_with_output().await
}

pub fn reap_orphans() -> io::Result<()> {
    let mut deaths = signal(SignalKind::child())?;
    tokio::spawn(async move {
        while deaths.recv().await.is_some() {
            let own = own();
            let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
            let others = entries
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .filter(|id| !own.contains(id));
            for pid in others.filter_map(|id: u32| Pid::from_raw(id.cast_signed())) {
                waitpid(Some(pid), WaitOptions::NOHANG).ok();
            }
        }
    });
    Ok(())
}

/// Opens a file that the agent may have replaced with a pipe, or with a link to our memory.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a file")) }
}

/// A child's output goes to a file: a pipe would stay open for as long as any daemon that it starts.
pub struct Log(File);

impl Log {
    pub fn create() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    pub fn sink(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    pub fn tail(&self, max_bytes: usize) -> io::Result<String> {
        let mut bytes = vec![0; max_bytes];
        let start = self.0.metadata()?.len().saturating_sub(max_bytes as u64);
        let length = self.0.read_at(&mut bytes, start)?;
        let text = String::from_utf8_lossy(&bytes[..length]);
        // The scrubber would not know a secret whose beginning was cut off.
        Ok(text
            .split_once(char::is_whitespace)
            .filter(|_| start > 0)
            .map_or(&*text, |(_, rest)| rest)
            .to_owned())
    }
}
