//! Keeps the links from a batch until each object is transferred, so that the forge is asked once for the whole batch.
//! Losing a link costs only one more request, so another replica needs none of this.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hangar_domain::ids::SandboxId;
use jiff::{SignedDuration, Timestamp};

use super::{Actions, Link, Object, Operation};
use crate::git::Admitted;

/// A link with its headers is a kilobyte or two.
const MAX_LINKS: usize = 20_000;
const MAX_AGE: SignedDuration = SignedDuration::from_mins(10);
/// A link is not used this close to its expiry.
const MARGIN: SignedDuration = SignedDuration::from_secs(30);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    sandbox: SandboxId,
    repository: String,
    operation: Operation,
    object: Object,
}

#[derive(Default)]
pub struct LinkCache(Mutex<HashMap<Key, (Actions, Timestamp)>>);

impl LinkCache {
    pub(super) fn put(&self, admitted: &Admitted, operation: Operation, object: Object, actions: Actions) {
        let now = Timestamp::now();
        let links = [&actions.download, &actions.upload, &actions.verify];
        let lifetimes = links.into_iter().flatten().filter_map(|link| lifetime(link, now));
        let until = now + lifetimes.fold(MAX_AGE, Ord::min).max(SignedDuration::ZERO) - MARGIN;
        let mut cached = self.lock();
        // A link is removed when it is used, so nearly all of these were abandoned.
        if cached.len() >= MAX_LINKS {
            cached.clear();
        }
        cached.insert(key(admitted, operation, object), (actions, until));
    }

    /// Each link is given out once, so a transfer that is retried gets a new one.
    pub(super) fn take(&self, admitted: &Admitted, operation: Operation, object: &Object) -> Option<Actions> {
        let (actions, until) = self.lock().remove(&key(admitted, operation, object.clone()))?;
        (until > Timestamp::now()).then_some(actions)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, (Actions, Timestamp)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(admitted: &Admitted, operation: Operation, object: Object) -> Key {
    Key { sandbox: admitted.at.sandbox, repository: admitted.forge.url().to_string(), operation, object }
}

/// Forges that are written in Go send zero, or the year 1, for a link that does not expire.
fn lifetime(link: &Link, now: Timestamp) -> Option<SignedDuration> {
    let at = link.expires_at.as_ref().and_then(|at| at.parse().ok()).filter(|at| *at > Timestamp::UNIX_EPOCH);
    let within = link.expires_in.filter(|seconds| *seconds != 0).map(SignedDuration::from_secs);
    within.or(at.map(|at| now.duration_until(at)))
}
