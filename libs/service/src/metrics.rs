//! Prometheus metrics. Label values are route patterns and fixed words, so the number of time series is bounded.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    requests: Family<Labels, Histogram>,
}

#[derive(Clone, Default)]
pub struct Counters(Family<Labels, Counter<f64, AtomicU64>>);

#[derive(Clone, Default)]
pub struct Gauges(Family<Labels, Gauge>);

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

impl Counters {
    pub fn add(&self, labels: &[(&'static str, &str)], amount: f64) {
        self.0.get_or_create(&owned(labels)).inc_by(amount);
    }
}

impl Gauges {
    pub fn set(&self, labels: &[(&'static str, &str)], value: i64) {
        self.0.get_or_create(&owned(labels)).set(value);
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let (requests, mut registry) =
            (Family::new_with_constructor(buckets), Registry::with_prefix("hangar"));
        registry.register("http_request_seconds", "Time to a reply's headers", requests.clone());
        Self { registry: Arc::new(registry.into()), requests }
    }
}

impl Metrics {
    pub fn counters(&self, name: &str, help: &str) -> Counters {
        let counters = Counters::default();
        self.registry().register(name, help, counters.0.clone());
        counters
    }

    pub fn gauges(&self, name: &str, help: &str) -> Gauges {
        let gauges = Gauges::default();
        self.registry().register(name, help, gauges.0.clone());
        gauges
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn time_request(&self, route: &str, status: &str, seconds: f64) {
        self.requests.get_or_create(&owned(&[("route", route), ("status", status)])).observe(seconds);
    }

    pub(crate) fn response(&self) -> impl IntoResponse + use<> {
        let mut text = String::new();
        encode(&mut text, &self.registry()).expect("writing to a String cannot fail");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    }
}
