//! Follows a room's events, and resumes after the last one whenever the connection is lost.

use eventsource_stream::Eventsource;
use futures::StreamExt;
use futures::stream::BoxStream;
use hangar_domain::api::{ConsoleEntry, Dispatch, Message, Room};
use hangar_domain::ids::RoomId;
use reqwest::Method;
use serde_json::from_str;

use crate::transport::{FIRST_PAUSE, Repeat};
use crate::{Client, Object, Result};

#[derive(Debug)]
pub enum Event {
    Message(Box<Message>),
    Dispatch(Box<Object<Dispatch>>),
    Console(ConsoleEntry),
    Room(Box<Room>),
}

pub struct Events {
    client: Client,
    room: RoomId,
    last: String,
    connection: Option<BoxStream<'static, eventsource_stream::Event>>,
}

impl Client {
    /// Follows the events that come after the room's `last_event`.
    pub fn events(&self, room: &Room) -> Events {
        Events { client: self.clone(), room: room.id, last: room.last_event.to_string(), connection: None }
    }
}

impl Events {
    /// Waits for the next event. Cancelling this loses none.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            let connection = match &mut self.connection {
                Some(connection) => connection,
                None => self.connection.insert(connect(&self.client, self.room, &self.last).await?),
            };
            // The server also ends a stream if its reader has lost access. Connecting again then gives the reason.
            let Some(sent) = connection.next().await else {
                self.connection = None;
                tokio::time::sleep(FIRST_PAUSE).await;
                continue;
            };
            if !sent.id.is_empty() {
                self.last = sent.id;
            }
            return Ok(match sent.event.as_str() {
                "message" => Event::Message(from_str(&sent.data)?),
                "dispatch" => Event::Dispatch(from_str(&sent.data)?),
                "room" => Event::Room(from_str(&sent.data)?),
                // A newer server may send kinds of console event that this build does not know.
                "console" if let Ok(entry) = from_str(&sent.data) => Event::Console(entry),
                _ => continue,
            });
        }
    }
}

async fn connect(
    client: &Client,
    room: RoomId,
    last: &str,
) -> Result<BoxStream<'static, eventsource_stream::Event>> {
    let request =
        || client.request(Method::GET, &format!("rooms/{room}/events")).header("last-event-id", last);
    let response = client.persist(Repeat::Safe, || client.send(request())).await?;
    Ok(response.bytes_stream().eventsource().scan((), |(), event| std::future::ready(event.ok())).boxed())
}
