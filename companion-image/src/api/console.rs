//! Sends a turn's console events to the server, whose responses carry cancellations and the turn's inbox.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use hangar_domain::companion::{ConsoleEvent, EventBatch, EventReceipt, MAX_EVENTS_PER_BATCH, TurnState};
use hangar_domain::ids::DispatchId;
use hangar_domain::mask::Mask;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Api;
use super::inbox::{Inbox, InboxWriter};

/// While the server cannot say when there is news, an empty batch is sent this often, so that a cancellation still arrives.
const HEARTBEAT: Duration = Duration::from_secs(1);
const HEARTBEATS_BEFORE_NEXT_POLL: usize = 30;
/// Only a receipt can say that a turn was cancelled. If the server answers with errors for this long, the turn is
/// stopped, since no one else could stop it.
const MAX_TIME_WITHOUT_RECEIPT: Duration = Duration::from_secs(120);
/// If the server takes longer than this to answer, the console says so afterwards.
const NOTABLE_WAIT: Duration = Duration::from_secs(15);
/// How many events can be queued. If the server is unreachable and the queue fills, the agent has to wait.
const BACKLOG: usize = 256;

pub struct Console {
    events: mpsc::Sender<ConsoleEvent>,
    pub inbox: Inbox,
    pub mask: Mask,
    pub cancelled: CancellationToken,
    /// Cancelled, together with `cancelled`, if the server has ended the turn or the whole session.
    pub revoked: CancellationToken,
}

impl Console {
    /// Returns the console and a future that sends its events. The future ends once the console is dropped and every
    /// event is sent.
    pub fn open(api: &Api, dispatch: DispatchId) -> (Self, impl Future<Output = ()>) {
        let (events, queue) = mpsc::channel(BACKLOG);
        let revoked = CancellationToken::new();
        let cancelled = revoked.child_token();
        let (inbox, writer) = Inbox::open(api, dispatch);
        let console = Self {
            events,
            inbox,
            mask: api.mask.clone(),
            cancelled: cancelled.clone(),
            revoked: revoked.clone(),
        };
        let sending = async move {
            let has_news = Notify::new();
            tokio::select! {
                () = send_all(api, dispatch, queue, &has_news, writer, cancelled, revoked) => {}
                never = watch_for_news(api, dispatch, &has_news) => match never {},
            }
        };
        (console, sending)
    }

    pub async fn note(&self, text: impl Into<String>) {
        self.show(ConsoleEvent::Notice { text: text.into() }).await;
    }

    pub async fn show(&self, event: ConsoleEvent) {
        // Sending fails only if the server has stopped accepting events, and then the turn is already being cancelled.
        self.events.send(event).await.ok();
    }
}

/// Notifies `has_news` whenever a receipt would say something new.
async fn watch_for_news(api: &Api, dispatch: DispatchId, has_news: &Notify) -> Infallible {
    let mut seen = TurnState::default();
    loop {
        match api.await_news(dispatch, seen).await {
            Ok(state) if state == seen => {}
            Ok(state) => {
                seen = state;
                has_news.notify_one();
            }
            // The turn has ended, which a receipt will confirm, or the server is of a release that lacks this route.
            Err(_) => {
                for _ in 0..HEARTBEATS_BEFORE_NEXT_POLL {
                    has_news.notify_one();
                    sleep(HEARTBEAT).await;
                }
            }
        }
    }
}

async fn send_all(
    api: &Api,
    dispatch: DispatchId,
    mut queue: mpsc::Receiver<ConsoleEvent>,
    has_news: &Notify,
    mut inbox: InboxWriter,
    cancelled: CancellationToken,
    revoked: CancellationToken,
) {
    let mut batch = EventBatch { first_number: 0, events: Vec::new() };
    let mut failing_since = None;
    let mut shown_notices = HashSet::new();
    loop {
        let capacity = MAX_EVENTS_PER_BATCH - batch.events.len();
        let has_more_to_send = !batch.events.is_empty() || failing_since.is_some();
        let received = tokio::select! {
            biased;
            received = queue.recv_many(&mut batch.events, capacity) => Some(received),
            () = has_news.notified() => None,
            () = sleep(HEARTBEAT), if has_more_to_send => None,
        };
        if received == Some(0) && batch.events.is_empty() {
            return;
        }
        let sent = Instant::now();
        let mut receipt = match send(api, dispatch, &batch).await {
            Ok(receipt) => {
                failing_since = None;
                receipt
            }
            Err(cause) if matches!(cause.reason(), Reason::Revoked | Reason::NotClaimed) => {
                tracing::warn!("the server takes no more events: {cause}");
                return revoked.cancel();
            }
            // A gap in the console is better than a lost turn.
            Err(cause) => {
                tracing::warn!("some console events were not stored: {cause}");
                EventReceipt {
                    cancel: failing_since.get_or_insert_with(Instant::now).elapsed()
                        > MAX_TIME_WITHOUT_RECEIPT,
                    notices: vec![format!("part of this console is missing, since {cause}")],
                    inbox: Vec::new(),
                }
            }
        };
        if sent.elapsed() > NOTABLE_WAIT {
            let seconds = sent.elapsed().as_secs();
            receipt.notices.push(format!("waited {seconds} s for Hangar's server or its database"));
        }
        if receipt.cancel {
            cancelled.cancel();
        }
        inbox.deliver(receipt.inbox);
        batch.first_number += batch.events.drain(..).count() as u32;
        let fresh = receipt.notices.into_iter().filter(|notice| shown_notices.insert(notice.clone()));
        batch.events.extend(fresh.take(MAX_EVENTS_PER_BATCH - 1).map(|text| ConsoleEvent::Notice { text }));
    }
}

/// Sends a batch. The first release's server rejects a whole batch if one event is of a kind that it does not know, so
/// a rejected batch is sent again one event at a time, without those that are rejected.
async fn send(api: &Api, dispatch: DispatchId, batch: &EventBatch) -> Result<EventReceipt, Cause> {
    let is_rejected = |answer: &Result<EventReceipt, Cause>| {
        answer.as_ref().is_err_and(|cause| cause.reason() == Reason::InvalidRequest)
    };
    let answer = api.add_events(dispatch, batch).await;
    if !is_rejected(&answer) {
        return answer;
    }
    for (first_number, event) in (batch.first_number..).zip(&batch.events) {
        let answer =
            api.add_events(dispatch, &EventBatch { first_number, events: vec![event.clone()] }).await;
        if !is_rejected(&answer) {
            answer?;
        }
    }
    api.add_events(dispatch, &EventBatch { first_number: batch.first_number, events: Vec::new() }).await
}
