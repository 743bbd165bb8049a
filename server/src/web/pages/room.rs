//! A room's page, and the fragments that keep it up to date. A script puts each fragment in place by its element id.

use askama::Template;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::response::sse::{Event, KeepAlive};
use hangar_domain::api::{
    AuthorKind, Dispatch, Identity, Member, Message, Paging, Presence, Room, RoomEvent, RoomRole,
    RosterEntry, Setup,
};
use hangar_domain::forge::Forge;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::DispatchPhase;

use super::history::History;
use super::shell::{PageResult, Shell};
use super::{console, view};
use crate::problem::{Problem, Query};
use crate::render::Budget;
use crate::web::Web;
use crate::web::stream::{self, Resume, Update};
use crate::web::visible::InRoom;

const MAX_NAMES: u16 = 500;

#[derive(Template)]
#[template(path = "room/page.html")]
struct RoomPage<'a> {
    me: &'a Identity,
    room: &'a Room,
    history: History<'a>,
    /// The number of the message above which "New" stands.
    first_unread: Option<i64>,
    /// The number of the message at which the page opens. Without one, it opens at the end.
    at: Option<i64>,
    console: Option<String>,
    setup: Setup,
    /// The dispatches that may have a card above the composer.
    cards: Vec<Dispatch>,
}

#[derive(serde::Deserialize)]
pub struct Place {
    turn: Option<DispatchId>,
    /// The number of the message to show. Links from earlier releases give it as `cursor`.
    #[serde(alias = "cursor")]
    at: Option<i64>,
    /// How many of the newest messages to show.
    limit: Option<u16>,
}

pub async fn page(shell: Shell, InRoom(person, room): InRoom, Query(query): Query<Place>) -> PageResult {
    // Everything below is read after the room, so a stream that starts from `room.last_event` misses no change.
    let is_known = room.following || room.read_to > 0;
    let first_unread = if is_known && room.unread > 0 { person.first_unread(&room).await? } else { None };
    let at = query.at.or(first_unread);
    let history = History::opening_at(&person, &room, at, query.limit).await?;
    let dispatch = match (query.turn, &room.session) {
        (Some(id), _) => person.dispatch(id).await?.filter(|dispatch| dispatch.room_id == room.id),
        (None, Some(session)) => person.current_dispatch(session.id).await?,
        (None, None) if room.repository.is_some() => person.latest_job(room.id).await?,
        (None, None) => None,
    };
    let (mut console, mut setup) = (None, Setup::default());
    if let Some(session) = &room.session {
        setup = person.setup(session.id).await?;
    }
    if let Some(dispatch) = dispatch {
        console = Some(console::render(&person, &dispatch, None).await?);
    }
    let main = RoomPage {
        me: person.identity(),
        room: &room,
        history,
        first_unread,
        at,
        console,
        setup,
        cards: person.awaiting_replies(room.id).await?,
    };
    shell.render_page(&person, view::room_name(&room.name), main).await
}

#[derive(Template)]
#[template(path = "room/members.html")]
struct Members<'a> {
    me: &'a Identity,
    room: &'a Room,
    members: Vec<Member>,
    roster: Vec<RosterEntry>,
    next: Option<String>,
}

pub async fn members(shell: Shell, InRoom(person, room): InRoom, Query(paging): Query<Paging>) -> PageResult {
    let page = person.members(room.id, &paging).await??;
    let roster = person.roster("", &Paging::first(MAX_NAMES)).await??.items;
    let main = Members {
        me: person.identity(),
        room: &room,
        next: shell.next_page(&page.next),
        members: page.items,
        roster,
    };
    shell.render_page(&person, view::room_name(&room.name), main).await
}

#[derive(Template)]
enum Fragment<'a> {
    #[template(path = "room/message.html")]
    Message { me: &'a Identity, message: &'a Message, budget: Budget },
    #[template(path = "room/reactions.html")]
    Reactions { me: &'a Identity, message: &'a Message },
    #[template(path = "room/progress.html")]
    Progress { id: &'a DispatchId, phase: &'a DispatchPhase },
    #[template(path = "room/card.html")]
    Card { me: &'a Identity, dispatch: &'a Dispatch },
    #[template(path = "room/summary.html")]
    Summary { me: &'a Identity, room: &'a Room },
    #[template(path = "console/setup.html")]
    Setup { setup: &'a Setup },
    #[template(path = "room/presence.html")]
    Presence { me: &'a Identity, presence: &'a Presence },
}

fn fragment(me: &Identity, update: Update) -> askama::Result<(&'static str, String)> {
    let budget = Budget::default();
    Ok(match update {
        Update::Presence(presence) => ("part", Fragment::Presence { me, presence }.render()?),
        Update::Event(event) => match event {
            RoomEvent::Message(message) => ("message", Fragment::Message { me, message, budget }.render()?),
            RoomEvent::Changed(message) => ("changed", Fragment::Message { me, message, budget }.render()?),
            RoomEvent::Reactions(message) => ("part", Fragment::Reactions { me, message }.render()?),
            RoomEvent::Room(room) => ("part", Fragment::Summary { me, room }.render()?),
            RoomEvent::Setup(setup) => ("part", Fragment::Setup { setup }.render()?),
            RoomEvent::Console(entry) => ("console", console::Entry { entry, budget }.render()?),
            RoomEvent::Dispatch(dispatch) => {
                let progress = Fragment::Progress { id: &dispatch.id, phase: &dispatch.phase }.render()?;
                let card = Fragment::Card { me, dispatch }.render()?;
                ("dispatch", progress + &console::Head { me, dispatch }.render()? + &card)
            }
        },
    })
}

pub async fn events(
    State(web): State<Web>,
    InRoom(person, room): InRoom,
    headers: HeaderMap,
    Query(resume): Query<Resume>,
) -> Result<Response, Problem> {
    let me = person.identity().clone();
    // The keep-alive is a real event, because scripts cannot see the comment lines that are sent by default.
    let heartbeat = KeepAlive::new().event(Event::default().event("beat").data("{}"));
    stream::open(web, person, room, (&headers, resume), heartbeat, move |update| {
        let (kind, html) = fragment(&me, update)?;
        // The HTML is sent as a JSON string, because an event's data cannot contain a carriage return.
        Ok(Event::default().event(kind).data(serde_json::json!(html).to_string()))
    })
}
