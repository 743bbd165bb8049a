//! A room's server-sent events. Each batch is read from Postgres under the reader's policies, so a stream keeps no
//! state but a number, and any replica can take it over.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use hangar_domain::api::{Presence, Room, RoomEvent};
use hangar_domain::ids::{RoomId, StreamId};
use hangar_store::app::Person;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Web;
use crate::problem::Problem;

/// Also the longest that a lost notification delays anything.
const POLL: Duration = Duration::from_secs(10);
/// Nothing announces that someone has stopped typing.
const POLL_WHILE_TYPING: Duration = Duration::from_secs(2);
const PRESENCE_LASTS: Duration = Duration::from_secs(35);

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Resume {
    /// As Last-Event-ID, which outranks it. With neither, the stream starts now.
    after: Option<i64>,
}

#[derive(Clone, Copy)]
pub enum Update<'a> {
    Event(&'a RoomEvent),
    Presence(&'a Presence),
}

pub fn open(
    web: Web,
    person: Person,
    room: Room,
    (headers, resume): (&HeaderMap, Resume),
    idle: KeepAlive,
    encode: impl Fn(Update) -> Result<Event, Problem> + Send + Sync + 'static,
) -> Result<Response, Problem> {
    let header = headers.get("last-event-id").filter(|id| !id.is_empty());
    let header = header.map(|id| String::from_utf8_lossy(id.as_bytes()).parse()).transpose();
    let header =
        header.map_err(|_| Problem::new("InvalidRequest", "Last-Event-ID is not an event's number"))?;
    // A number beyond the end comes from before a restore of the database.
    let after = header.or(resume.after).filter(|number| *number <= room.last_event);

    let (sender, mut receiver) = mpsc::channel(1);
    let stream =
        Stream { web, person: Arc::new(person), room: room.id, id: StreamId::random(), sender, encode };
    tokio::spawn(async move {
        tokio::select! {
            result = stream.follow(room, after) => {
                // The reader reconnects, and loses nothing.
                result.unwrap_or_else(|problem| tracing::warn!("an event stream broke: {}", problem.detail));
            }
            () = stream.sender.closed() => {}
            () = stream.web.service.shutdown.cancelled() => {}
        }
        stream.person.be_gone(stream.room, stream.id).await.ok();
    });
    let events = futures::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(idle)).into_response())
}

struct Stream<Encode> {
    web: Web,
    person: Arc<Person>,
    room: RoomId,
    id: StreamId,
    sender: mpsc::Sender<Event>,
    encode: Encode,
}

impl<Encode: Fn(Update) -> Result<Event, Problem>> Stream<Encode> {
    async fn follow(&self, room: Room, after: Option<i64>) -> Result<(), Problem> {
        self.person.be_present(self.room, self.id, PRESENCE_LASTS).await?;
        tokio::select! {
            result = self.pass_on_news(room, after) => result,
            result = self.stay_present() => result,
        }
    }

    async fn stay_present(&self) -> Result<(), Problem> {
        loop {
            sleep(POLL).await;
            self.person.be_present(self.room, self.id, PRESENCE_LASTS).await?;
        }
    }

    async fn pass_on_news(&self, room: Room, after: Option<i64>) -> Result<(), Problem> {
        let mut room_changed = self.web.wakeups.subscribe(self.room);
        let mut person_changed = self.web.wakeups.subscribe(self.person.identity().id);
        let mut last = after.unwrap_or(room.last_event);
        if after.is_none() {
            // It gives the reader a number to resume from, even if nothing happens.
            self.send_event(last, &RoomEvent::Room(room)).await?;
        }
        let mut shown = None;
        loop {
            let Some(news) = self.web.readings.news(self.person.clone(), (self.room, last)).await? else {
                self.send(Event::default().event("ended").data("{}")).await;
                return Ok(());
            };
            for (number, event) in &news.events {
                last = *number;
                if let Some(event) = event {
                    self.send_event(last, event).await?;
                }
            }
            let pause = if news.presence.typing.is_empty() { POLL } else { POLL_WHILE_TYPING };
            if shown.as_ref() != Some(&news.presence) {
                shown = Some(news.presence.clone());
                self.send((self.encode)(Update::Presence(&news.presence))?).await;
            }
            if !news.more {
                tokio::select! {
                    _ = room_changed.changed() => {}
                    _ = person_changed.changed() => {}
                    () = sleep(pause) => {}
                }
            }
        }
    }

    async fn send_event(&self, number: i64, event: &RoomEvent) -> Result<(), Problem> {
        self.send((self.encode)(Update::Event(event))?.id(number.to_string())).await;
        Ok(())
    }

    async fn send(&self, event: Event) {
        // If the reader has gone, the whole stream is about to be dropped.
        self.sender.send(event).await.ok();
    }
}
