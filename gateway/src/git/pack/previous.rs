//! Finds the earlier versions of a push's files, so that a secret which they already held does not count as new.

use std::collections::{BTreeSet, HashSet};

use gix_hash::ObjectId;
use gix_object::TreeRefIter;
use gix_object::tree::EntryRef;

use super::contents::MAX_PATH_STEPS;
use super::{Contents, MAX_SECRETS_PER_OBJECT};

const MAX_PARENTS: usize = 8;
/// How many files that the push replaces or removes are searched, besides the earlier versions of those with secrets.
const MAX_OTHER_FILES: usize = 100;

impl Contents {
    /// The commits on the forge that the push builds on. `known` holds the pack's commits that the forge already has.
    pub fn parents_on_forge(&self, known: &HashSet<ObjectId>) -> Vec<ObjectId> {
        let is_new = |id: &ObjectId| self.commits.contains_key(id) && !known.contains(id);
        let parents =
            self.commits.iter().filter(|(id, _)| is_new(id)).flat_map(|(_, commit)| &commit.parents);
        BTreeSet::from_iter(parents.copied().filter(|id| !is_new(id))).into_iter().take(MAX_PARENTS).collect()
    }

    /// The blobs that `parents`, a pack of commits with their trees, has at the paths of this pack's hits.
    pub fn earlier_versions(&self, parents: &Contents) -> Vec<ObjectId> {
        let (containers, mut steps_left, mut found) = (self.containers(), MAX_PATH_STEPS, BTreeSet::new());
        for hit in self.hits.keys() {
            for path in self.paths(*hit, &containers, &mut steps_left).unwrap_or_default() {
                found.extend(parents.roots().filter_map(|root| parents.blob_at(root, &path)));
            }
        }
        found.into_iter().collect()
    }

    /// The blobs in `parents` that the commits `tips` no longer have, such as a file that was renamed and edited.
    pub fn replaced_files(&self, tips: &[ObjectId], parents: &Contents) -> Vec<ObjectId> {
        let mut seen = HashSet::new();
        self.new_blobs(tips.iter().filter_map(|tip| self.commits.get(tip)?.tree).collect(), &mut seen);
        parents.new_blobs(parents.roots().collect(), &mut seen).into_iter().take(MAX_OTHER_FILES).collect()
    }

    /// Drops each secret that one of the files in `earlier` holds too. Only a file can have had an earlier version.
    pub fn forget_secrets_in(&mut self, earlier: &Contents) {
        let old: HashSet<_> = earlier.hits.values().flatten().map(|secret| secret.identity).collect();
        for (id, secrets) in &mut self.hits {
            let is_file = !id.is_null() && !self.commits.contains_key(id) && !self.trees.contains_key(id);
            if is_file && secrets.len() <= MAX_SECRETS_PER_OBJECT {
                secrets.retain(|secret| !old.contains(&secret.identity));
            }
        }
        self.hits.retain(|_, secrets| !secrets.is_empty());
    }

    fn roots(&self) -> impl Iterator<Item = ObjectId> {
        self.commits.values().filter_map(|commit| commit.tree)
    }

    fn entries(&self, tree: ObjectId) -> impl Iterator<Item = EntryRef<'_>> {
        self.trees
            .get(&tree)
            .into_iter()
            .flat_map(move |data| TreeRefIter::from_bytes(data, tree.kind()).map_while(Result::ok))
    }

    fn blob_at(&self, root: ObjectId, path: &str) -> Option<ObjectId> {
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        let find = |tree, name: &str| self.entries(tree).find(|entry| entry.filename == name);
        let tree = folders
            .split_terminator('/')
            .try_fold(root, |tree, folder| Some(find(tree, folder)?.oid.to_owned()))?;
        find(tree, name).filter(|entry| entry.mode.is_blob()).map(|entry| entry.oid.to_owned())
    }

    /// Walks the trees, passing over whatever is in `seen`. Adds all that it meets to `seen`, and returns the blobs.
    fn new_blobs(&self, mut trees: Vec<ObjectId>, seen: &mut HashSet<ObjectId>) -> Vec<ObjectId> {
        let mut blobs = Vec::new();
        while let Some(tree) = trees.pop() {
            for entry in self.entries(tree).filter(|entry| seen.insert(entry.oid.to_owned())) {
                if entry.mode.is_tree() {
                    trees.push(entry.oid.to_owned());
                } else if entry.mode.is_blob() {
                    blobs.push(entry.oid.to_owned());
                }
            }
        }
        blobs
    }
}
