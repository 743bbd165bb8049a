//! The gateway's own metrics.

use hangar_domain::spending::Tokens;
use hangar_service::{Counters, Metrics};

#[derive(Clone, Copy, Debug)]
pub enum Guard {
    Budget,
    Host,
    Secret,
    History,
    TooLarge,
}

pub struct Tallies {
    pushes: Counters,
    refusals: Counters,
    tokens: Counters,
    cost: Counters,
    forge_calls: Counters,
}

impl Tallies {
    pub fn new(metrics: &Metrics) -> Self {
        let tallies = Self {
            pushes: metrics.counters("pushes", "Pushes, by whether the forge took every ref"),
            refusals: metrics.counters("refusals", "Requests that one of the gateway's guards stopped"),
            tokens: metrics.counters("model_tokens", "Tokens, by the name that their model is priced under"),
            cost: metrics.counters("model_cost_usd", "What the model has cost"),
            forge_calls: metrics.counters("forge_calls", "Attempts at pull requests, comments and webhooks"),
        };
        // Prometheus sees no rise in a counter that begins at one.
        for guard in [Guard::Budget, Guard::Host, Guard::Secret, Guard::History, Guard::TooLarge] {
            tallies.refusals.add(&[("guard", &format!("{guard:?}"))], 0.0);
        }
        for result in ["ok", "error"] {
            [&tallies.pushes, &tallies.forge_calls]
                .iter()
                .for_each(|counters| counters.add(&[("result", result)], 0.0));
        }
        tallies.metered("unknown", &Tokens::default(), 0.0);
        tallies
    }

    pub fn pushed(&self, accepted: bool) {
        self.pushes.add(&[("result", if accepted { "ok" } else { "error" })], 1.0);
    }

    pub fn called_forge(&self, succeeded: bool) {
        self.forge_calls.add(&[("result", if succeeded { "ok" } else { "error" })], 1.0);
    }

    pub fn refused(&self, guard: Guard) {
        self.refusals.add(&[("guard", &format!("{guard:?}"))], 1.0);
    }

    pub fn metered(&self, model: &str, tokens: &Tokens, cost: f64) {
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
