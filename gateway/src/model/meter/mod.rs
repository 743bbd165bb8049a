//! Reads the token usage from a model API response, whether or not the response is streamed.

mod framing;
mod messages;
mod responses;
#[cfg(test)]
mod tests;

use framing::Framing;
use hangar_domain::spending::Tokens;
use hangar_domain::upstream::Provider;
use serde_json::Value;

/// Used to estimate the tokens when a response is cut off or reports no usage. It overestimates for English and code.
const BYTES_PER_TOKEN: usize = 3;

pub struct Meter {
    provider: Provider,
    framing: Framing,
    reading: Reading,
}

/// What a response has said so far.
#[derive(Default)]
struct Reading {
    tokens: Tokens,
    has_input: bool,
    has_output: bool,
    /// How many bytes the model has generated, for estimating the output tokens.
    written_bytes: usize,
    model: Option<String>,
    is_fast: Option<bool>,
    /// True once the stream's last event has been read.
    has_stopped: bool,
}

impl Meter {
    pub fn new(provider: Provider, content_type: &str) -> Self {
        Self { provider, framing: Framing::of(content_type), reading: Reading::default() }
    }

    /// True for a stream that starts with the usage of its input, and so can be charged for if it is cut off.
    pub fn reports_as_it_goes(&self) -> bool {
        self.provider != Provider::OpenAI && self.framing.whole_body().is_none()
    }

    /// If the stream's last event ends in this chunk, returns how many of the chunk's bytes lead up to that end.
    pub fn read(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut rest = chunk;
        while !self.reading.has_stopped {
            let event = self.framing.next_event(&mut rest)?;
            match self.provider {
                Provider::OpenAI => responses::read_event(&mut self.reading, &event),
                _ => messages::read_event(&mut self.reading, &event),
            }
            // A stream that fails before the model has written anything, as in an overload, costs only what it reports.
            let has_failed = event["type"] == "error" || event["type"] == "response.failed";
            self.reading.has_input |= has_failed && self.reading.written_bytes == 0;
        }
        Some(chunk.len() - rest.len())
    }

    pub fn has_stopped(&self) -> bool {
        self.reading.has_stopped
    }

    /// Whether the response was served in the costlier tier, if it says. That can differ from what the request asked for.
    pub fn is_fast(&self) -> Option<bool> {
        self.reading.is_fast
    }

    /// The model that the response names, which may be a fallback and not the requested model.
    pub fn model(&self) -> Option<&str> {
        self.reading.model.as_deref()
    }

    /// Returns the usage. An input or output count that the response did not report is estimated from the size in
    /// bytes.
    pub fn total(&mut self, request_bytes: usize) -> Tokens {
        let reading = &mut self.reading;
        if let Some(body) = self.framing.whole_body() {
            let answer = serde_json::from_slice(body).unwrap_or_default();
            match self.provider {
                Provider::OpenAI => responses::read_response(reading, &answer),
                _ => messages::read_message(reading, &answer, true),
            }
        }
        let or_estimate = |is_known: bool, count: u64, bytes: usize| {
            if is_known { count } else { count.max(bytes.div_ceil(BYTES_PER_TOKEN) as u64) }
        };
        let written_bytes = reading.written_bytes + self.framing.unparsed_bytes();
        Tokens {
            input: or_estimate(reading.has_input, reading.tokens.input, request_bytes),
            output: or_estimate(reading.has_output, reading.tokens.output, written_bytes),
            ..reading.tokens
        }
    }
}

/// Reads one of a provider's figures, which is zero if it is missing.
fn count_in(part: &Value, path: &str) -> u64 {
    part.pointer(path).and_then(Value::as_u64).unwrap_or_default().min(u32::MAX.into())
}
