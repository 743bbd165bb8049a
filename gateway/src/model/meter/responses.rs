//! Reads the usage in OpenAI's Responses API.

use hangar_domain::spending::Tokens;
use serde_json::Value;

use super::{Reading, count_in};
use crate::model::screen::is_fast_tier;

pub fn read_event(reading: &mut Reading, event: &Value) {
    match event["type"].as_str() {
        Some("response.completed" | "response.incomplete" | "response.failed") => {
            read_response(reading, &event["response"]);
            reading.has_stopped = true;
        }
        Some("response.output_item.done") => {
            reading.tokens.web_searches += u64::from(is_search(&event["item"]))
        }
        _ => reading.written_bytes += event["delta"].as_str().map_or(0, str::len),
    }
}

/// Here the input includes its cached parts, which Hangar counts apart. The output includes the reasoning, which has the
/// same price.
pub fn read_response(reading: &mut Reading, response: &Value) {
    let count = |path| count_in(&response["usage"], path);
    let (cache_read, cache_write) =
        (count("/input_tokens_details/cached_tokens"), count("/input_tokens_details/cache_write_tokens"));
    let searches = response["output"].as_array().into_iter().flatten().filter(|item| is_search(item)).count();
    reading.tokens = Tokens {
        input: count("/input_tokens").saturating_sub(cache_read + cache_write),
        output: count("/output_tokens").max(count("/output_tokens_details/reasoning_tokens")),
        cache_read,
        cache_write,
        cache_write_long: 0,
        web_searches: reading.tokens.web_searches.max(searches as u64),
    };
    // The gateway refuses a request for `ultrafast`, but that can be a project's default.
    let tier = response["service_tier"].as_str().filter(|tier| *tier != "auto");
    reading.is_fast = tier.map(|tier| is_fast_tier(tier) || tier == "ultrafast");
    reading.model = response["model"].as_str().map(Into::into);
    reading.has_input = response["usage"]["input_tokens"].is_u64();
    reading.has_output = response["usage"]["output_tokens"].is_u64();
}

fn is_search(item: &Value) -> bool {
    item["type"] == "web_search_call"
}
