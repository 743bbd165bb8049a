//! Scans a git pack while it streams to the forge, collecting its commits, its trees and any secrets. The scan stops
//! before the pack's trailer.

mod comparison;
mod contents;
mod delta;
mod feed;
mod memory;
mod previous;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use comparison::{Comparison, PathChanges};
pub use contents::Contents;
pub use feed::Feed;
use flate2::bufread::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::data::Entry;
use gix_pack::data::entry::Header;
use hangar_domain::secrets::{self, Secret};
use memory::{Memory, OVERHEAD};
use tokio::sync::Semaphore;

/// An object with more secrets than this is refused without asking whether the repository already had them.
const MAX_SECRETS_PER_OBJECT: usize = 1000;
const MIB: usize = 1024 * 1024;
/// The largest object that is held in memory whole. A larger one is scanned in chunks, and cannot be a delta's base.
const MAX_WHOLE_BYTES: usize = 32 * MIB;
/// How far consecutive chunks of a large object overlap. This is longer than any secret, so that a secret that crosses
/// a chunk boundary is still found.
const OVERLAP_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub struct ScanLimits {
    mebibytes: u32,
    time: Duration,
    memory: Arc<Semaphore>,
}

impl ScanLimits {
    pub fn new(mebibytes: u32, seconds: u64) -> Self {
        Self { mebibytes, time: Duration::from_secs(seconds), memory: memory::pool() }
    }
}

/// Why a pack was not fully scanned.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScanError {
    #[error("{0}")]
    TooLarge(String),
    #[error("the gateway is busy with other large pushes; try again shortly")]
    Busy,
    #[error("the pack is cut short or damaged: {0}")]
    Damaged(String),
}

impl From<io::Error> for ScanError {
    fn from(error: io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Scans a pack. This function blocks, so async code must call it through `spawn_blocking`.
pub fn read(feed: Feed, hash: gix_hash::Kind, limits: &ScanLimits) -> Contents {
    let memory = Memory::new(limits.memory.clone());
    let mut reader = Reader { feed, hash, limits, memory, unpacked: 0, contents: Contents::default() };
    if let Err(scan_error) = reader.all() {
        reader.contents.scan_error = Some(scan_error);
    }
    reader.contents.permits = reader.memory.into_permits();
    reader.contents
}

struct Reader<'a> {
    feed: Feed,
    hash: gix_hash::Kind,
    limits: &'a ScanLimits,
    memory: Memory,
    unpacked: u64,
    contents: Contents,
}

fn damaged(error: impl ToString) -> ScanError {
    ScanError::Damaged(error.to_string())
}

impl Reader<'_> {
    fn all(&mut self) -> Result<(), ScanError> {
        let mut header = [0; 12];
        self.feed.read_exact(&mut header)?;
        let (_, count) = gix_pack::data::header::decode(&header).map_err(damaged)?;
        (0..count).try_for_each(|_| self.entry())
    }

    /// Adds `bytes` to the unpacked size, and fails if the scan is over its size limit or its time limit.
    fn check_limits(&mut self, bytes: u64) -> Result<(), ScanError> {
        let ScanLimits { mebibytes, time, .. } = self.limits;
        self.unpacked = self.unpacked.saturating_add(bytes);
        if self.unpacked > u64::from(*mebibytes) << 20 {
            return Err(ScanError::TooLarge(format!("it unpacks to more than {mebibytes} MiB")));
        } else if self.feed.busy_time() > *time {
            return Err(ScanError::TooLarge(format!("its scan takes more than {} seconds", time.as_secs())));
        }
        Ok(())
    }

