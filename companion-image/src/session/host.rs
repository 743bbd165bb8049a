//! The machine that a session runs on, and the events on it that interrupt a turn.

use std::time::Duration;

use hangar_domain::companion::Ending;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::api::console::Console;
use crate::process::memory::OomWatch;
use crate::process::set::ProcessSet;
use crate::sandbox::answer_gate::AnswerGate;

/// Everything that differs between a sandbox and a person's own machine.
pub struct Host {
    pub api: Api,
    /// `None` on a person's own machine, where the model's answers do not pass through the companion.
    pub answer_gate: Option<AnswerGate>,
    pub processes: ProcessSet,
    pub memory: OomWatch,
    /// True if the disk is lost when the companion stops, as in a sandbox. Only then are checkpoints saved.
    pub is_ephemeral: bool,
    pub stopping: CancellationToken,
    /// The cause to report when `stopping` is cancelled.
    pub stop_cause: Cause,
}

/// The phase and cause of a turn that failed or was cancelled before the agent answered.
pub type Stopped = (Ending, Cause);

impl Host {
    /// Runs `work` until it finishes, or until a cancel, a shutdown, an out-of-memory kill or the time limit interrupts
    /// it.
    pub async fn run_until_stopped<T>(
        &self,
        limit_seconds: u64,
        console: &Console,
        work: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Stopped> {
        let memory = self.memory.restarted();
        tokio::select! {
            outcome = work => memory.check().and(outcome).map_err(|cause| (Ending::Failed, cause)),
            cause = memory.next_kill() => Err((Ending::Failed, cause)),
            () = console.cancelled.cancelled() => Err((Ending::Cancelled, Cause::new(Reason::Cancelled, "cancelled while it ran"))),
            () = self.stopping.cancelled() => Err((Ending::Failed, self.stop_cause.clone())),
            () = console.inbox.time_out(Duration::from_secs(limit_seconds)) => {
                let message = format!("the turn passed its dispatchTimeout of {limit_seconds} seconds");
                Err((Ending::Failed, Cause::new(Reason::DeadlineExceeded, message)))
            }
        }
    }
}
