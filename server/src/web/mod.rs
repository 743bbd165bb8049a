//! The port that people reach.

mod api;
mod auth;
mod limits;
mod pages;
mod readings;
mod stream;
mod visible;

use std::sync::Arc;

pub use auth::Provider;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderValue;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use hangar_service::Service;
use hangar_store::app::AppStore;
use tower_http::csrf::CsrfLayer;

use crate::companion;
use crate::config::Rates;
use crate::problem::{MAX_BODY_BYTES, Problem};
use crate::wakeups::Wakeups;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Clone)]
pub struct Web {
    pub store: AppStore,
    pub wakeups: Arc<Wakeups>,
    pub readings: Arc<readings::Readings>,
    pub service: Service,
    pub provider: Option<Arc<Provider>>,
    pub trusted_login: bool,
    pub behind_tls: bool,
    pub rates: Rates,
    pub webhook_secrets: Arc<std::path::Path>,
}

pub fn routes(web: Web) -> Router {
    let cross_site = |_| Problem::new("CrossSite", "another site may not send this request").into_response();
    let Web { store, wakeups, service, .. } = web.clone();
    pages::table()
        .into_iter()
        .fold(api::routes(), |router, (path, page)| router.route(path, page))
        .fallback(async || Problem::new("NotFound", "there is nothing at this address"))
        .method_not_allowed_fallback(async || {
            Problem::new("MethodNotAllowed", "this route takes another method")
        })
        .layer(from_fn_with_state(web.clone(), pages::explain_problems))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(CsrfLayer::new().with_rejection_response(cross_site))
        .with_state(web)
        .merge(companion::routes(companion::Api { store, wakeups, service, outside: true }))
        .layer(map_response(harden))
}

/// Every route of the web port, as `METHOD PATH`, from the lists that its router is made of.
pub fn route_list() -> Vec<String> {
    let pages = pages::table().into_iter().map(|(path, _)| format!("GET {path}"));
    let companions = companion::table().into_iter().map(|(path, _)| format!("POST {path}"));
    api::route_list().into_iter().chain(pages).chain(companions).collect()
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
