//! Restores a checkpoint in a new sandbox.

use hangar_domain::companion::ConsoleEvent;

use super::state::SessionState;
use crate::checkpoint::Checkpoint;

impl SessionState<'_> {
    /// Returns a notice for the room and the agent, if there was work to restore.
    pub async fn restore(&mut self, checkpoint: &[u8]) -> anyhow::Result<Option<String>> {
        let Checkpoint { transcript, work } = Checkpoint::decode(checkpoint)?;
        if let Some(transcript) = transcript {
            self.agent.conversation().import(&transcript)?;
            self.pending_events
                .push(ConsoleEvent::Notice { text: "resumed the conversation in a new sandbox".into() });
        }
        let Some((dispatch, work)) = work else { return Ok(None) };
        self.checkout.is_fresh = false;
        let notice = match self.checkout.restore(&work).await {
            Ok(parts) if parts.is_empty() => return Ok(None),
            Ok(parts) => {
                self.unpushed_turn = Some(dispatch);
                format!("restored the work that had not been pushed: {}", parts.join("; "))
            }
            Err(error) => {
                self.checkpoints.unapplied = Some((dispatch, work));
                format!(
                    "the work that had not been pushed is in .git/hangar.bundle, and could not be applied: {error:#}"
                )
            }
        };
        self.pending_events.push(ConsoleEvent::Notice { text: notice.clone() });
        Ok(Some(notice))
    }
}
