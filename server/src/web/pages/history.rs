//! Chooses the messages that a room's page starts with, and serves more of them in either direction.

use askama::Template;
use axum::response::Html;
use hangar_domain::api::{AuthorKind, Identity, Message, Page, Paging, Room};
use hangar_store::app::Person;
use serde::Deserialize;

use super::shell::PageResult;
use super::view;
use crate::compute;
use crate::problem::{Problem, Query};
use crate::render::Budget;
use crate::web::visible::InRoom;

/// How many messages are shown above the one at which a page opens.
const LEAD_IN: u16 = 10;
const LATER_PER_PAGE: u16 = 100;

/// Some of a room's messages, oldest first. Buttons stand where messages are left out.
#[derive(Template)]
#[template(path = "room/history.html")]
pub struct History<'a> {
    me: &'a Identity,
    room: &'a Room,
    /// The cursor for the messages before `messages`.
    earlier: Option<String>,
    messages: Vec<Message>,
    /// The query for the messages between `messages` and `newest`.
    gap: Option<String>,
    newest: Vec<Message>,
    budget: Budget,
}

impl<'a> History<'a> {
    fn empty(person: &'a Person, room: &'a Room) -> Self {
        let (messages, newest) = (Vec::new(), Vec::new());
        Self {
            me: person.identity(),
            room,
            earlier: None,
            messages,
            gap: None,
            newest,
            budget: Budget::default(),
        }
    }

    /// Reads the newest messages. If the one numbered `at` is older than those, this also reads those around it.
    pub async fn opening_at(
        person: &'a Person,
        room: &'a Room,
        at: Option<i64>,
        limit: Option<u16>,
    ) -> Result<Self, Problem> {
        let mut history = Self::empty(person, room);
        history.add_earlier(person.messages(room.id, &Paging { cursor: None, limit }).await??);
        let oldest = history.messages.first().map_or(0, |message| message.number);
        if let Some(at) = at.filter(|at| (1..oldest).contains(at) && history.earlier.is_some()) {
            history.newest = std::mem::take(&mut history.messages);
            let lead_in = Paging { cursor: Some(at.to_string()), limit: Some(LEAD_IN) };
            history.add_earlier(person.messages(room.id, &lead_in).await??);
            history.add_later(person, &Gap { after: at - 1, before: oldest }).await?;
        }
        Ok(history)
    }

    fn add_earlier(&mut self, newest_first: Page<Message>) {
        self.earlier = newest_first.next;
        self.messages.extend(newest_first.items.into_iter().rev());
    }

    async fn add_later(&mut self, person: &Person, Gap { after, before }: &Gap) -> Result<(), Problem> {
        let paging = Paging { cursor: Some(after.to_string()), limit: Some(LATER_PER_PAGE) };
        let page = person.messages_forwards(self.room.id, *before, &paging).await??;
        self.gap = page.next.map(|after| format!("after={after}&before={before}"));
        self.messages.extend(page.items);
        Ok(())
    }
}

/// The numbers of the messages on both sides of those that a page has left out.
#[derive(Deserialize)]
#[serde(default)]
pub struct Gap {
    after: i64,
    before: i64,
}

impl Default for Gap {
    fn default() -> Self {
        Self { after: 0, before: i64::MAX }
    }
}

pub async fn earlier(InRoom(person, room): InRoom, Query(paging): Query<Paging>) -> PageResult {
    let mut part = History::empty(&person, &room);
    part.add_earlier(person.messages(room.id, &paging).await??);
    Ok(Html(compute::run(|| part.render()).await?))
}

pub async fn later(InRoom(person, room): InRoom, Query(gap): Query<Gap>) -> PageResult {
    let mut part = History::empty(&person, &room);
    part.add_later(&person, &gap).await?;
    Ok(Html(compute::run(|| part.render()).await?))
}
