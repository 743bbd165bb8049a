//! Lets event streams share database reads. Streams at the same position in a room queue up, and one read answers all
//! those whose people, according to Postgres, may see exactly the same events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hangar_domain::api::RoomEvent;
use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::RoomId;
use hangar_store::app::{News, Person};
use tokio::sync::oneshot;

const MAX_BATCH_BYTES: usize = 256 * 1024;

/// A room, and the number of the last event that was read.
type Position = (RoomId, i64);
type Answer = hangar_store::Result<Option<Arc<News>>>;

struct Reader {
    person: Arc<Person>,
    answer: oneshot::Sender<Answer>,
}

/// The streams that are waiting at each position. A position has an entry for as long as a task is serving it.
#[derive(Default)]
pub struct SharedReads(Mutex<HashMap<Position, Vec<Reader>>>);

impl SharedReads {
    /// Like [`Person::news`], but may share the read. That read always starts after this call, so it is never stale.
    pub async fn news(self: &Arc<Self>, person: Arc<Person>, position: Position) -> Answer {
        let (answer, answered) = oneshot::channel();
        self.waiting()
            .entry(position)
            .or_insert_with(|| {
                tokio::spawn(self.clone().serve(position));
                Vec::new()
            })
            .push(Reader { person, answer });
        answered.await.unwrap_or(Ok(None))
    }

    async fn serve(self: Arc<Self>, position: Position) {
        // Yield, so that other streams that the same notification woke can join the first read.
        tokio::task::yield_now().await;
        while let Some(mut readers) = self.take(position) {
            while let Some(first) = readers.pop() {
                let others = Vec::from_iter(readers.iter().map(|reader| &*reader.person));
                let answer =
                    first.person.news(position.0, position.1, &others).await.map(|news| news.map(shortened));
                if let Ok(Some(news)) = &answer {
                    for &same in news.also_for.iter().rev() {
                        readers.swap_remove(same).answer.send(Ok(Some(news.clone()))).ok();
                    }
                }
                first.answer.send(answer).ok();
                readers.retain(|reader| !reader.answer.is_closed());
            }
        }
    }

    /// Takes the readers that are waiting at a position. If there are none, removes its entry, which ends its task.
    fn take(&self, position: Position) -> Option<Vec<Reader>> {
        let mut waiting = self.waiting();
        let readers = waiting.remove(&position).filter(|readers| !readers.is_empty())?;
        waiting.insert(position, Vec::new());
        Some(readers)
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Position, Vec<Reader>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Leaves the end of a large batch for the next read, since a stalled stream keeps its batch in memory.
fn shortened(mut news: News) -> Arc<News> {
    let mut bytes = 0;
    let is_within_limit = |(_, event): &&(i64, Option<RoomEvent>)| {
        let before = bytes;
        bytes += event.as_ref().map_or(0, formatted_bytes);
        before < MAX_BATCH_BYTES
    };
    let kept = news.events.iter().take_while(is_within_limit).count();
    news.more |= kept < news.events.len();
    news.events.truncate(kept);
    Arc::new(news)
}

/// The size of the event's text that a page shows as Markdown or as a diff.
pub fn formatted_bytes(event: &RoomEvent) -> usize {
    match event {
        RoomEvent::Message(message) | RoomEvent::Changed(message) => message.body.len(),
        RoomEvent::Console(entry) => match &entry.event {
            ConsoleEvent::Text { text }
            | ConsoleEvent::Diff { text }
            | ConsoleEvent::ToolCall { input: text, .. }
            | ConsoleEvent::ToolResult { output: text, .. } => text.len(),
            ConsoleEvent::TextDelta { .. } | ConsoleEvent::Notice { .. } | ConsoleEvent::Context { .. } => 0,
        },
        _ => 0,
    }
}
