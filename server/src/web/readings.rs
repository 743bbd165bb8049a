//! Streams that wait for the same events of a room take turns to read, and share what Postgres says they may.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hangar_domain::ids::RoomId;
use hangar_store::app::{News, Person};
use tokio::sync::oneshot;

/// A room, and the number of the last event that was read.
type Place = (RoomId, i64);
type Answer = hangar_store::Result<Option<Arc<News>>>;

struct Reader {
    person: Arc<Person>,
    answer: oneshot::Sender<Answer>,
}

/// A place is listed for as long as a task reads for it.
#[derive(Default)]
pub struct Readings(Mutex<HashMap<Place, Vec<Reader>>>);

impl Readings {
    /// As [`Person::news`], and from a read that starts after this call.
    pub async fn news(self: &Arc<Self>, person: Arc<Person>, place: Place) -> Answer {
        let (answer, answered) = oneshot::channel();
        self.waiting()
            .entry(place)
            .or_insert_with(|| {
                tokio::spawn(self.clone().serve(place));
                Vec::new()
            })
            .push(Reader { person, answer });
        answered.await.unwrap_or(Ok(None))
    }

    async fn serve(self: Arc<Self>, place: Place) {
        // Lets the others who were woken with the first join it.
        tokio::task::yield_now().await;
        while let Some(mut readers) = self.take(place) {
            while let Some(first) = readers.pop() {
                let others = Vec::from_iter(readers.iter().map(|reader| &*reader.person));
                let answer =
                    first.person.news(place.0, place.1, &others).await.map(|news| news.map(Arc::new));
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

    fn take(&self, place: Place) -> Option<Vec<Reader>> {
        let mut waiting = self.waiting();
        let readers = waiting.remove(&place).filter(|readers| !readers.is_empty())?;
        waiting.insert(place, Vec::new());
        Some(readers)
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Place, Vec<Reader>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
