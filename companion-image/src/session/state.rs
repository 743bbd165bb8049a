//! What a session keeps between its turns.

use std::time::Duration;

use hangar_domain::companion::{Changes, ConsoleEvent};
use hangar_domain::ids::DispatchId;
use tokio::time::timeout;

use super::host::Host;
use crate::api::console::Console;
use crate::checkout::Checkout;
use crate::claude::Agent;
use crate::process::set::ProcessSet;

/// The time allowed for a final git operation, as when the pod is stopping. It leaves part of the pod's 60-second grace
/// period for the checkpoint and the report.
pub const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(30);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// One session's checkout and agent, and how much of their work is safe.
pub struct SessionState<'a> {
    pub host: &'a Host,
    pub checkout: Checkout,
    pub agent: Agent,
    /// The processes to kill when a turn is interrupted: those that the agent starts, and not those that `setup` left
    /// running.
    pub agent_processes: ProcessSet,
    pub timeout_seconds: u64,
    /// Events to show at the top of the next turn's console.
    pub pending_events: Vec<ConsoleEvent>,
    /// The last turn, if its work has not been pushed to the forge.
    pub unpushed_turn: Option<DispatchId>,
    /// True if some work exists only on this disk: it is neither on the forge nor in the checkpoint.
    pub holds_work: bool,
}

impl SessionState<'_> {
    /// Shows the turn's diff in the console, and returns a summary of the whole session's changes. Errors are ignored,
    /// since neither is worth failing the turn for.
    pub async fn report_changes(
        &self,
        start: impl Future<Output = anyhow::Result<String>>,
        console: &Console,
    ) -> Option<Changes> {
        let review = async {
            for text in self.checkout.patch_since(&start.await?).await.unwrap_or_default() {
                console.show(ConsoleEvent::Diff { text }).await;
            }
            self.checkout.changes().await
        };
        timeout(REVIEW_TIMEOUT, review).await.ok()?.ok()
    }
}
