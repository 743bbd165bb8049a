//! Saves checkpoints, which carry a session's conversation and unpushed work from one sandbox to the next.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::host::Host;
use crate::agent::Conversation;
use crate::checkout::Checkout;
use crate::checkpoint::{Checkpoint, MAX_PAYLOAD_BYTES, Work};

/// The pause between checkpoints while a turn runs. With the time that one takes, it bounds what a lost pod loses.
const INTERVAL: Duration = Duration::from_secs(20);
/// This leaves part of a pod's 60-second grace period for the upload and the report.
const LAST_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(25);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Checkpoints<'a> {
    host: &'a Host,
    /// `None` for a job, whose conversation no one continues.
    conversation: Option<Arc<dyn Conversation>>,
    /// The hash of the checkpoint that this sandbox stored last.
    stored: Cell<Option<u64>>,
    holds_work: Cell<bool>,
    /// Earlier work that could not be restored. It goes back into every checkpoint that has no newer work.
    pub unapplied: Option<(DispatchId, Work)>,
}

/// What a checkpoint lacks, as warnings for people to read.
#[derive(Default)]
struct Omissions {
    work: Option<String>,
    transcript: Option<String>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(host: &'a Host, conversation: Option<Arc<dyn Conversation>>) -> Self {
        Self { host, conversation, stored: Cell::default(), holds_work: Cell::default(), unapplied: None }
    }

    /// True if some work exists only on this disk: it is neither on the forge nor in the checkpoint.
    pub fn holds_work(&self) -> bool {
        self.holds_work.get()
    }

    /// Runs `work`, and saves a checkpoint at intervals meanwhile.
    pub async fn during<T>(
        &self,
        checkout: &Checkout,
        dispatch: DispatchId,
        work: impl Future<Output = T>,
    ) -> T {
        let done = CancellationToken::new();
        let work = async {
            let _done = done.drop_guard_ref();
            work.await
        };
        let saving = async {
            let next = async || {
                sleep(INTERVAL).await;
                self.build(checkout, Some(dispatch)).await
            };
            // An upload is never abandoned, because it could then arrive after a later one.
            while self.host.is_ephemeral
                && let Some(built) = done.run_until_cancelled(next()).await
            {
                let stored = async {
                    let (checkpoint, omitted) = built?;
                    // The server learns of an omission first, so that it never claims to have kept too much.
                    self.report_held_work(self.holds_work() || omitted.work.is_some()).await?;
                    self.store(checkpoint).await?;
                    self.report_held_work(omitted.work.is_some()).await
                };
                if let Err(cause) = stored.await {
                    tracing::warn!("a checkpoint during the turn failed: {cause}");
                }
            }
        };
        tokio::join!(work, saving).0
    }

    /// Saves a checkpoint, and tells the server if some work exists only on this disk. `unsaved` is the last turn, if
    /// the checkout has work that the forge lacks. Returns a warning about whatever was left out.
    pub async fn save(
        &self,
        checkout: &Checkout,
        unsaved: Option<DispatchId>,
    ) -> Result<Option<String>, Cause> {
        if !self.host.is_ephemeral {
            return Ok(None);
        }
        let stored = async {
            let (checkpoint, omitted) = self.build(checkout, unsaved).await?;
            self.store(checkpoint).await.map(|()| omitted)
        };
        let omitted = match stored.await {
            Ok(omitted) => omitted,
            Err(cause) if cause.reason() == Reason::Revoked => return Err(cause),
            // The sandbox carries on, since ending it would lose whatever the checkpoint was meant to keep.
            Err(cause) => Omissions {
                work: unsaved.map(|_| format!("the unpushed work is not in the checkpoint, since {cause}")),
                transcript: Some(format!("a new sandbox would not remember this turn, since {cause}")),
            },
        };
        self.report_held_work(omitted.work.is_some()).await?;
        Ok(omitted.work.or(omitted.transcript))
    }

