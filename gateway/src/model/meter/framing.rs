//! Splits a response into its JSON events. It holds only the event that is not yet complete, so a stream of any length
//! takes the same memory.

use aws_smithy_eventstream::frame::read_message_from;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const MAX_EVENT_BYTES: usize = 32 * 1024 * 1024;
/// A frame of AWS's starts with its whole length, as a number of this many bytes.
const LENGTH_BYTES: usize = 4;

pub struct Framing {
    kind: Kind,
    /// The incomplete current event of a stream, or the whole body of a response that is not streamed.
    unread: Vec<u8>,
    /// How much came after a frame that could not be read.
    skipped_bytes: usize,
}

#[derive(PartialEq)]
enum Kind {
    Whole,
    ServerSentEvents,
    AwsFrames,
    /// After a damaged frame, nothing says where the next one starts.
    Lost,
}

impl Framing {
    pub fn of(content_type: &str) -> Self {
        let kind = match content_type.split(';').next().unwrap_or_default().trim() {
            "text/event-stream" => Kind::ServerSentEvents,
            "application/vnd.amazon.eventstream" => Kind::AwsFrames,
            _ => Kind::Whole,
        };
        Self { kind, unread: Vec::new(), skipped_bytes: 0 }
    }

    pub fn whole_body(&self) -> Option<&[u8]> {
        (self.kind == Kind::Whole).then_some(&self.unread)
    }

    /// How many bytes were not read as a stream's events.
    pub fn unparsed_bytes(&self) -> usize {
        self.whole_body().map_or(self.skipped_bytes, <[u8]>::len)
    }

    /// Takes bytes from `rest` until an event is complete. The event is null if it holds no JSON.
    pub fn next_event(&mut self, rest: &mut &[u8]) -> Option<Value> {
        match self.kind {
            Kind::Whole => self.take(rest, rest.len()),
            Kind::Lost => self.skipped_bytes += std::mem::take(rest).len(),
            Kind::ServerSentEvents => return self.next_line(rest),
            Kind::AwsFrames => return self.next_frame(rest),
        }
        None
    }

    fn next_line(&mut self, rest: &mut &[u8]) -> Option<Value> {
        let end = rest.iter().position(|byte| *byte == b'\n');
        self.take(rest, end.map_or(rest.len(), |end| end + 1));
        end?;
        let line = std::mem::take(&mut self.unread);
        Some(
            line.strip_prefix(b"data:")
                .and_then(|data| serde_json::from_slice(data).ok())
                .unwrap_or_default(),
        )
    }

    fn next_frame(&mut self, rest: &mut &[u8]) -> Option<Value> {
        self.take(rest, LENGTH_BYTES.saturating_sub(self.unread.len()));
        let length = u32::from_be_bytes(*self.unread.first_chunk()?) as usize;
        if length <= MAX_EVENT_BYTES {
            self.take(rest, length.saturating_sub(self.unread.len()));
            if self.unread.len() < length {
                return None;
            }
        }
        let frame = std::mem::take(&mut self.unread);
        let Ok(message) = read_message_from(&*frame) else {
            (self.kind, self.skipped_bytes) = (Kind::Lost, frame.len());
            return self.next_event(rest);
        };
        Some(event_in(message.payload()).unwrap_or_default())
    }

    /// Moves up to `count` bytes to the current event, and drops those past its limit.
    fn take(&mut self, rest: &mut &[u8], count: usize) {
        let taken = rest.split_off(..count.min(rest.len())).unwrap_or_default();
        if self.unread.len() < MAX_EVENT_BYTES {
            self.unread.extend_from_slice(taken);
        }
    }
}

/// Bedrock wraps each of the model's events in base64. Its own errors have only a message.
fn event_in(payload: &[u8]) -> Option<Value> {
    let wrapper: Value = serde_json::from_slice(payload).ok()?;
    if wrapper["message"].is_string() {
        return Some(json!({"type": "error"}));
    }
    serde_json::from_slice(&BASE64_STANDARD.decode(wrapper["bytes"].as_str()?).ok()?).ok()
}
