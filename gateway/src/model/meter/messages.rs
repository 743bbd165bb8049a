//! Reads the usage in Anthropic's Messages API, which Bedrock and Vertex AI also answer in.

use hangar_domain::spending::Tokens;
use serde_json::Value;

use super::{Reading, count_in};

pub fn read_event(reading: &mut Reading, event: &Value) {
    match event["type"].as_str() {
        Some("message_start") => read_message(reading, &event["message"], false),
        Some("message_delta") => read_message(reading, event, true),
        Some("message_stop") => {
            read_bedrock_metrics(reading, &event["amazon-bedrock-invocationMetrics"]);
            reading.has_stopped = true;
        }
        Some("content_block_delta") => {
            let texts = ["text", "partial_json", "thinking"].map(|field| event["delta"][field].as_str());
            reading.written_bytes += texts.into_iter().flatten().map(str::len).sum::<usize>();
        }
        _ => {}
    }
}

/// Reads the model and the usage from a message. The API reports running totals, so this keeps the highest value of each
/// count and does not add them up.
pub fn read_message(reading: &mut Reading, message: &Value, is_final: bool) {
    let usage = &message["usage"];
    reading.model = message["model"].as_str().map(Into::into).or(reading.model.take());
    let Tokens { input, output, cache_read, cache_write, cache_write_long, web_searches } =
        &mut reading.tokens;
    for (count, path) in [
        (input, "/input_tokens"),
        (output, "/output_tokens"),
        (cache_read, "/cache_read_input_tokens"),
        (cache_write, "/cache_creation_input_tokens"),
        (cache_write_long, "/cache_creation/ephemeral_1h_input_tokens"),
        (web_searches, "/server_tool_use/web_search_requests"),
    ] {
        // The top-level counts omit steps such as compaction, which only `iterations` lists.
        let iterations = usage["iterations"].as_array().into_iter().flatten();
        *count = count_in(usage, path).max(iterations.map(|step| count_in(step, path)).sum()).max(*count);
    }
    reading.has_input |= usage["input_tokens"].is_u64();
    reading.has_output |= is_final && usage["output_tokens"].is_u64();
}

/// Bedrock adds its own counts, which are the ones that AWS bills.
fn read_bedrock_metrics(reading: &mut Reading, metrics: &Value) {
    let Tokens { input, output, cache_read, cache_write, .. } = &mut reading.tokens;
    for (count, path) in [
        (input, "/inputTokenCount"),
        (output, "/outputTokenCount"),
        (cache_read, "/cacheReadInputTokenCount"),
        (cache_write, "/cacheWriteInputTokenCount"),
    ] {
        *count = count_in(metrics, path).max(*count);
    }
    reading.has_input |= metrics["inputTokenCount"].is_u64();
    reading.has_output |= metrics["outputTokenCount"].is_u64();
}
