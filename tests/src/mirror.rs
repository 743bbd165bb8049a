//! A package mirror that serves a folder's files. A folder's page links to what is in it, as pip expects of an index.

use std::path::PathBuf;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse};

use crate::setting;

pub fn routes(folder: PathBuf) -> Router {
    Router::new().fallback(async move |uri: Uri| {
        let path = folder.join(&uri.path()[1..]);
        let Ok(entries) = path.read_dir() else {
            return std::fs::read(path).map_err(|_| StatusCode::NOT_FOUND).into_response();
        };
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        Html(String::from_iter(names.map(|name| format!("<a href=\"{name}\">{name}</a>")))).into_response()
    })
}

/// Serves the folder outside the cluster, and returns the address that a SandboxClass must allow.
pub async fn start(folder: PathBuf) -> String {
    let listener = tokio::net::TcpListener::bind((setting("OUTSIDE_IP"), 0)).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, routes(folder)).into_future());
    address
}
