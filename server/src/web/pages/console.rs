//! Renders one turn's console.

use askama::Template;
use axum::response::Html;
use hangar_domain::api::{ConsoleEntry, Dispatch, Identity, Paging};
use hangar_domain::companion::ConsoleEvent;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::DispatchPhase;
use hangar_store::app::Person;

use super::shell::PageResult;
use super::view;
use crate::compute;
use crate::problem::{Path, Problem, Query};
use crate::render::Budget;
use crate::web::auth::SignedIn;

const ENTRIES_PER_PAGE: u16 = 200;

#[derive(Template)]
#[template(path = "console/turn.html")]
struct Turn<'a> {
    me: &'a Identity,
    dispatch: &'a Dispatch,
    /// Newest first.
    entries: Vec<ConsoleEntry>,
    /// The cursor for the page of earlier entries, if there are any.
    earlier: Option<String>,
    /// True to render only the entries, which a script inserts above those that are already on the page.
    continued: bool,
    budget: Budget,
}

#[derive(Template)]
#[template(path = "console/entry.html")]
pub struct Entry<'a> {
    pub entry: &'a ConsoleEntry,
    pub budget: Budget,
}

#[derive(Template)]
#[template(path = "console/head.html")]
pub struct Head<'a> {
    pub me: &'a Identity,
    pub dispatch: &'a Dispatch,
}

pub async fn render(person: &Person, dispatch: &Dispatch, cursor: Option<String>) -> Result<String, Problem> {
    let paging = Paging { cursor, limit: Some(ENTRIES_PER_PAGE) };
    let page = person.console_backwards(dispatch.id, &paging).await??;
    let turn = Turn {
        me: person.identity(),
        dispatch,
        entries: page.items,
        earlier: page.next,
        continued: paging.cursor.is_some(),
        budget: Budget::default(),
    };
    Ok(compute::run(|| turn.render()).await?)
}

pub async fn turn(
    SignedIn(person): SignedIn,
    Path(id): Path<DispatchId>,
    Query(paging): Query<Paging>,
) -> PageResult {
    let dispatch = person.dispatch(id).await?.ok_or_else(|| Problem::no_such("dispatch"))?;
    Ok(Html(render(&person, &dispatch, paging.cursor).await?))
}
