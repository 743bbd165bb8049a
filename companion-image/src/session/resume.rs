//! Saves and restores checkpoints, which carry a session from one sandbox to the next.

use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::time::timeout;

use super::state::{LAST_SAVE_TIMEOUT, SessionState};
use crate::checkpoint::{Checkpoint, MAX_PAYLOAD_BYTES};

/// What a checkpoint lacks, as warnings for people to read.
struct Omissions {
    work: Option<String>,
    transcript: Option<String>,
}

impl SessionState<'_> {
    /// Saves a checkpoint, and tells the server if some work exists only on this disk. Returns a warning about whatever
    /// was left out.
    pub async fn checkpoint(&mut self) -> Result<Option<String>, Cause> {
        if !self.host.is_ephemeral {
            return Ok(None);
        }
        let omitted = match self.store_checkpoint().await {
            Ok(omitted) => omitted,
            // The sandbox carries on, since ending it would lose whatever the checkpoint was meant to keep.
            Err(cause) if cause.reason() == Reason::InternalError => Omissions {
                work: self
                    .unpushed_turn
                    .map(|_| format!("the unpushed work is not in the checkpoint, since {cause}")),
                transcript: Some(format!("a new sandbox would not remember this turn, since {cause}")),
            },
            Err(cause) => return Err(cause),
        };
        if self.holds_work != omitted.work.is_some() {
            self.holds_work = omitted.work.is_some();
            self.host.api.hold_work(self.holds_work).await?;
        }
        Ok(omitted.work.or(omitted.transcript))
    }

    /// If the transcript or the bundle cannot be included, the previous checkpoint's copy of it is kept.
    async fn store_checkpoint(&self) -> Result<Omissions, Cause> {
        let api = &self.host.api;
        let previous =
            async || Ok::<_, Cause>(Checkpoint::decode(&api.load_checkpoint().await?).unwrap_or_default());
        let (transcript, transcript_warning) = match self.agent.conversation.export() {
            Ok(transcript) => (transcript, None),
            Err(error) => (
                previous().await?.transcript,
                Some(format!("a new sandbox would not remember this turn, since {error:#}")),
            ),
        };
        let max_bytes =
            MAX_PAYLOAD_BYTES - transcript.as_ref().map_or(0, |transcript| transcript.gzipped.len());
        let (mut bundle, mut work_warning) = self.bundle(max_bytes).await;
        let has_unapplied = self.checkout.has_unapplied_bundle();
        if bundle.is_none() && (work_warning.is_some() || has_unapplied) {
            bundle = previous().await?.bundle.filter(|(_, bytes)| bytes.len() <= max_bytes);
        } else if has_unapplied {
            work_warning = Some(".git/hangar.bundle is not in the checkpoint".into());
        }
        api.save_checkpoint(Checkpoint { transcript, bundle }.encode().into()).await?;
        Ok(Omissions { work: work_warning, transcript: transcript_warning })
    }

    /// Returns a bundle of the unpushed work, if there is any, and a warning if some of that work is not in it.
    async fn bundle(&self, max_bytes: usize) -> (Option<(DispatchId, Vec<u8>)>, Option<String>) {
        let Some(dispatch) = self.unpushed_turn else { return (None, None) };
        self.checkout.clear_locks();
        match timeout(LAST_SAVE_TIMEOUT, self.checkout.bundle(dispatch, max_bytes))
            .await
            .map_err(Into::into)
            .flatten()
        {
            Ok(Some(bundle)) if !self.checkout.bundle_is_complete() => {
                (Some((dispatch, bundle)), Some("files in Git LFS are not in the checkpoint".into()))
            }
            Ok(bundle) => (bundle.map(|bundle| (dispatch, bundle)), None),
            Err(error) => {
                (None, Some(format!("the unpushed work is not in the checkpoint, since {error:#}")))
            }
        }
    }

    pub async fn restore(&mut self, checkpoint: &[u8]) -> anyhow::Result<()> {
        let Checkpoint { transcript, bundle } = Checkpoint::decode(checkpoint)?;
        if let Some(transcript) = transcript {
            self.agent.conversation.import(&transcript)?;
            self.pending_events
                .push(ConsoleEvent::Notice { text: "resumed the conversation in a new sandbox".into() });
        }
        if let Some((dispatch, bundle)) = bundle {
            let text = match self.checkout.unbundle(&bundle).await {
                Ok(()) => {
                    self.unpushed_turn = Some(dispatch);
                    "restored the work that had not been pushed".into()
                }
                Err(error) => format!(
                    "the work that had not been pushed is in .git/hangar.bundle, and could not be applied: {error:#}"
                ),
            };
            self.pending_events.push(ConsoleEvent::Notice { text });
        }
        Ok(())
    }
}
