//! The companion's children, and its duties as PID 1.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process_group, waitpid};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

const LOG_TAIL_BYTES: u64 = 2048;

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
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.folder).stdin(Stdio::null()).kill_on_drop(true);
        command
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

/// Ends every other process in the sandbox, those that left their process group too.
pub fn kill_all() {
    // Signalling "group 1" reaches all that this user may signal. Only as PID 1 is that the sandbox.
    if getpid().is_init() {
        kill_process_group(Pid::INIT, Signal::KILL).ok();
    }
}

/// A child's output goes to a file: a pipe would stay open for as long as any daemon that it starts.
pub struct Log(File);

impl Log {
    pub fn create(name: &str) -> io::Result<Self> {
        let path = std::env::temp_dir().join(name);
        // Whatever the agent may have put there, such as a link to our memory, is not opened.
        std::fs::remove_file(&path).ok();
        File::create_new(path).map(Self)
    }

    pub fn sink(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    pub fn tail(&self) -> io::Result<String> {
        let mut bytes = [0; LOG_TAIL_BYTES as usize];
        let length = self.0.read_at(&mut bytes, self.0.metadata()?.len().saturating_sub(LOG_TAIL_BYTES))?;
        Ok(String::from_utf8_lossy(&bytes[..length]).trim().to_owned())
    }
}
