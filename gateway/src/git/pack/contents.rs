//! The result of scanning a pack: its commits, its trees and the objects that contain secrets.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TreeRefIter};
use hangar_domain::secrets::{Secret, is_allowed};
use tokio::sync::OwnedSemaphorePermit;

use super::ScanError;

/// Limits the search for files' paths. Trees that share subtrees can describe exponentially many paths.
pub(super) const MAX_PATH_STEPS: usize = 100_000;

pub(super) struct Commit {
    pub tree: Option<ObjectId>,
    pub parents: Vec<ObjectId>,
}

#[derive(Default)]
pub struct Contents {
    pub(super) commits: HashMap<ObjectId, Commit>,
    pub(super) trees: HashMap<ObjectId, Bytes>,
    /// Each object that contains a secret (a "hit"), with the secrets that were found in it. The null id stands
    /// for a delta that could not be applied.
    pub hits: BTreeMap<ObjectId, Vec<Secret>>,
    /// Why the pack was not fully scanned, or `None` if it was.
    pub scan_error: Option<ScanError>,
    /// Permits from the shared memory pool, held for as long as these contents are in memory.
    pub(super) permits: Vec<OwnedSemaphorePermit>,
}

impl Contents {
    /// Stores a commit or a tree, and ignores other objects. Returns true if the object was newly stored.
    pub(super) fn add(&mut self, id: ObjectId, kind: Kind, data: &Bytes) -> bool {
        let commit = || CommitRefIter::from_bytes(data, id.kind());
        match kind {
            Kind::Commit => self
                .commits
                .insert(
                    id,
                    Commit { tree: commit().tree_id().ok(), parents: commit().parent_ids().collect() },
                )
                .is_none(),
            Kind::Tree => self.trees.insert(id, data.clone()).is_none(),
            _ => false,
        }
    }

    pub fn commits(&self) -> impl Iterator<Item = ObjectId> {
        self.commits.keys().copied()
    }

    /// Returns a commit's parents, or `None` if the commit is not in the pack.
    pub fn parents(&self, commit: &ObjectId) -> Option<&[ObjectId]> {
        Some(&self.commits.get(commit)?.parents)
    }

    /// Returns `tips`, their ancestors in the pack, and those commits' direct parents outside the pack.
    pub fn ancestry(&self, tips: impl IntoIterator<Item = ObjectId>) -> HashSet<ObjectId> {
        let (mut seen, mut next) = (HashSet::new(), Vec::from_iter(tips));
        while let Some(id) = next.pop() {
            if seen.insert(id) {
                next.extend(self.commits.get(&id).iter().flat_map(|commit| &commit.parents));
            }
        }
        seen
    }

    /// Describes where each secret is and what kind it is, without revealing its value. A file is exempt only if every
    /// path at which it appears matches `allow_paths`.
    pub fn findings(&self, allow_paths: &[String]) -> BTreeSet<String> {
        let (mut findings, containers) = (BTreeSet::new(), self.containers());
        let mut steps_left = MAX_PATH_STEPS;
        for (id, kind) in self.hits.iter().filter_map(|(id, secrets)| Some((id, secrets.first()?.kind))) {
            let places = match () {
                () if self.commits.contains_key(id) => {
                    vec![format!("the message of commit {}", id.to_hex_with_len(12))]
                }
                () if self.trees.contains_key(id) => vec!["a file's name".into()],
                () => match self.paths(*id, &containers, &mut steps_left).filter(|paths| !paths.is_empty()) {
                    Some(paths) => paths.into_iter().filter(|path| !is_allowed(path, allow_paths)).collect(),
                    None => vec!["a file whose name is unknown".into()],
                },
            };
            findings.extend(
                places.iter().map(|place| format!("{} holds {kind}", hangar_domain::scrub::scrub(place))),
            );
        }
        findings
    }

    /// Maps each hit, and each tree above a hit, to the trees that contain it and its name in each.
    pub(super) fn containers(&self) -> HashMap<ObjectId, Vec<(ObjectId, String)>> {
        let (mut containers, mut wanted) =
            (HashMap::<_, Vec<_>>::new(), HashSet::<ObjectId>::from_iter(self.hits.keys().copied()));
        // Make one pass over the trees for each directory level, because an index of all their entries would take more
        // memory than the trees themselves.
        for _ in 0..64 {
            let mut holders = HashSet::new();
            for (tree, data) in self.trees.iter().filter(|_| !wanted.is_empty()) {
                for entry in TreeRefIter::from_bytes(data, tree.kind())
                    .map_while(Result::ok)
                    .filter(|entry| wanted.contains(entry.oid))
                {
                    containers
                        .entry(entry.oid.to_owned())
                        .or_default()
                        .push((*tree, entry.filename.to_string()));
                    holders.insert(*tree);
                }
            }
            wanted = holders.into_iter().filter(|tree| !containers.contains_key(tree)).collect();
        }
        containers
    }

    /// Returns every path of `blob` in the pack's commits, or `None` if the paths cannot all be determined.
    pub(super) fn paths(
        &self,
        blob: ObjectId,
        containers: &HashMap<ObjectId, Vec<(ObjectId, String)>>,
        steps_left: &mut usize,
    ) -> Option<BTreeSet<String>> {
        let roots: HashSet<_> = self.commits.values().filter_map(|commit| commit.tree).collect();
        let (mut paths, mut next) = (BTreeSet::new(), vec![(blob, String::new())]);
        while let Some((id, below)) = next.pop() {
            *steps_left = steps_left.checked_sub(1)?;
            let holders = containers.get(&id);
            if roots.contains(&id) {
                paths.insert(below.trim_end_matches('/').to_owned());
            } else if holders.is_none() || below.len() > 4096 {
                return None;
            }
            next.extend(holders.into_iter().flatten().map(|(tree, name)| (*tree, format!("{name}/{below}"))));
        }
        Some(paths)
    }
}
