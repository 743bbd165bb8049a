//! Sends a turn's events to the server, and learns from its receipts whether to stop.

use std::collections::HashSet;
use std::time::Duration;

use hangar_domain::companion::{ConsoleEvent, EventBatch, MAX_EVENTS_PER_BATCH};
use hangar_domain::ids::DispatchId;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::api::Api;

/// An empty batch goes out this often, so that a silent agent can be cancelled too.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// With the server away for longer than this lasts, the agent waits.
const BACKLOG: usize = 256;

pub struct Console {
    events: mpsc::Sender<ConsoleEvent>,
    pub cancelled: CancellationToken,
}

impl Console {
    /// The future does the sending. It ends once the console is dropped and all is sent.
    pub fn open(api: &Api, dispatch: DispatchId) -> (Self, impl Future<Output = ()>) {
        let (events, queue) = mpsc::channel(BACKLOG);
        let cancelled = CancellationToken::new();
        (Self { events, cancelled: cancelled.clone() }, send_all(api, dispatch, queue, cancelled))
    }

    pub async fn note(&self, text: impl Into<String>) {
        self.show(ConsoleEvent::Notice { text: text.into() }).await;
    }

    pub async fn show(&self, event: ConsoleEvent) {
        // If the server has stopped taking events, the turn is being cancelled.
        self.events.send(event).await.ok();
    }
}

async fn send_all(
    api: &Api,
    dispatch: DispatchId,
    mut queue: mpsc::Receiver<ConsoleEvent>,
    cancelled: CancellationToken,
) {
    let mut batch = EventBatch { first_number: 0, events: Vec::new() };
    let mut told = HashSet::new();
    loop {
        let room = MAX_EVENTS_PER_BATCH - batch.events.len();
        if timeout(HEARTBEAT, queue.recv_many(&mut batch.events, room)).await == Ok(0)
            && batch.events.is_empty()
        {
            return;
        }
        let receipt = match api.add_events(dispatch, &batch).await {
            Ok(receipt) => receipt,
            Err(cause) => {
                tracing::warn!("the server takes no more events: {cause}");
                return cancelled.cancel();
            }
        };
        if receipt.cancel {
            cancelled.cancel();
        }
        batch.first_number += batch.events.drain(..).count() as u32;
        let fresh = receipt.notices.into_iter().filter(|notice| told.insert(notice.clone()));
        batch.events.extend(fresh.take(MAX_EVENTS_PER_BATCH - 1).map(|text| ConsoleEvent::Notice { text }));
    }
}
