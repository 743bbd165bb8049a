//! Lets event streams share database reads. Streams at the same position in a room queue up, and one read answers all
//! those whose people, according to Postgres, may see exactly the same events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hangar_domain::ids::RoomId;
use hangar_store::app::{News, Person};
use tokio::sync::oneshot;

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
                    first.person.news(position.0, position.1, &others).await.map(|news| news.map(Arc::new));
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
