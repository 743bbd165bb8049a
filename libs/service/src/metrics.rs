//! Prometheus metrics. Labels are route patterns and fixed words, so their number is bounded.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    requests: Family<[(&'static str, String); 2], Histogram>,
    reconciles: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let requests = Family::new_with_constructor(buckets);
        let reconciles = Family::default();
        let mut registry = Registry::with_prefix("hangar");
        registry.register("http_request_seconds", "Time to a reply's headers", requests.clone());
        registry.register("reconciles", "Passes over a resource", reconciles.clone());
        Self { registry: Arc::new(registry), requests, reconciles }
    }
}

impl Metrics {
    pub fn count_reconcile(&self, kind: &'static str, succeeded: bool) {
        let result = if succeeded { "ok" } else { "error" };
        self.reconciles.get_or_create(&[("kind", kind), ("result", result)]).inc();
    }

    pub(crate) fn observe(&self, routes: Router) -> Router {
        let requests = self.requests.clone();
        routes.layer(from_fn(move |request: Request, next: Next| {
            let requests = requests.clone();
            async move {
                let route = request.extensions().get().map_or("other", MatchedPath::as_str).to_owned();
                let started = Instant::now();
                let response = next.run(request).await;
                let labels = [("route", route), ("status", response.status().as_str().to_owned())];
                requests.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
                response
            }
        }))
    }

    pub(crate) fn response(&self) -> impl IntoResponse + use<> {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a String cannot fail");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    }
}
