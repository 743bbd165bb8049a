//! What a model request costs, and how much may be spent. Amounts are in US dollars.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const UNKNOWN: &str = "unknown";
/// The fallback price. It is high, so that budgets still limit spending on a model that has no listed price.
const UNKNOWN_PRICE: Price =
    Price { input: 15.0, output: 75.0, cache_read: None, cache_write: None, long_prompt: None };
const WEB_SEARCH_PRICE: f64 = 0.01;

/// A model's prices per million tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    long_prompt: Option<LongPromptPrice>,
}

/// The prices of a whole request whose prompt, with its cached parts, has more than `above` tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct LongPromptPrice {
    above: u64,
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Prices(BTreeMap<String, Price>);

/// Spending limits. `None` means no limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budgets {
    pub per_dispatch: Option<f64>,
    pub per_person_per_day: Option<f64>,
    pub per_repository_per_day: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// How many of the `cache_write` tokens are cached for an hour.
    pub cache_write_long: u64,
    pub web_searches: u64,
}

/// Returns a model's or a tool's name without its trailing date.
pub fn undated(name: &str) -> &str {
    let is_date = |end: &str| end.len() == 8 && end.bytes().all(|digit| digit.is_ascii_digit());
    let compact = name.rsplit_once(['-', '_', '@']).filter(|(_, end)| is_date(end));
    // OpenAI writes its dates as in `-2026-04-23`.
    let hyphenated = || {
        let (start, end) = name.split_at_checked(name.len().checked_sub("-2026-04-23".len())?)?;
        (end.starts_with("-20") && is_date(&end.replace('-', ""))).then_some((start, end))
    };
    compact.or_else(hyphenated).map_or(name, |(start, _)| start)
}

impl Prices {
    /// Returns these prices, with those of `defaults` for the models that they leave out.
    pub fn or(mut self, defaults: &Self) -> Self {
        for (name, price) in &defaults.0 {
            self.0.entry(name.clone()).or_insert(*price);
        }
        self
    }

    pub fn lists(&self, model: &str) -> bool {
        self.0.contains_key(undated(model))
    }

    /// True if a model has no price of its own, and so gets `unknown` or `unknown:fast`.
    pub fn lacks(&self, model: &str) -> bool {
        !self.0.contains_key(model) && !self.lists(model)
    }

    /// Returns the name of the price list entry that applies to a model, and its price. There are few such names, so
    /// they are safe to use as metric labels.
    pub fn of(&self, model: &str) -> (&str, Price) {
        let listed =
            [model, undated(model), if model.ends_with(":fast") { "unknown:fast" } else { UNKNOWN }, UNKNOWN]
                .into_iter()
                .find_map(|name| self.0.get_key_value(name));
        listed.map_or((UNKNOWN, UNKNOWN_PRICE), |(name, price)| (name, *price))
    }
}

impl Price {
    pub fn cost(&self, tokens: &Tokens) -> f64 {
        if let Some(LongPromptPrice { above, input, output, cache_read, cache_write }) = self.long_prompt
            && tokens.input + tokens.cache_read + tokens.cache_write > above
        {
            return Self { input, output, cache_read, cache_write, long_prompt: None }.cost(tokens);
        }
        let parts = [
            (tokens.input, self.input),
            (tokens.output, self.output),
            (tokens.cache_read, self.cache_read.unwrap_or(self.input * 0.1)),
            (
                tokens.cache_write.saturating_sub(tokens.cache_write_long),
                self.cache_write.unwrap_or(self.input * 1.25),
            ),
            (tokens.cache_write_long, self.input * 2.0),
        ];
        parts.iter().map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6
            + tokens.web_searches as f64 * WEB_SEARCH_PRICE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_price_and_an_unknown_model_is_expensive() {
        let prices: Prices = serde_json::from_str(r#"{"small-4": {"input": 2, "output": 10}}"#).unwrap();
        let million = 1_000_000;
        let tokens = Tokens {
            input: million,
            output: million,
            cache_read: 5 * million,
            cache_write: 3 * million,
            cache_write_long: million,
            web_searches: 100,
        };
        let cost = |model| (prices.of(model).0, prices.of(model).1.cost(&tokens));
        assert_eq!(cost("small-4-20300101"), ("small-4", 2.0 + 10.0 + 1.0 + 5.0 + 4.0 + 1.0));
        assert_eq!(cost("small-4-5"), ("unknown", 166.0));
        assert_eq!(cost("small-4-2030-01-01").0, "small-4");
    }

    #[test]
    fn a_long_prompt_reprices_the_whole_request_and_cached_tokens_count_towards_it() {
        let tiered =
            r#"{"input": 1, "output": 2, "longPrompt": {"above": 1000000, "input": 10, "output": 20}}"#;
        let price: Price = serde_json::from_str(tiered).unwrap();
        let short = Tokens { input: 1_000_000, output: 1_000_000, ..Tokens::default() };
        assert_eq!(price.cost(&short), 3.0);
        assert_eq!(price.cost(&Tokens { cache_read: 1_000_000, ..short }), 31.0);
    }
}
