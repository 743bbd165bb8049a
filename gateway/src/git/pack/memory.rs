//! A scan's memory: the recent objects that deltas may build on, and its share of what all scans may use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use gix_hash::ObjectId;
use gix_object::Kind;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Gap, MIB};

const ALL_SCANS_MIB: usize = 192;
const ONE_SCAN: usize = 128 * MIB;
/// Git puts a delta soon after its base.
const RECENT: usize = 64 * MIB;
/// An ordinary push needs no share, so none can be crowded out.
const FREE: usize = MIB;
/// What the tables take for each object.
pub const OVERHEAD: usize = 256;

pub fn pool() -> Arc<Semaphore> {
    Semaphore::new(ALL_SCANS_MIB).into()
}

pub struct Memory {
    pool: Arc<Semaphore>,
    share: Vec<OwnedSemaphorePermit>,
    recent: BTreeMap<u64, (ObjectId, Kind, Bytes)>,
    offsets: HashMap<ObjectId, u64>,
    recent_bytes: usize,
    /// What is needed to the end: commits, trees and hits.
    pub kept_bytes: usize,
    /// It has forgotten objects for the sake of other scans.
    pub was_crowded: bool,
}

impl Memory {
    pub fn new(pool: Arc<Semaphore>) -> Self {
        Self {
            pool,
            share: Vec::new(),
            recent: BTreeMap::new(),
            offsets: HashMap::new(),
            recent_bytes: 0,
            kept_bytes: 0,
            was_crowded: false,
        }
    }

    /// Makes room for that much more, by forgetting the oldest objects if it must.
    pub fn make_room(&mut self, bytes: usize) -> Result<(), Gap> {
        loop {
            let needed = self.kept_bytes + self.recent_bytes + bytes;
            let fits = needed <= ONE_SCAN && self.recent_bytes <= RECENT;
            if fits && self.take_share(needed.saturating_sub(FREE).div_ceil(MIB)) {
                return Ok(());
            }
            let Some((_, (id, _, data))) = self.recent.pop_first() else {
                return Err(if fits {
                    Gap::Busy
                } else {
                    Gap::TooLarge("its trees and commits take too much memory".into())
                });
            };
            self.was_crowded |= fits;
            self.offsets.remove(&id);
            self.recent_bytes -= data.len() + OVERHEAD;
        }
    }

    fn take_share(&mut self, mebibytes: usize) -> bool {
        while self.share.len() < mebibytes
            && let Ok(permit) = self.pool.clone().try_acquire_owned()
        {
            self.share.push(permit);
        }
        self.share.len() >= mebibytes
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

    /// Gives the share for what is kept.
    pub fn into_share(mut self) -> Vec<OwnedSemaphorePermit> {
        self.share.truncate(self.kept_bytes / MIB);
        self.share
    }
}
