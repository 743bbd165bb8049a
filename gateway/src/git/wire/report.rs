//! The status report that answers a push. This module parses the forge's report, and encodes the gateway's for git.

use std::collections::HashMap;

use bytes::{Bytes, BytesMut};
use hangar_domain::text::truncate;

use super::commands::Command;
use super::packet::{self, BadFraming, FLUSH, MAX_PAYLOAD, Packet, chomp, split_once};

const MAX_REASON_BYTES: usize = 2048;
const DATA_BAND: u8 = 1;
const MESSAGE_BAND: u8 = 2;
/// An empty packet on the data band, which git ignores.
pub const KEEP_ALIVE: &[u8] = b"0005\x01";

#[derive(Clone, Debug, PartialEq)]
pub enum RefStatus {
    Accepted,
    Rejected(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Why the push as a whole failed.
    pub unpack_error: Option<String>,
    /// The status of each ref. The outcome of a ref that is missing here is unknown: it may or may not have changed.
    pub refs: HashMap<Vec<u8>, RefStatus>,
}

pub struct ReportReader {
    /// The report as parsed so far. It holds only refs that the push named.
    pub report: Report,
    asked: std::collections::HashSet<Vec<u8>>,
    side_band: bool,
    /// The bytes of a side-band packet that is not yet complete.
    outer: BytesMut,
    /// The unparsed bytes of the data band, concatenated because some forges split a line across packets.
    inner: BytesMut,
}

impl ReportReader {
    pub fn new(commands: &[Command], side_band: bool) -> Self {
        let asked = commands.iter().map(|command| command.name.clone()).collect();
        Self { report: Report::default(), asked, side_band, outer: BytesMut::new(), inner: BytesMut::new() }
    }

    /// Parses a chunk of the forge's response. Returns the packets to relay to the client at once: messages from hooks,
    /// and keep-alives.
    pub fn read(&mut self, chunk: &[u8]) -> Result<Bytes, BadFraming> {
        let mut relay = Vec::new();
        if !self.side_band {
            self.read_lines(chunk)?;
            return Ok(Bytes::new());
        }
        self.outer.extend_from_slice(chunk);
        while let Some(packet) = packet::take(&mut self.outer)? {
            let Packet::Data(payload) = packet else { continue };
            match &payload[..] {
                [] | [1..=3] => relay.extend(KEEP_ALIVE),
                [DATA_BAND, data @ ..] => self.read_lines(data)?,
                // Relay a fatal error (band 3) as an ordinary message, or git would stop reading and miss the report.
                [2 | 3, message @ ..] => packet::put(&mut relay, &[&[MESSAGE_BAND], message]),
                _ => return Err(BadFraming),
            }
        }
        Ok(relay.into())
    }

    fn read_lines(&mut self, data: &[u8]) -> Result<(), BadFraming> {
        self.inner.extend_from_slice(data);
        while let Some(packet) = packet::take(&mut self.inner)? {
            if let Packet::Data(line) = packet {
                self.line(chomp(&line));
            }
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8]) {
        let text = |bytes| truncate(&String::from_utf8_lossy(bytes), MAX_REASON_BYTES);
        match split_once(line, b' ') {
            Some((b"unpack", result)) if result != b"ok" => self.report.unpack_error = Some(text(result)),
            // If the forge reports both `ok` and `ng` for a ref, `ok` wins, because the ref did change.
            Some((b"ok", name)) if self.asked.contains(name) => {
                self.report.refs.insert(name.to_vec(), RefStatus::Accepted);
            }
            Some((b"ng", rest)) => {
                let (name, reason) = split_once(rest, b' ').unwrap_or((rest, b"failed"));
                if self.asked.contains(name) {
                    self.report
                        .refs
                        .entry(name.to_vec())
                        .or_insert_with(|| RefStatus::Rejected(text(reason)));
                }
            }
            _ => {}
        }
    }
}

impl Report {
    /// Builds a report that rejects every command. `reasons` gives one reason for each command, in order.
    pub fn refusing(commands: &[Command], reasons: impl IntoIterator<Item = String>) -> Self {
        let names = commands.iter().map(|command| command.name.clone());
        Self { unpack_error: None, refs: names.zip(reasons.into_iter().map(RefStatus::Rejected)).collect() }
    }

    /// Encodes the report, with a line for every command. A refusal is sent as an HTTP 200 with `ng` lines, because git
    /// hides the body of a 403 and then prints "Everything up-to-date".
    pub fn encode(&self, commands: &[Command], side_band: bool) -> Bytes {
        let one_line = |text: &str| truncate(text, MAX_REASON_BYTES).replace(char::is_control, " ");
        let mut lines = Vec::new();
        let unpack = one_line(self.unpack_error.as_deref().unwrap_or("ok"));
        packet::put(&mut lines, &[b"unpack ", unpack.as_bytes(), b"\n"]);
        for Command { name, .. } in commands {
            let reason = match self.refs.get(name) {
                Some(RefStatus::Accepted) => {
                    packet::put(&mut lines, &[b"ok ", name, b"\n"]);
                    continue;
                }
                Some(RefStatus::Rejected(reason)) => reason,
                None => "hangar: the forge's answer was lost, so this may still land; fetch to see",
            };
            packet::put(&mut lines, &[b"ng ", name, b" ", one_line(reason).as_bytes(), b"\n"]);
        }
        lines.extend(FLUSH);
        if !side_band {
            return lines.into();
        }
        let mut framed = Vec::new();
        lines.chunks(MAX_PAYLOAD).for_each(|chunk| packet::put(&mut framed, &[&[DATA_BAND], chunk]));
        framed.extend(FLUSH);
        framed.into()
    }
}