    fn entry(&mut self) -> Result<(), ScanError> {
        let offset = self.feed.position;
        let Entry { header, decompressed_size: size, .. } =
            Entry::from_read(&mut self.feed, offset, self.hash.len_in_bytes())?;
        self.check_limits(size)?;
        if size > MAX_WHOLE_BYTES as u64 {
            return self.scan_in_chunks(header, size);
        }
        let base = match header {
            Header::OfsDelta { base_distance } => offset.checked_sub(base_distance),
            Header::RefDelta { base_id } => self.memory.offset_of(&base_id),
            _ => None,
        };
        let base = base.and_then(|offset| self.memory.at(offset));
        let working_bytes = size as usize + base.as_ref().map_or(0, |(_, base)| base.len());
        self.memory.make_room(working_bytes)?;
        let mut data = Vec::with_capacity(size as usize);
        ZlibDecoder::new(&mut self.feed).take(size + 1).read_to_end(&mut data)?;
        check_size(data.len() as u64, size)?;
        if let Some(kind) = header.as_kind() {
            return self.object(offset, kind, data.into());
        }
        let (size, instructions) =
            delta::parse_header(&data).ok_or_else(|| damaged("a delta has no sizes"))?;
        if base.is_none() && self.memory.evicted_for_other_scans {
            return Err(ScanError::Busy);
        }
        let Some((kind, base)) = base.filter(|_| size <= MAX_WHOLE_BYTES) else {
            // The delta cannot be applied, but the literal bytes that it inserts can still be scanned.
            self.note_hit(self.hash.null(), secrets_in(instructions));
            self.contents.scan_error = Some(ScanError::TooLarge(
                "a delta builds on an object that is over 32 MiB, far back or not in the pack".into(),
            ));
            return Ok(());
        };
        self.check_limits(size as u64)?;
        self.memory.make_room(working_bytes + size)?;
        let whole = delta::apply(&base, size, instructions)
            .ok_or_else(|| damaged("a delta does not fit its base"))?;
        self.object(offset, kind, whole.into())
    }

    fn object(&mut self, offset: u64, kind: Kind, data: Bytes) -> Result<(), ScanError> {
        let id = gix_object::compute_hash(self.hash, kind, &data).map_err(damaged)?;
        self.note_hit(id, secrets_in(&data));
        if self.contents.add(id, kind, &data) {
            self.memory.kept_bytes += data.len() + OVERHEAD;
        }
        self.memory.remember(offset, id, kind, data);
        Ok(())
    }

    /// Scans an object that is too large to hold in memory, in overlapping chunks.
    fn scan_in_chunks(&mut self, header: Header, size: u64) -> Result<(), ScanError> {
        if header != Header::Blob {
            self.contents.scan_error =
                Some(ScanError::TooLarge("a delta, a tree or a commit is over 32 MiB".into()));
        }
        let (mut hasher, mut hit, mut length) = (gix_hash::hasher(self.hash), Vec::new(), 0);
        hasher.update(&gix_object::encode::loose_header(header.as_kind().unwrap_or(Kind::Blob), size));
        let (mut stream, mut piece) = (ZlibDecoder::new(&mut self.feed).take(size + 1), Vec::new());
        while let fresh @ 1.. = (&mut stream).take(MIB as u64 / 2).read_to_end(&mut piece)? {
            hasher.update(&piece[piece.len() - fresh..]);
            if hit.len() <= MAX_SECRETS_PER_OBJECT {
                hit.extend(secrets_in(&piece));
            }
            length += fresh as u64;
            piece.drain(..piece.len().saturating_sub(OVERLAP_BYTES));
        }
        self.note_hit(hasher.try_finalize().map_err(damaged)?, hit);
        check_size(length, size)
    }

    fn note_hit(&mut self, id: ObjectId, secrets: Vec<Secret>) {
        if !secrets.is_empty() {
            self.memory.kept_bytes += OVERHEAD + size_of_val(&secrets[..]);
            self.contents.hits.insert(id, secrets);
        }
    }
}

/// Stops at one more than [`MAX_SECRETS_PER_OBJECT`], which shows that the list is incomplete.
fn secrets_in(data: &[u8]) -> Vec<Secret> {
    secrets::find_all(data).take(MAX_SECRETS_PER_OBJECT + 1).collect()
}

fn check_size(found: u64, declared: u64) -> Result<(), ScanError> {
    (found == declared).then_some(()).ok_or_else(|| damaged("an object is not of the size that it declares"))
}
