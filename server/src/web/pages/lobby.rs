//! The pages outside any room: the forms for new sessions and rooms, search, tokens and companions.

use askama::Template;
use hangar_domain::api::{
    Budget as Spending, Companion, Identity, Message, Paging, Repository, Search, Token,
};

use super::shell::{PageResult, Shell};
use super::{usage, view};
use crate::problem::Query;
use crate::render::Budget;
use crate::web::auth::SignedIn;

/// The most items to load for a dropdown or for a list that has no paging.
pub const MAX_CHOICES: u16 = 500;

#[derive(Template)]
#[template(path = "lobby/new_session.html")]
struct NewSession {
    repositories: Vec<Repository>,
    companions: Vec<Companion>,
    chosen: Chosen,
    spent_budgets: Vec<Spending>,
    is_admin: bool,
}

/// The repository that a link to a form selects.
#[derive(serde::Deserialize)]
pub struct Chosen {
    #[serde(default)]
    pub repository: String,
}

pub async fn new_session(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(chosen): Query<Chosen>,
) -> PageResult {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    let companions = person.companions(&Paging::first(MAX_CHOICES)).await??.items;
    let (spent_budgets, is_admin) = (usage::spent_budgets(&person).await?, person.identity().is_admin());
    shell
        .render_page(
            &person,
            "New session",
            NewSession { repositories, companions, chosen, spent_budgets, is_admin },
        )
        .await
}

#[derive(Template)]
#[template(path = "lobby/new_room.html")]
struct NewRoom {
    repositories: Vec<Repository>,
}

pub async fn new_room(shell: Shell, SignedIn(person): SignedIn) -> PageResult {
    let repositories = person.repositories(&Paging::first(MAX_CHOICES)).await??.items;
    shell.render_page(&person, "New room", NewRoom { repositories }).await
}

#[derive(Template)]
#[template(path = "lobby/search.html")]
struct SearchResults<'a> {
    words: &'a str,
    messages: Vec<Message>,
    budget: Budget,
    next: Option<String>,
}

pub async fn search(
    shell: Shell,
    SignedIn(person): SignedIn,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let mut results =
        SearchResults { words: search.q.trim(), messages: Vec::new(), budget: Budget::default(), next: None };
    if !results.words.is_empty() {
        let page = person.search(&search, &paging).await??;
        (results.next, results.messages) = (shell.next_page(&page.next), page.items);
    }
    shell.render_page(&person, "Search", results).await
}

#[derive(Template)]
#[template(path = "lobby/tokens.html")]
struct Tokens {
    tokens: Vec<Token>,
    now: jiff::Timestamp,
}

pub async fn tokens(shell: Shell, SignedIn(person): SignedIn) -> PageResult {
    let tokens = person.tokens(&Paging::first(MAX_CHOICES)).await??.items;
    shell.render_page(&person, "API tokens", Tokens { tokens, now: jiff::Timestamp::now() }).await
}

#[derive(Template)]
#[template(path = "lobby/companions.html")]
struct Companions<'a> {
    me: &'a Identity,
    companions: Vec<Companion>,
}

pub async fn companions(shell: Shell, SignedIn(person): SignedIn) -> PageResult {
    let companions = person.companions(&Paging::first(MAX_CHOICES)).await??.items;
    shell.render_page(&person, "Companions", Companions { me: person.identity(), companions }).await
}

#[derive(Template)]
#[template(path = "lobby/terminal.html")]
struct Terminal<'a> {
    me: &'a Identity,
}

pub async fn terminal(shell: Shell, SignedIn(person): SignedIn) -> PageResult {
    shell.render_page(&person, "Sign in a terminal", Terminal { me: person.identity() }).await
}
