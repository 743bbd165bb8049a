//! Carries a session from one sandbox to the next.

use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use tokio::time::timeout;

use crate::checkpoint::{Checkpoint, ROOM};
use crate::session::{LAST_SAVE_TIMEOUT, Workbench};

impl Workbench<'_> {
    /// Gives what it had to leave out. In the place of that, the last checkpoint's part stays.
    pub async fn checkpoint(&mut self) -> Result<Option<String>, Cause> {
        if !self.host.is_passing {
            return Ok(None);
        }
        let api = &self.host.api;
        let last =
            async || Ok::<_, Cause>(Checkpoint::decode(&api.load_checkpoint().await?).unwrap_or_default());
        let (transcript, forgotten) = match self.agent.conversation.export() {
            Ok(transcript) => (transcript, None),
            Err(error) => (
                last().await?.transcript,
                Some(format!("a new sandbox would not remember this turn, since {error:#}")),
            ),
        };
        let room = ROOM - transcript.as_ref().map_or(0, |transcript| transcript.gzipped.len());
        let (mut bundle, mut unsafe_work) = self.bundle(room).await;
        let has_unapplied = self.checkout.has_unapplied_bundle();
        if bundle.is_none() && (unsafe_work.is_some() || has_unapplied) {
            bundle = last().await?.bundle.filter(|(_, bytes)| bytes.len() <= room);
        } else if has_unapplied {
            unsafe_work = Some(".git/hangar.bundle is not in the checkpoint".into());
        }
        api.save_checkpoint(Checkpoint { transcript, bundle }.encode().into()).await?;
        if self.holds_work != unsafe_work.is_some() {
            self.holds_work = unsafe_work.is_some();
            api.hold_work(self.holds_work).await?;
        }
        Ok(unsafe_work.or(forgotten))
    }

    async fn bundle(&self, room: usize) -> (Option<(DispatchId, Vec<u8>)>, Option<String>) {
        let Some(dispatch) = self.unsaved else { return (None, None) };
        self.checkout.clear_locks();
        match timeout(LAST_SAVE_TIMEOUT, self.checkout.bundle(dispatch, room))
            .await
            .map_err(Into::into)
            .flatten()
        {
            Ok(Some(bundle)) if !self.checkout.bundles_whole() => {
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
            self.opening
                .push(ConsoleEvent::Notice { text: "resumed the conversation in a new sandbox".into() });
        }
        if let Some((dispatch, bundle)) = bundle {
            let text = match self.checkout.unbundle(&bundle).await {
                Ok(()) => {
                    self.unsaved = Some(dispatch);
                    "restored the work that had not been pushed".into()
                }
                Err(error) => format!(
                    "the work that had not been pushed is in .git/hangar.bundle, and could not be applied: {error:#}"
                ),
            };
            self.opening.push(ConsoleEvent::Notice { text });
        }
        Ok(())
    }
}
