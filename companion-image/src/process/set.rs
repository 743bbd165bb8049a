//! Finds and kills a session's processes, including those that have left their process group.

use std::collections::HashSet;
use std::ffi::OsString;

use hangar_domain::ids::SessionId;
use rustix::process::{Pid, Signal, getpid, kill_process_group};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, RefreshKind, System, UpdateKind};

/// On a person's own machine, this environment variable tells a session's processes apart from all others.
pub const SESSION_VARIABLE: &str = "HANGAR_SESSION";
/// A process may fork between being listed and being killed, so killing is repeated up to this many times.
const MAX_ROUNDS: usize = 20;

/// The processes that belong to a session. The members are looked up again each time that they are needed.
#[derive(Clone)]
pub struct ProcessSet {
    /// The `NAME=VALUE` entry that a member, or one of its ancestors, has in its environment. `None` in a sandbox,
    /// where every process belongs to the session.
    marker: Option<OsString>,
    /// Processes that are left out, along with their descendants. Each is a PID and a start time, since PIDs are
    /// reused.
    spared: HashSet<(sysinfo::Pid, u64)>,
}

impl ProcessSet {
    pub fn whole_sandbox() -> Self {
        Self { marker: None, spared: HashSet::new() }
    }

    pub fn of_session(session: SessionId) -> Self {
        Self { marker: Some(format!("{SESSION_VARIABLE}={session}").into()), spared: HashSet::new() }
    }

    /// Returns this set without the processes that are running now, such as a database that `setup` started, and
    /// without their descendants.
    pub fn excluding_running(&self) -> Self {
        self.excluding_running_but(None)
    }

    /// Like [`Self::excluding_running`], but keeps the process `parent`, and so the children that it starts later.
    pub fn excluding_running_but(&self, parent: Option<u32>) -> Self {
        let system = self.list_processes();
        let others = self.members(&system).filter(|process| Some(process.pid().as_u32()) != parent);
        Self { marker: self.marker.clone(), spared: others.map(identity).collect() }
    }

    pub fn kill(&self) {
        // Signalling process group 1 is `kill(-1)`, which reaches every process that this user may signal. That is safe
        // only when the companion is a sandbox's PID 1.
        let signal_all = |signal| self.is_whole_sandbox() && kill_process_group(Pid::INIT, signal).is_ok();
        // Stop every process first, so that none can fork faster than it is killed.
        signal_all(Signal::STOP);
        for _ in 0..MAX_ROUNDS {
            // Zombies are killed too: a process whose main thread has exited shows as a zombie while its other threads
            // run.
            let killed_live_process =
                |process: &&Process| process.kill() && process.status() != ProcessStatus::Zombie;
            if self.members(&self.list_processes()).filter(killed_live_process).count() == 0 {
                break;
            }
        }
        signal_all(if self.spared.is_empty() { Signal::KILL } else { Signal::CONT });
    }

    /// Returns the name of one member that is running.
    pub fn any_name(&self) -> Option<String> {
        let system = self.list_processes();
        let running = self.members(&system).find(|process| process.status() != ProcessStatus::Zombie)?;
        Some(running.name().to_string_lossy().into_owned())
    }

    fn is_whole_sandbox(&self) -> bool {
        self.marker.is_none() && getpid().is_init()
    }

    fn list_processes(&self) -> System {
        let environ = if self.marker.is_some() { UpdateKind::Always } else { UpdateKind::Never };
        let processes = ProcessRefreshKind::nothing().without_tasks().with_environ(environ);
        System::new_with_specifics(RefreshKind::nothing().with_processes(processes))
            .expect("a system whose processes can be listed")
    }

    fn members<'a>(&'a self, system: &'a System) -> impl Iterator<Item = &'a Process> {
        system.processes().values().filter(move |process| {
            let ancestry = || {
                std::iter::successors(Some(*process), |child| system.process(child.parent()?))
                    .take(system.processes().len())
            };
            let is_marked = |ancestor: &Process| {
                self.marker.as_ref().is_some_and(|marker| ancestor.environ().contains(marker))
            };
            process.pid().as_u32() != std::process::id()
                && (self.is_whole_sandbox() || ancestry().any(is_marked))
                && !ancestry().any(|ancestor| self.spared.contains(&identity(ancestor)))
        })
    }
}

fn identity(process: &Process) -> (sysinfo::Pid, u64) {
    (process.pid(), process.start_time())
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command};

    use super::*;

    #[test]
    fn only_the_sessions_later_processes_are_killed() {
        let sleeper = |session: SessionId| {
            Command::new("sleep").arg("60").env(SESSION_VARIABLE, session.to_string()).spawn().unwrap()
        };
        let session = SessionId::random();
        let (mut daemon, mut stranger) = (sleeper(session), sleeper(SessionId::random()));
        // A child does not show its environment until it has executed `sleep`.
        let settle = || std::thread::sleep(std::time::Duration::from_millis(300));
        settle();
        let started_later = ProcessSet::of_session(session).excluding_running();
        let mut tool = sleeper(session);
        settle();
        started_later.kill();
        assert!(!tool.wait().unwrap().success());
        let lives = |child: &mut Child| child.try_wait().unwrap().is_none();
        assert!(lives(&mut daemon));
        ProcessSet::of_session(session).kill();
        assert!(!daemon.wait().unwrap().success() && lives(&mut stranger));
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
    }
}
