//! Pushes a turn's work to the forge, and tries again later if that fails.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hangar_domain::companion::{Changes, LateSave, Unpushed};
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use tokio::time::{Instant, sleep, timeout};

use super::state::{LAST_SAVE_TIMEOUT, REVIEW_TIMEOUT, SessionState};
use crate::checkout::Saved;

/// The time allowed for saving a turn's work. It is shorter than the time that the operator waits for an overdue turn.
const SAVE_TIMEOUT: Duration = Duration::from_secs(420);
/// A push is retried after 2, 6 and 14 seconds. Together these cover a restart of the gateway or the forge.
pub const PUSH_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_factor(3.0)
    .with_max_delay(Duration::from_secs(14))
    .with_max_times(3);

const MAX_LISTED_PATHS: usize = 50;

/// What became of a turn's work.
#[derive(Debug, Default)]
pub struct SaveOutcome {
    pub saved: Saved,
    /// Why the work is nowhere on the forge.
    pub error: Option<String>,
}

impl SaveOutcome {
    pub fn is_on_branch(&self) -> bool {
        self.error.is_none() && self.saved.off_branch.is_none()
    }

    /// True if the checkout has work that only a checkpoint can carry to the next sandbox.
    pub fn needs_checkpoint(&self) -> bool {
        let Saved { has_unpushed_commits, left_out, .. } = &self.saved;
        !self.is_on_branch()
            || *has_unpushed_commits
            || left_out.iter().any(|file| file.why.is_checkpointed())
    }
}

impl SessionState<'_> {
    /// A save also gets the time to wait out an outage, as far as the turn's deadline allows.
    pub fn save_timeout(&self) -> Duration {
        SAVE_TIMEOUT + self.outage_limit.min(self.deadline.saturating_duration_since(Instant::now()))
    }

    /// Commits and pushes the turn's work, with a pause from `retries` after each transient failure.
    pub async fn save(&self, dispatch: DispatchId, retries: ExponentialBuilder) -> SaveOutcome {
        let mut saved = Saved::default();
        let attempts = async {
            // The last attempt differs from the others, so this loop cannot be left to backon.
            for pause in retries.build() {
                match self.checkout.save(dispatch, false, &mut saved).await {
                    Err(error) if error.is_transient => sleep(pause).await,
                    result => return result,
                }
                // A lock that is still there after a pause was left by a git command that was killed.
                self.checkout.clear_locks();
                saved = Saved { notes: std::mem::take(&mut saved.notes), ..Saved::default() };
            }
            self.checkout.save(dispatch, true, &mut saved).await
        };
        let out_of_time = async {
            timeout(self.save_timeout(), self.host.stopping.cancelled()).await.ok();
            sleep(LAST_SAVE_TIMEOUT).await;
        };
        let error = tokio::select! {
            result = attempts => result.err().map(|error| error.why),
            () = out_of_time => Some("git took too long".into()),
        };
        SaveOutcome { saved, error }
    }

    /// Makes one more attempt to push the work of an earlier turn, if any is left. If it lands, the room is told.
    pub async fn save_again(&mut self) -> Result<(), Cause> {
        let Some(dispatch) = self.unpushed_turn else { return Ok(()) };
        // On a person's own machine, an edit between turns is the person's.
        if !self.host.is_ephemeral && self.checkout.has_uncommitted_work().await {
            return Ok(());
        }
        let before = self.checkout.forge_tip().await;
        let outcome = self.save(dispatch, PUSH_RETRIES.with_max_times(0)).await;
        if outcome.is_on_branch() {
            tracing::info!(%dispatch, "saved late: {}", outcome.saved.notes.join("; "));
            self.unpushed_turn = None;
            let commit = self.checkout.forge_tip().await;
            let (changes, unpushed) = self.summarize(&outcome, commit.as_deref()).await;
            let save = LateSave { has_pushed: commit != before, commit, changes, unpushed };
            self.host.api.report_late_save(dispatch, &save).await;
        } else if !self.checkpoints.holds_work() {
            return Ok(());
        }
        self.checkpoints.save(&self.checkout, outcome.needs_checkpoint().then_some(dispatch)).await.map(drop)
    }

    /// Returns what the branch on the forge changes, and what the checkout has besides. It also stores the diff.
    pub async fn summarize(
        &self,
        outcome: &SaveOutcome,
        forge_tip: Option<&str>,
    ) -> (Option<Changes>, Option<Unpushed>) {
        let on_forge = async {
            match forge_tip {
                Some(tip) => self.checkout.changes_of(tip).await.ok(),
                None => Some(Changes::default()),
            }
        };
        let (on_forge, ()) = tokio::join!(timeout(REVIEW_TIMEOUT, on_forge), self.store_diff(forge_tip));
        let on_forge = on_forge.ok().flatten();
        let Saved { left_out, off_branch, .. } = &outcome.saved;
        if outcome.is_on_branch() && left_out.is_empty() {
            return (on_forge, None);
        }
        let changes = timeout(REVIEW_TIMEOUT, self.checkout.unpushed_changes()).await;
        let unpushed = Unpushed {
            changes: changes.ok().and_then(Result::ok).unwrap_or_default(),
            saved_as: off_branch.as_ref().and_then(|off_branch| off_branch.saved_as.clone()),
            left_out: left_out
                .iter()
                .take(MAX_LISTED_PATHS)
                .map(|file| file.path.to_string_lossy().into())
                .collect(),
        };
        (on_forge, Some(unpushed))
    }
}
