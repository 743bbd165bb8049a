//! The Prometheus metrics that are specific to the gateway.

use hangar_domain::spending::Tokens;
use hangar_service::{Counters, Metrics};

/// The check that refused a request. Each variant's name is a value of the metric label `guard`.
#[derive(Clone, Copy, Debug)]
pub enum Guard {
    Budget,
    Host,
    Secret,
    History,
    TooLarge,
    ProtectedPath,
}

pub struct GatewayMetrics {
    pushes: Counters,
    refusals: Counters,
    tokens: Counters,
    cost: Counters,
    forge_calls: Counters,
}

impl GatewayMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let this = Self {
            pushes: metrics.counters("pushes", "Pushes, by whether the forge took every ref"),
            refusals: metrics.counters("refusals", "Requests that one of the gateway's guards stopped"),
            tokens: metrics.counters("model_tokens", "Tokens, by the name that their model is priced under"),
            cost: metrics.counters("model_cost_usd", "What the model has cost"),
            forge_calls: metrics.counters("forge_calls", "Attempts at pull requests, comments and webhooks"),
        };
        // Export the series at zero first, because Prometheus sees no increase in a counter whose first sample is one.
        for guard in
            [Guard::Budget, Guard::Host, Guard::Secret, Guard::History, Guard::TooLarge, Guard::ProtectedPath]
        {
            this.refusals.add(&[("guard", &format!("{guard:?}"))], 0.0);
        }
        for result in ["ok", "error"] {
            [&this.pushes, &this.forge_calls]
                .iter()
                .for_each(|counters| counters.add(&[("result", result)], 0.0));
        }
        this.record_usage("unknown", &Tokens::default(), 0.0);
        this
    }

    pub fn record_push(&self, accepted: bool) {
        self.pushes.add(&[("result", if accepted { "ok" } else { "error" })], 1.0);
    }

    pub fn record_forge_call(&self, succeeded: bool) {
        self.forge_calls.add(&[("result", if succeeded { "ok" } else { "error" })], 1.0);
    }

    pub fn record_refusal(&self, guard: Guard) {
        self.refusals.add(&[("guard", &format!("{guard:?}"))], 1.0);
    }

    pub fn record_usage(&self, model: &str, tokens: &Tokens, cost: f64) {
        for (kind, count) in [
            ("input", tokens.input),
            ("output", tokens.output),
            ("cache_read", tokens.cache_read),
            ("cache_write", tokens.cache_write),
        ] {
            self.tokens.add(&[("model", model), ("kind", kind)], count as f64);
        }
        self.cost.add(&[("model", model)], cost);
    }
}
