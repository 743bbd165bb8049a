//! The Changes tab: the list of a branch's changed files, and each file's lines, which a script fetches when it shows.

use askama::Template;
use axum::response::Html;
use hangar_domain::api::Session;
use hangar_domain::diff::{BranchDiff, FilePatch};
use hangar_domain::ids::SessionId;
use serde::Deserialize;

use super::shell::PageResult;
use super::view;
use crate::compute;
use crate::problem::{Path, Problem, Query};
use crate::render::patch::{self, Row};
use crate::web::auth::SignedIn;

/// A file with more changed lines than this starts folded.
const MAX_OPEN_LINES: u64 = 500;
/// A longer patch is shown in parts.
const ROWS_PER_PART: usize = 2000;

#[derive(Template)]
#[template(path = "changes/list.html")]
struct List {
    session: Session,
    diff: BranchDiff,
}

fn is_large(file: &FilePatch) -> bool {
    file.added.saturating_add(file.removed) > MAX_OPEN_LINES
}

pub async fn list(SignedIn(person): SignedIn, Path(id): Path<SessionId>) -> PageResult {
    let (session, diff) = person
        .session(id)
        .await?
        .zip(person.diff(id, 0).await?)
        .ok_or_else(|| Problem::no_such("session"))?;
    Ok(Html(compute::run(|| List { session, diff }.render()).await?))
}

#[derive(Deserialize)]
pub struct FileQuery {
    path: String,
    /// How many rows the page has already.
    #[serde(default)]
    from: usize,
}

#[derive(Template)]
#[template(path = "changes/file.html")]
struct File<'a> {
    file: &'a FilePatch,
    rows: Vec<Row>,
    next: Option<usize>,
}

pub async fn file(
    SignedIn(person): SignedIn,
    Path(id): Path<SessionId>,
    Query(query): Query<FileQuery>,
) -> PageResult {
    let file = person.file_patch(id, &query.path).await?.ok_or_else(|| Problem::no_such("changed file"))?;
    let render = || {
        let (text, end) =
            (file.patch.as_deref().unwrap_or_default(), query.from.saturating_add(ROWS_PER_PART));
        let rows = patch::rows(&file.path, text, query.from..end);
        File { file: &file, rows, next: (text.lines().count() > end).then_some(end) }.render()
    };
    Ok(Html(compute::run(render).await?))
}
