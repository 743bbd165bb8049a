//! The web port, which serves the pages, the JSON API, and the companion API for people's own machines.

mod api;
mod auth;
mod checkup;
mod fair_share;
mod limits;
mod open_streams;
mod pages;
mod shared_reads;
mod stream;
mod visible;

use std::sync::Arc;

pub use auth::Provider;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderValue;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
pub use checkup::answer_checkups;
use hangar_domain::reason::Reason;
use hangar_service::Service;
use hangar_store::app::AppStore;
use tower_http::csrf::CsrfLayer;

use crate::companion;
use crate::config::Rates;
use crate::previews::{self, Previews};
use crate::problem::{MAX_BODY_BYTES, Problem};
use crate::wakeups::Wakeups;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The state that the web port's handlers share.
#[derive(Clone)]
pub struct Web {
    pub store: AppStore,
    pub wakeups: Arc<Wakeups>,
    pub shared_reads: Arc<shared_reads::SharedReads>,
    pub open_streams: Arc<open_streams::OpenStreams>,
    pub reads: Arc<fair_share::Reads>,
    pub service: Service,
    pub provider: Option<Arc<Provider>>,
    pub previews: Option<Arc<Previews>>,
    pub trusted_login: bool,
    pub behind_tls: bool,
    pub rates: Rates,
    pub attachment_quota_bytes: u64,
    pub webhook_secrets: Arc<std::path::Path>,
    pub slack_signing_secret: Option<Arc<std::path::Path>>,
}

pub fn routes(web: Web, companions: companion::Api) -> Router {
    let cross_site =
        |_| Problem::new(Reason::CrossSite, "another site may not send this request").into_response();
    let previews = web.previews.clone();
    let hangar = pages::route_table()
        .into_iter()
        .fold(api::routes(), |router, (path, page)| router.route(path, page))
        .fallback(async || Problem::new(Reason::NotFound, "there is nothing at this address"))
        .method_not_allowed_fallback(async || {
            Problem::new(Reason::MethodNotAllowed, "this route takes another method")
        })
        .layer(from_fn(fair_share::limit_reads))
        .layer(from_fn_with_state(web.clone(), pages::render_error_pages))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(CsrfLayer::new().with_rejection_response(cross_site))
        .with_state(web)
        .merge(companion::routes(companion::Api { on_web_port: true, ..companions }))
        .layer(map_response(add_security_headers));
    hangar.layer(from_fn_with_state(previews, previews::intercept))
}

/// Lists every route of the web port as `METHOD PATH`, from the same tables that build its router.
pub fn route_list() -> Vec<String> {
    let pages = pages::route_table().into_iter().map(|(path, _)| format!("GET {path}"));
    let companions = companion::route_table().into_iter().map(|(path, _)| format!("POST {path}"));
    api::route_list().into_iter().chain(pages).chain(companions).collect()
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", CONTENT_SECURITY_POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
