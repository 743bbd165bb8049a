//! A room's server-sent events. Each batch is read from Postgres under the reader's row-level security policies. A
//! stream's only state is its last event number, so any replica can resume it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use hangar_domain::api::{Presence, Room, RoomEvent};
use hangar_domain::ids::{RoomId, StreamId};
use hangar_domain::reason::Reason;
use hangar_store::app::Person;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Web;
use super::shared_reads::formatted_bytes;
use crate::compute;
use crate::problem::Problem;

/// How often a stream polls for events and renews its presence. A lost notification delays an event by at most this
/// long.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// Streams poll faster while someone is typing, because no notification is sent when they stop.
const TYPING_POLL_INTERVAL: Duration = Duration::from_secs(2);
const PRESENCE_TTL: Duration = Duration::from_secs(35);

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Resume {
    /// Resume after the event with this number. The `Last-Event-ID` header takes precedence. With neither, the stream
    /// starts at the present.
    after: Option<i64>,
}

#[derive(Clone, Copy)]
pub enum Update<'a> {
    Event(&'a RoomEvent),
    Presence(&'a Presence),
}

/// Starts a room's event stream. `encode` turns each update into the event that is sent.
pub fn open(
    web: Web,
    person: Person,
    room: Room,
    (headers, resume): (&HeaderMap, Resume),
    keep_alive: KeepAlive,
    encode: impl Fn(Update) -> Result<Event, Problem> + Send + Sync + 'static,
) -> Result<Response, Problem> {
    let header = headers.get("last-event-id").filter(|id| !id.is_empty());
    let header = header.map(|id| String::from_utf8_lossy(id.as_bytes()).parse()).transpose();
    let header =
        header.map_err(|_| Problem::new(Reason::InvalidRequest, "Last-Event-ID is not an event's number"))?;
    // Ignore a number past the room's last event: the client got it before the database was restored from a backup.
    let after = header.or(resume.after).filter(|number| *number <= room.last_event);

    let slot = web.open_streams.take(person.identity().id, web.rates.open_streams)?;
    let (sender, mut receiver) = mpsc::channel(1);
    let stream =
        Stream { web, person: Arc::new(person), room: room.id, id: StreamId::random(), sender, encode };
    tokio::spawn(async move {
        tokio::select! {
            result = stream.follow(room, after) => {
                // Logging is enough: the client reconnects and resumes, so it loses no events.
                result.unwrap_or_else(|problem| tracing::warn!("an event stream broke: {}", problem.detail));
            }
            () = stream.sender.closed() => {}
            () = stream.web.service.shutdown.cancelled() => {}
        }
        stream.person.be_gone(stream.room, stream.id).await.ok();
        drop(slot);
    });
    let events = futures::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(keep_alive)).into_response())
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
        self.person.be_present(self.room, self.id, PRESENCE_TTL).await?;
        tokio::select! {
            result = self.forward_events(room, after) => result,
            result = self.renew_presence() => result,
        }
    }

    async fn renew_presence(&self) -> Result<(), Problem> {
        loop {
            sleep(POLL_INTERVAL).await;
            self.person.be_present(self.room, self.id, PRESENCE_TTL).await?;
        }
    }

    async fn forward_events(&self, room: Room, after: Option<i64>) -> Result<(), Problem> {
        let mut room_changed = self.web.wakeups.subscribe(self.room);
        let mut person_changed = self.web.wakeups.subscribe(self.person.identity().id);
        let mut last = after.unwrap_or(room.last_event);
        if after.is_none() {
            // Send the room first, so that the client has an event number to resume from even if nothing else
            // happens.
            self.send_event(last, &RoomEvent::Room(room)).await?;
        }
        let mut sent_presence = None;
        loop {
            let Some(news) = self.web.shared_reads.news(self.person.clone(), (self.room, last)).await? else {
                self.send(Event::default().event("ended").data("{}")).await;
                return Ok(());
            };
            for (number, event) in &news.events {
                last = *number;
                if let Some(event) = event {
                    self.send_event(last, event).await?;
                }
            }
            let pause = if news.presence.typing.is_empty() { POLL_INTERVAL } else { TYPING_POLL_INTERVAL };
            if sent_presence.as_ref() != Some(&news.presence) {
                sent_presence = Some(news.presence.clone());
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
        let encoded = compute::run_on(formatted_bytes(event), || (self.encode)(Update::Event(event))).await?;
        self.send(encoded.id(number.to_string())).await;
        Ok(())
    }

    async fn send(&self, event: Event) {
        // Sending fails only if the client has disconnected, and then the whole stream is about to be dropped.
        self.sender.send(event).await.ok();
    }
}
