//! A running turn's inbox, which holds what people send to it, and the questions that the agent puts to them.

use std::cell::Cell;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use hangar_domain::ids::DispatchId;
use hangar_domain::inbox::{InboxItem, Question};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, timeout};

use super::Api;

const MARK_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(2)).with_max_times(60);

pub struct Inbox {
    api: Api,
    dispatch: DispatchId,
    items: Mutex<mpsc::UnboundedReceiver<InboxItem>>,
    /// True while the agent waits for an answer.
    is_waiting: watch::Sender<bool>,
    time_waited: Cell<Duration>,
}

/// Fills an [`Inbox`] from the server's receipts.
pub struct InboxWriter {
    items: mpsc::UnboundedSender<InboxItem>,
    last_number: u32,
}

impl InboxWriter {
    /// The server repeats an item until it is marked as read, so this skips those that it has passed on before.
    pub fn deliver(&mut self, items: Vec<InboxItem>) {
        for item in items {
            if item.number > self.last_number {
                self.last_number = item.number;
                // Sending fails only if the turn is over. The server then makes the item the next turn.
                self.items.send(item).ok();
            }
        }
    }
}

impl Inbox {
    pub fn open(api: &Api, dispatch: DispatchId) -> (Self, InboxWriter) {
        let (sender, items) = mpsc::unbounded_channel();
        let inbox = Self {
            api: api.clone(),
            dispatch,
            items: items.into(),
            is_waiting: watch::Sender::new(false),
            time_waited: Cell::default(),
        };
        (inbox, InboxWriter { items: sender, last_number: 0 })
    }

    /// Waits for the next item. Returns `None` if the server has ended the turn.
    pub async fn next(&self) -> Option<InboxItem> {
        self.items.lock().await.recv().await
    }

    /// Keeps all items in the inbox until the returned guard is dropped.
    pub async fn hold(&self) -> impl Drop {
        self.items.lock().await
    }

    /// Returns an item that has already arrived, if there is one.
    pub async fn take(&self) -> Option<InboxItem> {
        self.items.lock().await.try_recv().ok()
    }

    /// An item that is not marked would run again as the next turn. So this outlasts a bug, and a replica of an earlier
    /// release that lacks the route.
    pub async fn mark_read(&self, number: u32) {
        let path = format!("dispatches/{}/read", self.dispatch);
        let marked = (|| self.api.call::<()>(&path, &number)).retry(MARK_RETRIES);
        if let Err(cause) = marked.when(|cause| cause.reason() != Reason::Revoked).await {
            tracing::warn!("an item of the inbox was not marked as read: {cause}");
        }
    }

    /// Returns the time that was spent waiting for answers since the last call.
    pub fn take_time_waited(&self) -> Duration {
        self.time_waited.take()
    }

    /// Shows a question to people, and stops the turn's clock. `None` withdraws the question and starts the clock.
    pub async fn ask(&self, question: Option<&Question>) -> Result<(), Cause> {
        let asked = self.api.call(&format!("dispatches/{}/question", self.dispatch), &question).await;
        self.is_waiting.send_replace(question.is_some() && asked.is_ok());
        asked
    }

    /// Returns once the turn has run for `limit`, not counting the time that it waited for answers.
    pub async fn time_out(&self, limit: Duration) {
        let (mut left, mut is_waiting) = (limit, self.is_waiting.subscribe());
        loop {
            let paused = Instant::now();
            is_waiting.wait_for(|is_waiting| !is_waiting).await.ok();
            self.time_waited.update(|earlier| earlier + paused.elapsed());
            let resumed = Instant::now();
            if timeout(left, is_waiting.wait_for(|is_waiting| *is_waiting)).await.is_err() {
                return;
            }
            left = left.saturating_sub(resumed.elapsed());
        }
    }
}
