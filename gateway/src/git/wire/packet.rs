//! Packet lines.

use bytes::{Buf, Bytes, BytesMut};
use gix_packetline::PacketLineRef;
use gix_packetline::blocking_io::encode;
use gix_packetline::decode::{Stream, streaming};

pub const FLUSH: &[u8] = b"0000";
const EMPTY: &[u8] = b"0004";
/// What fits in one packet beside a side-band's number.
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
    // Git never sends this and gix refuses it, but other servers use it to keep a connection alive.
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

/// A line's final newline is optional.
pub fn chomp(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

pub fn split_once(line: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = line.iter().position(|byte| *byte == separator)?;
    Some((&line[..at], &line[at + 1..]))
}

/// Each capability as a name and a value, which is empty for a plain one.
pub fn capabilities(list: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    list.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .map(|word| split_once(word, b'=').unwrap_or((word, b"")))
}
