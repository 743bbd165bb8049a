//! Routes each Postgres notification to only the tasks that are waiting on its session, room or person.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hangar_store::hints::Hint;
use tokio::sync::watch;

/// The topic that is woken while the database cannot be reached.
pub const OUTAGE: &str = "outage";

type Senders = HashMap<String, watch::Sender<()>>;

#[derive(Default)]
pub struct Wakeups(Mutex<Senders>);

impl Wakeups {
    pub fn subscribe(&self, id: impl ToString) -> watch::Receiver<()> {
        let mut senders = self.senders();
        // Remove unused channels only when the map is about to grow, which keeps the amortised cost per call
        // constant.
        if senders.len() == senders.capacity() {
            senders.retain(|_, sender| !sender.is_closed());
        }
        senders.entry(id.to_string()).or_default().subscribe()
    }

    pub fn wake(&self, hint: Hint<'_>) {
        let senders = self.senders();
        match hint {
            Hint::Work(id) | Hint::Stream(id) => {
                senders.get(id).into_iter().for_each(|sender| sender.send_replace(()))
            }
            Hint::Interrupted => senders.get(OUTAGE).into_iter().for_each(|sender| sender.send_replace(())),
            _ => senders.values().for_each(|sender| sender.send_replace(())),
        }
    }

    fn senders(&self) -> MutexGuard<'_, Senders> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
