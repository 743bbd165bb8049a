//! The port that people reach.

use axum::Router;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::Html;
use axum::routing::get;

pub fn routes() -> Router {
    let page = ([(CONTENT_SECURITY_POLICY, "default-src 'none'")], Html(include_str!("index.html")));
    Router::new().route("/", get(page))
}
