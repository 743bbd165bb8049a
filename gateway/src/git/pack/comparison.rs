//! Compares the protected files of two commits. It opens only the folders that differ and can hold such a file.

use std::collections::{BTreeMap, BTreeSet};

use gix_hash::ObjectId;
use gix_object::TreeRefIter;
use gix_object::tree::EntryMode;
use hangar_domain::protected_paths::ProtectedPaths;

use super::Contents;

/// Trees that share subtrees can describe exponentially many paths.
const MAX_ENTRIES: usize = 2_000_000;
const MAX_PATH_BYTES: usize = 4096;

type Entry = (EntryMode, ObjectId);
/// Each protected file that differs, with its new mode and contents. `None` means that it was deleted.
pub type PathChanges = BTreeMap<Vec<u8>, Option<Entry>>;

pub struct Comparison<'a> {
    packs: Vec<&'a Contents>,
    protected: &'a ProtectedPaths,
    entries_left: usize,
    /// The commits and trees that none of the packs has. The results are whole only if there is none.
    pub missing: BTreeSet<ObjectId>,
}

impl<'a> Comparison<'a> {
    pub fn new(packs: Vec<&'a Contents>, protected: &'a ProtectedPaths) -> Self {
        Self { packs, protected, entries_left: MAX_ENTRIES, missing: BTreeSet::new() }
    }

    /// A commit that is `None` has no files.
    pub fn changes(
        &mut self,
        old: Option<ObjectId>,
        new: Option<ObjectId>,
    ) -> Result<PathChanges, &'static str> {
        let mut changes = PathChanges::new();
        let mut folders = vec![(Vec::new(), self.root(old)?, self.root(new)?)];
        if folders
            .iter()
            .any(|(_, before, after)| before.is_some() != old.is_some() || after.is_some() != new.is_some())
        {
            return Ok(changes);
        }
        while let Some((folder, old, new)) = folders.pop() {
            if old == new {
                continue;
            }
            let (Some(old), Some(new)) = (self.entries(old)?, self.entries(new)?) else { continue };
            for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                let (path, sides) = ([&folder[..], name].concat(), [old.get(name), new.get(name)]);
                if sides[0] == sides[1] {
                    continue;
                } else if path.len() > MAX_PATH_BYTES {
                    return Err("a path is too long");
                }
                let text = String::from_utf8_lossy(&path);
                let [old_file, new_file] =
                    sides.map(|side| side.filter(|(mode, _)| !mode.is_tree()).copied());
                let [old_tree, new_tree] =
                    sides.map(|side| side.filter(|(mode, _)| mode.is_tree()).map(|(_, id)| *id));
                if old_tree != new_tree && self.protected.reaches_into(&text) {
                    folders.push(([&path[..], b"/"].concat(), old_tree, new_tree));
                }
                if old_file != new_file && self.protected.covers(&text) {
                    changes.insert(path, new_file);
                }
            }
        }
        Ok(changes)
    }

    fn root(&mut self, commit: Option<ObjectId>) -> Result<Option<ObjectId>, &'static str> {
        let Some(id) = commit else { return Ok(None) };
        match self.packs.iter().find_map(|pack| pack.commits.get(&id)) {
            Some(commit) => commit.tree.map(Some).ok_or("a commit is malformed"),
            None => {
                self.missing.insert(id);
                Ok(None)
            }
        }
    }

    /// Returns `None` if the tree is missing.
    fn entries(&mut self, tree: Option<ObjectId>) -> Result<Option<BTreeMap<&'a [u8], Entry>>, &'static str> {
        let mut entries = BTreeMap::new();
        let Some(id) = tree.filter(|id| *id != ObjectId::empty_tree(id.kind())) else {
            return Ok(Some(entries));
        };
        let Some(data) = self.packs.iter().find_map(|pack| pack.trees.get(&id)) else {
            self.missing.insert(id);
            return Ok(None);
        };
        for entry in TreeRefIter::from_bytes(data, id.kind()) {
            let entry = entry.map_err(|_| "a tree is malformed")?;
            self.entries_left = self.entries_left.checked_sub(1).ok_or("it has too many paths")?;
            // The forge might read the other one of two entries with one name.
            if entries.insert(&**entry.filename, (entry.mode, entry.oid.to_owned())).is_some() {
                return Err("a tree has two entries of one name");
            }
        }
        Ok(Some(entries))
    }
}
