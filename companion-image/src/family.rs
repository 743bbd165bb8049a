//! Ends a session's processes, those that left their process group too.

use std::collections::HashSet;
use std::ffi::OsString;

use hangar_domain::ids::SessionId;
use rustix::process::{Pid, Signal, getpid, kill_process_group};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, RefreshKind, System, UpdateKind};

/// On a person's own machine, this variable tells a session's processes from all others.
pub const MARK: &str = "HANGAR_SESSION";
/// A process may start another between a look and a kill.
const MAX_ROUNDS: usize = 20;

#[derive(Clone)]
pub struct Family {
    /// None in a sandbox, where every process is the session's.
    mark: Option<OsString>,
    /// By id and start time, since ids come round again.
    spared: HashSet<(sysinfo::Pid, u64)>,
}

impl Family {
    pub fn whole_sandbox() -> Self {
        Self { mark: None, spared: HashSet::new() }
    }

    pub fn marked(session: SessionId) -> Self {
        Self { mark: Some(format!("{MARK}={session}").into()), spared: HashSet::new() }
    }

    /// The family without what runs now, such as a database that `setup` started, and their children.
    pub fn newcomers(&self) -> Self {
        let system = self.look();
        Self { mark: self.mark.clone(), spared: self.members(&system).map(identity).collect() }
    }

    pub fn kill(&self) {
        // Signalling "group 1" reaches all that this user may signal. Only as PID 1 is that the sandbox.
        let everyone = |signal| self.is_whole_sandbox() && kill_process_group(Pid::INIT, signal).is_ok();
        // Stopped, none can fork faster than it is killed.
        everyone(Signal::STOP);
        for _ in 0..MAX_ROUNDS {
            // A process whose first thread has ended shows as a zombie while its others run.
            let lived = |process: &&Process| process.kill() && process.status() != ProcessStatus::Zombie;
            if self.members(&self.look()).filter(lived).count() == 0 {
                break;
            }
        }
        everyone(if self.spared.is_empty() { Signal::KILL } else { Signal::CONT });
    }

    fn is_whole_sandbox(&self) -> bool {
        self.mark.is_none() && getpid().is_init()
    }

    fn look(&self) -> System {
        let environ = if self.mark.is_some() { UpdateKind::Always } else { UpdateKind::Never };
        let processes = ProcessRefreshKind::nothing().without_tasks().with_environ(environ);
        System::new_with_specifics(RefreshKind::nothing().with_processes(processes))
            .expect("a system whose processes can be listed")
    }

    fn members<'a>(&'a self, system: &'a System) -> impl Iterator<Item = &'a Process> {
        system.processes().values().filter(move |process| {
            let line = || {
                std::iter::successors(Some(*process), |child| system.process(child.parent()?))
                    .take(system.processes().len())
            };
            let is_marked =
                |kin: &Process| self.mark.as_ref().is_some_and(|mark| kin.environ().contains(mark));
            process.pid().as_u32() != std::process::id()
                && (self.is_whole_sandbox() || line().any(is_marked))
                && !line().any(|kin| self.spared.contains(&identity(kin)))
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
    fn only_the_sessions_newcomers_are_killed() {
        let sleeper = |session: SessionId| {
            Command::new("sleep").arg("60").env(MARK, session.to_string()).spawn().unwrap()
        };
        let session = SessionId::random();
        let (mut daemon, mut stranger) = (sleeper(session), sleeper(SessionId::random()));
        // Until it has replaced itself with `sleep`, a child shows no environment.
        let settle = || std::thread::sleep(std::time::Duration::from_millis(300));
        settle();
        let newcomers = Family::marked(session).newcomers();
        let mut tool = sleeper(session);
        settle();
        newcomers.kill();
        assert!(!tool.wait().unwrap().success());
        let lives = |child: &mut Child| child.try_wait().unwrap().is_none();
        assert!(lives(&mut daemon));
        Family::marked(session).kill();
        assert!(!daemon.wait().unwrap().success() && lives(&mut stranger));
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
    }
}
