//! Reads the token usage from a model API response, whether or not the response is streamed.

use hangar_domain::spending::Tokens;
use serde_json::Value;

/// Used to estimate the tokens when a response is cut off or reports no usage. It overestimates for English and code.
const BYTES_PER_TOKEN: usize = 3;
const MAX_UNREAD_BYTES: usize = 32 * 1024 * 1024;

#[derive(Default)]
pub struct Meter {
    is_stream: bool,
    /// The incomplete current line of a stream, or the whole body of a response that is not streamed.
    unread: Vec<u8>,
    tokens: Tokens,
    has_input: bool,
    has_output: bool,
    /// How many bytes the model has generated, for estimating the output tokens.
    written_bytes: usize,
    /// The model that the response names, which may be a fallback and not the requested model.
    pub model: Option<String>,
    /// True once the stream's last event, `message_stop`, has been read.
    pub has_stopped: bool,
}

impl Meter {
    pub fn new(is_stream: bool) -> Self {
        Self { is_stream, ..Self::default() }
    }

    pub fn read(&mut self, chunk: &[u8]) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if self.unread.len() < MAX_UNREAD_BYTES {
                self.unread.extend_from_slice(piece);
            }
            if self.is_stream && piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unread);
                self.event(
                    &line
                        .strip_prefix(b"data:")
                        .and_then(|data| serde_json::from_slice(data).ok())
                        .unwrap_or_default(),
                );
            }
        }
    }

    fn event(&mut self, event: &Value) {
        match event["type"].as_str() {
            Some("message_start") => self.read_usage(&event["message"], false),
            Some("message_delta") => self.read_usage(event, true),
            Some("message_stop") => self.has_stopped = true,
            Some("content_block_delta") => {
                let texts = ["text", "partial_json", "thinking"].map(|field| event["delta"][field].as_str());
                self.written_bytes += texts.into_iter().flatten().map(str::len).sum::<usize>();
            }
            _ => {}
        }
    }

    /// Reads the model and the usage from a message. The API reports running totals, so this keeps the highest value of
    /// each count and does not add them up.
    fn read_usage(&mut self, message: &Value, is_final: bool) {
        let usage = &message["usage"];
        self.model = message["model"].as_str().map(Into::into).or(self.model.take());
        let Tokens { input, output, cache_read, cache_write, cache_write_long, web_searches } =
            &mut self.tokens;
        for (count, path) in [
            (input, "/input_tokens"),
            (output, "/output_tokens"),
            (cache_read, "/cache_read_input_tokens"),
            (cache_write, "/cache_creation_input_tokens"),
            (cache_write_long, "/cache_creation/ephemeral_1h_input_tokens"),
            (web_searches, "/server_tool_use/web_search_requests"),
        ] {
            let count_in = |part: &Value| {
                part.pointer(path).and_then(Value::as_u64).unwrap_or_default().min(u32::MAX.into())
            };
            // The top-level counts omit steps such as compaction, which only `iterations` lists.
            let iterations_total = usage["iterations"].as_array().into_iter().flatten().map(count_in).sum();
            *count = count_in(usage).max(iterations_total).max(*count);
        }
        self.has_input |= usage["input_tokens"].is_u64();
        self.has_output |= is_final && usage["output_tokens"].is_u64();
    }

    /// Returns the usage. An input or output count that the response did not report is estimated from the size in
    /// bytes.
    pub fn total(&mut self, request_bytes: usize) -> Tokens {
        if !self.is_stream {
            self.written_bytes = self.unread.len();
            self.read_usage(&serde_json::from_slice(&self.unread).unwrap_or_default(), true);
        }
        let or_estimate = |is_known: bool, count: u64, bytes: usize| {
            if is_known { count } else { count.max(bytes.div_ceil(BYTES_PER_TOKEN) as u64) }
        };
        Tokens {
            input: or_estimate(self.has_input, self.tokens.input, request_bytes),
            output: or_estimate(self.has_output, self.tokens.output, self.written_bytes),
            ..self.tokens
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "event: message_start\r\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":7,\"output_tokens\":1,\"cache_read_input_tokens\":90}}}\r\n\r\n\
        data:{\"type\":\"content_block_delta\",\"delta\":{\"text\":\"twelve bytes\"}}\n\n";
    const END: &str = "data: {\"type\":\"message_delta\",\"usage\":{\"output_tokens\":2}}\n\n";

    fn total(is_stream: bool, answer: &str, piece: usize) -> (u64, u64, u64) {
        let mut meter = Meter::new(is_stream);
        answer.as_bytes().chunks(piece).for_each(|chunk| meter.read(chunk));
        let tokens = meter.total(300);
        (tokens.input, tokens.output, tokens.cache_read)
    }

    #[test]
    fn the_figures_are_the_answers_own_however_it_is_split_and_an_estimate_where_it_has_none() {
        for piece in [1, 7, 1000] {
            assert_eq!(total(true, &format!("{START}{END}"), piece), (7, 2, 90));
            assert_eq!(total(true, START, piece), (7, 4, 90));
            assert_eq!(
                total(false, "{\n\"usage\": {\"input_tokens\": 5, \"output_tokens\": 6}}", piece),
                (5, 6, 0)
            );
            let steps = r#"{"usage": {"input_tokens": 2, "output_tokens": 1, "iterations": [{"input_tokens": 9}, {"input_tokens": 2}]}}"#;
            assert_eq!(total(false, steps, piece), (11, 1, 0));
            assert_eq!(total(false, "no figures..", piece), (100, 4, 0));
        }
    }
}