    pub async fn report_held_work(&self, holds_work: bool) -> Result<(), Cause> {
        if self.holds_work.replace(holds_work) != holds_work {
            self.host.api.hold_work(holds_work).await?;
        }
        Ok(())
    }

    /// Saves the unpushed work of a session that was closed in the middle of a turn.
    pub async fn save_final(&self, checkout: &Checkout, dispatch: DispatchId) {
        if !self.host.is_ephemeral {
            return;
        }
        // An empty body tells the server to keep the last checkpoint.
        let content = match timeout(LAST_SNAPSHOT_TIMEOUT, checkout.snapshot(MAX_PAYLOAD_BYTES)).await {
            Ok(Ok(snapshot)) => {
                Checkpoint { transcript: None, work: snapshot.work.map(|work| (dispatch, work)) }.encode()
            }
            _ => Vec::new(),
        };
        if let Err(cause) = self.host.api.save_final_checkpoint(content.into()).await {
            tracing::warn!("the final checkpoint was refused: {cause}");
        }
    }

    pub async fn store(&self, checkpoint: Checkpoint) -> Result<(), Cause> {
        let (content, mut hasher) = (checkpoint.encode(), DefaultHasher::new());
        hasher.write(&content);
        if self.stored.get() != Some(hasher.finish()) {
            self.stored.set(None);
            self.host.api.save_checkpoint(content.into()).await?;
            self.stored.set(Some(hasher.finish()));
        }
        Ok(())
    }

    /// If the transcript or the work cannot be included, the previous checkpoint's copy of it is kept.
    async fn build(
        &self,
        checkout: &Checkout,
        unsaved: Option<DispatchId>,
    ) -> Result<(Checkpoint, Omissions), Cause> {
        let previous = async || {
            Ok::<_, Cause>(Checkpoint::decode(&self.host.api.load_checkpoint().await?).unwrap_or_default())
        };
        let (mut checkpoint, mut omitted) = (Checkpoint::default(), Omissions::default());
        if let Some(conversation) = self.conversation.clone() {
            match tokio::task::spawn_blocking(move || conversation.export())
                .await
                .map_err(Into::into)
                .flatten()
            {
                Ok(transcript) => checkpoint.transcript = transcript,
                Err(error) => {
                    checkpoint.transcript = previous().await?.transcript;
                    omitted.transcript =
                        Some(format!("a new sandbox would not remember this turn, since {error:#}"));
                }
            }
        }
        let max_bytes = MAX_PAYLOAD_BYTES
            - checkpoint.transcript.as_ref().map_or(0, |transcript| transcript.gzipped.len());
        if let Some(dispatch) = unsaved {
            let limit =
                if self.host.stopping.is_cancelled() { LAST_SNAPSHOT_TIMEOUT } else { SNAPSHOT_TIMEOUT };
            match timeout(limit, checkout.snapshot(max_bytes)).await.context("git took too long").flatten() {
                Ok(snapshot) => {
                    (checkpoint.work, omitted.work) =
                        (snapshot.work.map(|work| (dispatch, work)), snapshot.warning)
                }
                Err(error) => {
                    omitted.work =
                        Some(format!("the unpushed work is not in the checkpoint, since {error:#}"))
                }
            }
        }
        let fits = |(_, work): &(DispatchId, Work)| work.bundle.len() <= max_bytes;
        if checkpoint.work.is_none() && omitted.work.is_some() {
            checkpoint.work = previous().await?.work.filter(fits);
        } else if let Some(unapplied) = self.unapplied.as_ref().filter(|_| checkout.has_unapplied_bundle()) {
            if checkpoint.work.is_none() && fits(unapplied) {
                checkpoint.work = Some(unapplied.clone());
            } else {
                omitted.work = Some(".git/hangar.bundle is not in the checkpoint".into());
            }
        }
        Ok((checkpoint, omitted))
    }
}
