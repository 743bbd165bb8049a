//! Streams the audit log as a file. It is read a page at a time, so its size does not matter.

use std::sync::LazyLock;

use axum::body::Body;
use axum::extract::RawQuery;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use hangar_domain::api::{AuditEntry, AuditFilter, Page, Paging};
use hangar_domain::reason::Reason;
use hangar_store::app::Person;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::records::refuse_unknown;
use crate::problem::{Problem, Query};
use crate::web::auth::Admin;

const ENTRIES_PER_READ: u16 = 500;
const COLUMNS: &str = "id,at,action,person,asked_by,repository,branch,session_id,sandbox_id,dispatch_id,ref,old_commit,new_commit,detail";

/// Matches a formula's first character wherever a spreadsheet could start a cell. One that expects semicolons or tabs
/// also splits inside a cell that was quoted for commas.
static FORMULA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"((?:^|[;\t\r\n])[\s"]*)([-=+@＝＋－＠])"#).expect("the pattern is valid"));

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Csv,
    Jsonl,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Export {
    /// CSV, which is the default, or JSON Lines.
    #[param(inline)]
    format: Option<Format>,
}

/// Export the audit log's entries, newest first. Admins only.
///
/// If the export cannot be finished, the response breaks off, so a file that arrives whole is complete.
#[utoipa::path(get, path = "/api/audit/export", operation_id = "export_audit", params(AuditFilter, Export),
    responses((status = 200, content((String = "text/csv"), (String = "application/jsonl")))))]
pub async fn export(
    Admin(person): Admin,
    RawQuery(raw): RawQuery,
    Query(filter): Query<AuditFilter>,
    Query(export): Query<Export>,
) -> Result<Response, Problem> {
    refuse_unknown::<AuditFilter, Export>(raw)?;
    let format = export.format.unwrap_or_default();
    let (media_type, extension, heading) = match format {
        Format::Csv => ("text/csv; charset=utf-8", "csv", format!("{COLUMNS}\r\n")),
        Format::Jsonl => ("application/jsonl", "jsonl", String::new()),
    };
    // The first page is read at once, so that an invalid filter gets an ordinary error.
    let first = read(&person, &filter, None).await?;
    let rest = stream::try_unfold((person, filter, first.next), |(person, filter, cursor)| async move {
        let Some(cursor) = cursor else { return Ok(None) };
        let page = read(&person, &filter, Some(cursor)).await?;
        Ok(Some((page.items, (person, filter, page.next))))
    });
    let pages = stream::iter([Ok(first.items)]).chain(rest).map_err(|problem: Problem| problem.detail);
    let lines =
        pages.map_ok(move |entries| entries.iter().map(|entry| line(entry, format)).collect::<String>());
    let disposition = format!("attachment; filename=\"hangar-audit.{extension}\"");
    let body = Body::from_stream(stream::iter([Ok(heading)]).chain(lines));
    Ok(([(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, &disposition)], body).into_response())
}

async fn read(
    person: &Person,
    filter: &AuditFilter,
    cursor: Option<String>,
) -> Result<Page<AuditEntry>, Problem> {
    let page = person.audit(filter, &Paging { cursor, limit: Some(ENTRIES_PER_READ) }).await??;
    // The log looks empty to someone who has stopped being an admin, which must not pass for its end.
    if page.next.is_none() && !person.is_still_admin().await? {
        return Err(Problem::new(Reason::NotAnAdmin, "only an admin may export the audit log"));
    }
    Ok(page)
}

fn line(entry: &AuditEntry, format: Format) -> String {
    let fields = json!(entry);
    match format {
        Format::Csv => Vec::from_iter(COLUMNS.split(',').map(|name| cell(&fields[name]))).join(",") + "\r\n",
        Format::Jsonl => format!("{fields}\n"),
    }
}

/// An apostrophe before a formula makes a spreadsheet show it as text.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    format!("\"{}\"", FORMULA.replace_all(&text, "$1'$2").replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula_however_the_line_is_split() {
        for (text, expected) in [
            ("fix/a-b", r#""fix/a-b""#),
            ("=HYPERLINK(\"x\")", r#""'=HYPERLINK(""x"")""#),
            (" +1", r#"" '+1""#),
            ("a;-1\t@b\n＝c", "\"a;'-1\t'@b\n'＝c\""),
        ] {
            assert_eq!(cell(&json!(text)), expected);
        }
    }
}
