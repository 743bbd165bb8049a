//! Detects kills by the kernel's out-of-memory (OOM) killer. Some nodes kill the whole sandbox when it runs out of
//! memory, but others kill only its largest process, and the companion must report that.

use std::time::Duration;

use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

/// The files that count OOM kills, under cgroups v2 and v1.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

/// Holds the number of OOM kills at the time that the watch began. With `None`, it never reports a kill.
#[derive(Clone, Copy)]
pub struct OomWatch(Option<u64>);

impl OomWatch {
    pub const NONE: Self = Self(None);

    pub fn sandbox() -> Self {
        Self(oom_kill_count())
    }

    pub fn restarted(self) -> Self {
        Self(self.0.and_then(|_| oom_kill_count()))
    }

    /// Fails if a process has been killed for lack of memory since the watch began.
    pub fn check(self) -> Result<(), Cause> {
        if self.0.is_some_and(|before| oom_kill_count() > Some(before)) {
            let message =
                "the sandbox ran out of memory, and a process was killed; raise its SandboxClass's limit";
            return Err(Cause::new(Reason::OutOfMemory, message));
        }
        Ok(())
    }

    pub async fn next_kill(self) -> Cause {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(cause) = self.check() {
                return cause;
            }
        }
    }
}

fn oom_kill_count() -> Option<u64> {
    let counters = COUNTERS.iter().find_map(|path| std::fs::read_to_string(path).ok())?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
