//! The pages that belong to no room.

use askama::Template;
use hangar_domain::api::{Companion, Identity, Message, Paging, Repository, Room, Search, Token};

use super::shell::{Shell, Shown};
use super::view;
use crate::problem::Query;
use crate::render::markdown;
use crate::web::auth::SignedIn;

pub const MAX_CHOICES: u16 = 500;

#[derive(Template)]
#[template(path = "lobby/home.html")]
struct Home {
    rooms: Vec<Room>,
    next: Option<String>,
}

pub async fn home(shell: Shell, SignedIn(person): SignedIn, Query(paging): Query<Paging>) -> Shown {
    let page = person.rooms(&paging).await??;
    shell.around(&person, "All rooms", Home { next: shell.next_page(&page.next), rooms: page.items }).await
}

#[derive(Template)]
#[template(path = "lobby/new_session.html")]
struct NewSession {
    repositories: Vec<Repository>,
    companions: Vec<Companion>,
    is_admin: bool,
}

pub async fn new_session(shell: Shell, SignedIn(person): SignedIn) -> Shown {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    let companions = person.companions(&Paging::first(MAX_CHOICES)).await??.items;
    shell
        .around(
            &person,
            "New session",
            NewSession { repositories, companions, is_admin: person.identity().is_admin() },
        )
        .await
}

#[derive(Template)]
#[template(path = "lobby/new_room.html")]
struct NewRoom {
    repositories: Vec<Repository>,
}

pub async fn new_room(shell: Shell, SignedIn(person): SignedIn) -> Shown {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    shell.around(&person, "New room", NewRoom { repositories }).await
}

#[derive(Template)]
#[template(path = "lobby/search.html")]
struct Found<'a> {
    words: &'a str,
    messages: Vec<Message>,
    next: Option<String>,
}

pub async fn search(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Shown {
    let mut found = Found { words: search.q.trim(), messages: Vec::new(), next: None };
    if !found.words.is_empty() {
        let page = person.search(&search, &paging).await??;
        (found.next, found.messages) = (shell.next_page(&page.next), page.items);
    }
    shell.around(&person, "Search", found).await
}

#[derive(Template)]
#[template(path = "lobby/tokens.html")]
struct Tokens {
    tokens: Vec<Token>,
    now: jiff::Timestamp,
}

pub async fn tokens(shell: Shell, SignedIn(person): SignedIn) -> Shown {
    let tokens = person.tokens(&Paging::first(MAX_CHOICES)).await??.items;
    shell.around(&person, "API tokens", Tokens { tokens, now: jiff::Timestamp::now() }).await
}

#[derive(Template)]
#[template(path = "lobby/companions.html")]
struct Companions<'a> {
    me: &'a Identity,
    companions: Vec<Companion>,
}

pub async fn companions(shell: Shell, SignedIn(person): SignedIn) -> Shown {
    let companions = person.companions(&Paging::first(MAX_CHOICES)).await??.items;
    shell.around(&person, "Companions", Companions { me: person.identity(), companions }).await
}
