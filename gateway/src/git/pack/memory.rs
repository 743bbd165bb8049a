//! Manages one scan's memory: a cache of the recent objects that deltas may use as bases, and the scan's permits from
//! the memory pool that all scans share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use gix_hash::ObjectId;
use gix_object::Kind;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{MIB, ScanError};

const ALL_SCANS_MIB: usize = 192;
const MAX_SCAN_BYTES: usize = 128 * MIB;
/// The size of the cache of delta bases. Recent objects are enough, because git writes a delta soon after its base.
const MAX_RECENT_BYTES: usize = 64 * MIB;
/// How much memory a scan may use without permits, so that large pushes can never starve an ordinary one.
const UNMETERED_BYTES: usize = MIB;
/// The estimated bytes of bookkeeping in the maps for each object.
pub const OVERHEAD: usize = 256;

/// Creates the memory pool that all scans share. One permit stands for one MiB.
pub fn pool() -> Arc<Semaphore> {
    Semaphore::new(ALL_SCANS_MIB).into()
}

pub struct Memory {
    pool: Arc<Semaphore>,
    permits: Vec<OwnedSemaphorePermit>,
    /// The cache of delta bases, keyed by their offsets in the pack.
    recent: BTreeMap<u64, (ObjectId, Kind, Bytes)>,
    offsets: HashMap<ObjectId, u64>,
    recent_bytes: usize,
    /// The size of the data that must be kept until the scan ends: commits, trees and the records of secrets found.
    pub kept_bytes: usize,
    /// True if cached objects were evicted because other scans had exhausted the shared pool.
    pub evicted_for_other_scans: bool,
}

impl Memory {
    pub fn new(pool: Arc<Semaphore>) -> Self {
        Self {
            pool,
            permits: Vec::new(),
            recent: BTreeMap::new(),
            offsets: HashMap::new(),
            recent_bytes: 0,
            kept_bytes: 0,
            evicted_for_other_scans: false,
        }
    }

    /// Makes room for `bytes` more bytes, by evicting the oldest cached objects if necessary.
    pub fn make_room(&mut self, bytes: usize) -> Result<(), ScanError> {
        loop {
            let needed = self.kept_bytes + self.recent_bytes + bytes;
            let fits = needed <= MAX_SCAN_BYTES && self.recent_bytes <= MAX_RECENT_BYTES;
            if fits && self.acquire_permits(needed.saturating_sub(UNMETERED_BYTES).div_ceil(MIB)) {
                return Ok(());
            }
            let Some((_, (id, _, data))) = self.recent.pop_first() else {
                return Err(if fits {
                    ScanError::Busy
                } else {
                    ScanError::TooLarge("its trees and commits take too much memory".into())
                });
            };
            self.evicted_for_other_scans |= fits;
            self.offsets.remove(&id);
            self.recent_bytes -= data.len() + OVERHEAD;
        }
    }

    fn acquire_permits(&mut self, mebibytes: usize) -> bool {
        while self.permits.len() < mebibytes
            && let Ok(permit) = self.pool.clone().try_acquire_owned()
        {
            self.permits.push(permit);
        }
        self.permits.len() >= mebibytes
    }

    pub fn remember(&mut self, offset: u64, id: ObjectId, kind: Kind, data: Bytes) {
        self.recent_bytes += data.len() + OVERHEAD;
        self.offsets.insert(id, offset);
        self.recent.insert(offset, (id, kind, data));
    }

    pub fn offset_of(&self, id: &ObjectId) -> Option<u64> {
        self.offsets.get(id).copied()
    }

    pub fn at(&self, offset: u64) -> Option<(Kind, Bytes)> {
        self.recent.get(&offset).map(|(_, kind, data)| (*kind, data.clone()))
    }

    /// Ends the scan. Returns the permits that cover `kept_bytes`, and releases the rest.
    pub fn into_permits(mut self) -> Vec<OwnedSemaphorePermit> {
        self.permits.truncate(self.kept_bytes / MIB);
        self.permits
    }
}
