//! Notices the kernel's memory kills. Some nodes end the whole sandbox for one, and others only its largest process.

use std::time::Duration;

use hangar_domain::outcome::Cause;

/// Of cgroups v2 and v1.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

/// How many there had been when it was made. None watches nothing.
#[derive(Clone, Copy)]
pub struct Watch(Option<u64>);

impl Watch {
    pub const NONE: Self = Self(None);

    pub fn sandbox() -> Self {
        Self(kills())
    }

    pub fn restarted(self) -> Self {
        Self(self.0.and_then(|_| kills()))
    }

    pub fn check(self) -> Result<(), Cause> {
        if self.0.is_some_and(|before| kills() > Some(before)) {
            let message =
                "the sandbox ran out of memory, and a process was killed; raise its SandboxClass's limit";
            return Err(Cause::new("OutOfMemory", message));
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

fn kills() -> Option<u64> {
    let counters = COUNTERS.iter().find_map(|path| std::fs::read_to_string(path).ok())?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
