//! Reads and writes pkt-lines, the length-prefixed packets of git's wire protocol.

use bytes::{Buf, Bytes, BytesMut};
use gix_packetline::PacketLineRef;
use gix_packetline::blocking_io::encode;
use gix_packetline::decode::{Stream, streaming};

pub const FLUSH: &[u8] = b"0000";
const EMPTY: &[u8] = b"0004";
/// The largest payload that fits in one packet after the byte with the side-band's number.
pub const MAX_PAYLOAD: usize = 65515;

#[derive(Debug, PartialEq)]
pub enum Packet {
    Data(Bytes),
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("this is not git's packet framing")]
pub struct BadFraming;

/// Takes one whole packet off the front of `buffer`, if it holds one.
pub fn take(buffer: &mut BytesMut) -> Result<Option<Packet>, BadFraming> {
    // Git never sends an empty packet and gix rejects one, but other servers send it as a keep-alive.
    if buffer.starts_with(EMPTY) {
        buffer.advance(EMPTY.len());
        return Ok(Some(Packet::Data(Bytes::new())));
    }
    let (is_flush, length) = match streaming(buffer) {
        Ok(Stream::Incomplete { .. }) => return Ok(None),
        Ok(Stream::Complete { line: PacketLineRef::Flush, bytes_consumed }) => (true, bytes_consumed),
        Ok(Stream::Complete { line: PacketLineRef::Data(_), bytes_consumed }) => (false, bytes_consumed),
        _ => return Err(BadFraming),
    };
    let payload = buffer.split_to(length).freeze().slice(FLUSH.len()..);
    Ok(Some(if is_flush { Packet::Flush } else { Packet::Data(payload) }))
}

/// Appends one packet made of `parts`, which together must be neither empty nor larger than a packet.
pub fn put(out: &mut Vec<u8>, parts: &[&[u8]]) {
    encode::data_to_write(&parts.concat(), out).expect("callers bound what goes into a packet");
}

/// Strips a line's trailing newline, which the protocol makes optional.
pub fn chomp(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

pub fn split_once(line: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = line.iter().position(|byte| *byte == separator)?;
    Some((&line[..at], &line[at + 1..]))
}

/// Splits a capability list into names and values. The value is empty for a capability that has no `=`.
pub fn capabilities(list: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    list.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .map(|word| split_once(word, b'=').unwrap_or((word, b"")))
}
