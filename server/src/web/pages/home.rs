//! The home page: what waits for a person, their own sessions, and a list of all rooms that can be filtered.

use askama::Template;
use hangar_domain::api::{Paging, Room, RoomFilter, RoomKind};
use hangar_store::app::{Overview, WaitingPlan};

use super::shell::{PageResult, Shell};
use super::view;
use crate::problem::Query;
use crate::web::auth::SignedIn;

const KINDS: [(RoomKind, &str, &str); 6] = [
    (RoomKind::Current, "current", "All rooms"),
    (RoomKind::Mine, "mine", "My sessions"),
    (RoomKind::Open, "open", "Open sessions"),
    (RoomKind::Closed, "closed", "Closed sessions"),
    (RoomKind::Private, "private", "Private rooms"),
    (RoomKind::Archived, "archived", "Archived rooms"),
];

#[derive(Template)]
#[template(path = "lobby/home.html")]
struct Home<'a> {
    /// These three are empty if the list is filtered, or is not on its first page.
    overview: &'a Overview,
    plans: Vec<WaitingPlan>,
    own_sessions: Vec<&'a Room>,
    filter: RoomFilter,
    is_filtered: bool,
    rooms: Vec<&'a Room>,
    next: Option<String>,
}

impl Home<'_> {
    fn has_waiting(&self) -> bool {
        self.overview.asking.iter().any(|turn| turn.is_own)
            || !self.plans.is_empty()
            || !self.overview.mentions.is_empty()
    }
}

pub async fn page(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(mut filter): Query<RoomFilter>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let kind = *filter.show.get_or_insert(RoomKind::Current);
    let is_filtered = kind != RoomKind::Current || !filter.q.trim().is_empty();
    let page = person.rooms_matching(&filter, &paging).await??;
    let (mut overview, mut plans) = (Overview::default(), Vec::new());
    if !is_filtered && paging.cursor.is_none() {
        (overview, plans) = (person.overview().await?, person.waiting_plans().await?);
    }
    let own_sessions =
        overview.sessions.iter().filter(|room| view::is_own_session(room, person.identity())).collect();
    let (next, rooms) = (shell.next_page(&page.next), page.items.iter().collect());
    let main = Home { overview: &overview, plans, own_sessions, filter, is_filtered, rooms, next };
    shell.render_page(&person, "Home", main).await
}
