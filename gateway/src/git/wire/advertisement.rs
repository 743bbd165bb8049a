//! Parses the ref advertisement that a forge sends before a push. It lists the refs, and its first ref line also lists
//! the forge's capabilities.

use bytes::BytesMut;
use gix_hash::ObjectId;

use super::packet::{self, BadFraming, FLUSH, Packet, chomp, split_once};

/// The capabilities that are passed on to the client. All others are dropped: `push-cert` can smuggle commands, forges
/// act on `push-options`, and `report-status-v2` lets a report name other refs than those pushed.
const OFFERED: [&[u8]; 7] =
    [b"report-status", b"delete-refs", b"side-band-64k", b"quiet", b"atomic", b"ofs-delta", b"object-format"];

/// Moves whole packets from `buffer` to `out`, up to and including the line with the capabilities, from which it
/// removes those not in `OFFERED`. Returns true once that line is done. The rest can be relayed unchanged.
pub fn narrow_capabilities(buffer: &mut BytesMut, out: &mut Vec<u8>) -> Result<bool, BadFraming> {
    while let Some(packet) = packet::take(buffer)? {
        let Packet::Data(line) = packet else {
            out.extend(FLUSH);
            continue;
        };
        if let Some((first_ref, list)) = split_once(&line, 0) {
            let is_offered =
                |word: &&[u8]| packet::capabilities(word).any(|(name, _)| OFFERED.contains(&name));
            // Add `no-thin`, because a thin pack has deltas against objects that the gateway cannot see, and so cannot
            // be scanned.
            let offered: Vec<_> =
                list.split(u8::is_ascii_whitespace).filter(is_offered).chain([&b"no-thin"[..]]).collect();
            packet::put(out, &[first_ref, b"\0", &offered.join(&b' ')]);
            return Ok(true);
        } else if !line.is_empty() {
            packet::put(out, &[&line]);
        }
    }
    Ok(false)
}

/// Parses an advertisement incrementally, so that memory use does not grow with the number of refs.
#[derive(Default)]
pub struct RefReader {
    buffer: BytesMut,
    in_refs: bool,
    /// The branch that the forge's HEAD names. Only the advertisement for a fetch has it.
    pub head: Option<String>,
}

impl RefReader {
    /// Calls `visit` for each ref that `chunk` completes, and returns true once the list has ended. Only then may the
    /// caller conclude that a ref that was not visited does not exist.
    pub fn read(&mut self, chunk: &[u8], mut visit: impl FnMut(&[u8], ObjectId)) -> Result<bool, BadFraming> {
        self.buffer.extend_from_slice(chunk);
        while let Some(packet) = packet::take(&mut self.buffer)? {
            match packet {
                Packet::Flush if self.in_refs => return Ok(true),
                // The first flush ends the line that names the service.
                Packet::Flush => self.in_refs = true,
                Packet::Data(line) => {
                    let (text, capabilities) = split_once(&line, 0).unwrap_or((chomp(&line), b""));
                    if let Some(branch) = packet::capabilities(capabilities).find_map(|(name, value)| {
                        value.strip_prefix(b"HEAD:refs/heads/").filter(|_| name == b"symref")
                    }) {
                        self.head = Some(String::from_utf8_lossy(branch).into_owned());
                    }
                    if let Some((Ok(id), name)) =
                        split_once(text, b' ').map(|(id, name)| (ObjectId::from_hex(id), name))
                    {
                        self.in_refs = true;
                        visit(name, id);
                    }
                }
            }
        }
        Ok(false)
    }
}
