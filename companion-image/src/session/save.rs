//! Pushes a turn's work to the forge, and tries again later if that fails.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use tokio::time::{sleep, timeout};

use super::state::{LAST_SAVE_TIMEOUT, SessionState};
use crate::checkout::Saved;

/// The time allowed for saving a turn's work. It is shorter than the time that the operator waits for an overdue turn.
pub const SAVE_TIMEOUT: Duration = Duration::from_secs(420);
/// A push is retried after 2, 6 and 14 seconds. Together these cover a restart of the gateway or the forge.
pub const PUSH_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_factor(3.0)
    .with_max_delay(Duration::from_secs(14))
    .with_max_times(3);

impl SessionState<'_> {
    /// Commits and pushes the turn's work.
    pub async fn save(&mut self, dispatch: DispatchId) -> anyhow::Result<Saved> {
        self.save_with(dispatch, PUSH_RETRIES).await
    }

    /// Makes one more attempt to push the work of an earlier turn, if any is left.
    pub async fn save_again(&mut self) -> Result<(), Cause> {
        let Some(dispatch) = self.unpushed_turn else { return Ok(()) };
        match self.save_with(dispatch, PUSH_RETRIES.with_max_times(0)).await {
            Ok(saved) => {
                tracing::info!(%dispatch, "saved late: {}", saved.notes.join("; "));
                self.checkpoint().await?;
            }
            Err(error) => tracing::warn!(%dispatch, "still unsaved: {error}"),
        }
        Ok(())
    }

    async fn save_with(
        &mut self,
        dispatch: DispatchId,
        retries: ExponentialBuilder,
    ) -> anyhow::Result<Saved> {
        let mut is_retry = false;
        let attempt = || {
            // A lock that is still there after a pause was left by a git command that was killed.
            if std::mem::replace(&mut is_retry, true) {
                self.checkout.clear_locks();
            }
            self.checkout.save(dispatch)
        };
        let out_of_time = async {
            timeout(SAVE_TIMEOUT, self.host.stopping.cancelled()).await.ok();
            sleep(LAST_SAVE_TIMEOUT).await;
        };
        let saved = tokio::select! {
            saved = attempt.retry(retries) => saved,
            () = out_of_time => Err(anyhow::anyhow!("git took too long")),
        };
        self.unpushed_turn = saved.is_err().then_some(dispatch);
        saved
    }
}
