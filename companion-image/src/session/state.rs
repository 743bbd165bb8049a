//! What a session keeps between its turns.

use std::cell::RefCell;
use std::time::Duration;

use hangar_domain::companion::{ConsoleEvent, Ending};
use hangar_domain::ids::DispatchId;
use tokio::time::{Instant, timeout};

use super::checkpoints::Checkpoints;
use super::host::Host;
use crate::agent::Agent;
use crate::api::console::Console;
use crate::checkout::Checkout;
use crate::files::Files;
use crate::process::set::ProcessSet;
use crate::sandbox::answer_gate::AnswerGate;

/// The time allowed for a final git operation, as when the pod is stopping. It leaves part of the pod's 60-second grace
/// period for the checkpoint and the report.
pub const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(30);
pub const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(120);

/// One session's checkout and agent, and how much of their work is safe.
pub struct SessionState<'a> {
    pub host: &'a Host,
    pub checkout: Checkout,
    pub agent: Box<dyn Agent>,
    /// True if the CLI was started before the first turn, and has had no request yet.
    pub is_agent_prestarted: bool,
    pub files: Files,
    /// The processes to kill when a turn is interrupted: those that the agent starts, and not those that `setup` left
    /// running.
    pub agent_processes: ProcessSet,
    /// The processes to kill when a person cancels a turn: only those that the turn itself started.
    pub turn_processes: ProcessSet,
    pub timeout_seconds: u64,
    /// When the current or last turn runs out of time.
    pub deadline: Instant,
    pub outage_limit: Duration,
    /// Events to show at the top of the next turn's console.
    pub pending_events: Vec<ConsoleEvent>,
    /// The last turn, if its work is not on the session's branch on the forge.
    pub unpushed_turn: Option<DispatchId>,
    /// The notices that the last turn posted. The next one does not repeat them.
    pub last_notices: Vec<String>,
    /// The commit whose diff the server has.
    pub diff_commit: RefCell<Option<String>>,
    pub checkpoints: Checkpoints<'a>,
}

impl SessionState<'_> {
    /// Ends what an interrupted turn was running.
    pub async fn stop_agent(&mut self, ending: Ending) {
        if ending == Ending::Cancelled { &self.turn_processes } else { &self.agent_processes }.kill();
        self.agent.kill().await;
        // The turn may have been interrupted while its first answer was held back.
        self.host.answer_gate.iter().for_each(AnswerGate::open);
        self.checkout.clear_locks();
    }

    /// Posts the agent's outbox in the room. Returns a notice about the files that were not posted.
    pub async fn hand_back_files(&self, dispatch: DispatchId) -> Option<String> {
        let posting = timeout(HAND_BACK_TIMEOUT, self.files.hand_back(dispatch));
        // A companion that is stopping needs its time to save the work.
        let posted = self.host.stopping.run_until_cancelled(posting).await?;
        posted.unwrap_or_else(|_| {
            Some("posting the agent's files took too long, so some are still in its outbox".into())
        })
    }

    /// Gives the server the whole branch's diff, unless it has the one for this tip. A failure is only logged, and the
    /// room then says which commit the diff that it has is about.
    pub async fn store_diff(&self, forge_tip: Option<&str>) {
        let Some(tip) = forge_tip.filter(|tip| self.diff_commit.borrow().as_deref() != Some(tip)) else {
            return;
        };
        let store =
            async { anyhow::Ok(self.host.api.save_diff(&self.checkout.branch_diff(tip).await?).await?) };
        match timeout(REVIEW_TIMEOUT, store).await.map_err(Into::into).flatten() {
            Ok(()) => drop(self.diff_commit.replace(Some(tip.into()))),
            Err(error) => tracing::warn!("the branch's diff was not stored: {error:#}"),
        }
    }

    /// Shows the diff since `start` in the console. Errors are ignored, since it is not worth failing the turn for.
    pub async fn show_diff(&self, start: &str, console: &Console) {
        let pieces = timeout(REVIEW_TIMEOUT, self.checkout.patch_since(start)).await;
        for text in pieces.ok().and_then(Result::ok).unwrap_or_default() {
            console.show(ConsoleEvent::Diff { text }).await;
        }
    }
}
