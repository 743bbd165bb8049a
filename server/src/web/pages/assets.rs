//! Serves the scripts and stylesheets that are embedded in the binary.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::problem::{Path, Problem};

#[derive(rust_embed::Embed)]
#[folder = "assets"]
struct Assets;

pub async fn asset(Path(name): Path<String>, request: HeaderMap) -> Result<Response, Problem> {
    let file = Assets::get(&name).ok_or_else(|| Problem::no_such("file"))?;
    let tag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..8]));
    // Browsers must revalidate on each use, so that none runs an old release's script on a new release's page.
    let headers = [(CACHE_CONTROL, "no-cache"), (ETAG, &tag), (CONTENT_TYPE, file.metadata.mimetype())];
    Ok(if request.get(IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, file.data.clone()).into_response()
    })
}
