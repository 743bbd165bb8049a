//! Finds the protected files that a push changes.
//!
//! A new commit with one parent must change none. That alone would let a push get such a change from a merge, or from a
//! commit that is already on the forge. So unless a push only extends its branch, the branch is also compared with its
//! base: it may differ from that only as it already did.

use std::collections::{BTreeSet, HashSet, VecDeque};

use gix_hash::ObjectId;
use hangar_domain::protected_paths::ProtectedPaths;
use hangar_store::gateway::PathProtection;

use super::inspection::Inspection;
use crate::git::pack::{Comparison, Contents, PathChanges};
use crate::git::wire::commands::Command;
use crate::refusal::Refusal;

/// Each round fetches one more level of folders.
const MAX_ROUNDS: usize = 32;
/// How many of the base's commits that a branch has merged are tried as the newest of them.
const MAX_CANDIDATES: usize = 8;

type Pair = (Option<ObjectId>, Option<ObjectId>);

pub struct PathCheck<'a> {
    inspection: &'a Inspection<'a>,
    protection: &'a PathProtection,
    pack: &'a Contents,
    /// The pack's commits that the forge does not have yet.
    new: HashSet<ObjectId>,
    fetched: Vec<Contents>,
}

/// How a branch differs from its base in protected files, before and after a push.
struct Difference {
    before: PathChanges,
    after: PathChanges,
    /// What changed on the base, between the commits of it that the branch had and has.
    on_base: PathChanges,
    /// True if the push moves the branch back to an older commit of its base.
    is_rewind: bool,
}

impl Difference {
    fn violations(&self) -> impl Iterator<Item = &Vec<u8>> {
        let added = self.after.iter().filter(|(path, entry)| self.before.get(*path) != Some(entry));
        // A change that a person made on the branch may give way only to the base's own change.
        let dropped = self
            .before
            .keys()
            .filter(|path| !self.after.contains_key(*path) && !self.on_base.contains_key(*path));
        added.map(|(path, _)| path).chain(dropped).chain(self.on_base.keys().filter(|_| self.is_rewind))
    }
}

impl<'a> PathCheck<'a> {
    pub fn new(
        inspection: &'a Inspection<'a>,
        protection: &'a PathProtection,
        pack: &'a Contents,
        known: &HashSet<ObjectId>,
    ) -> Self {
        let new = pack.commits().filter(|id| !known.contains(id)).collect();
        Self { inspection, protection, pack, new, fetched: Vec::new() }
    }

    /// Returns the paths that the push must not change and does. An error means that this cannot be told.
    pub async fn violations(&mut self) -> Result<BTreeSet<String>, Refusal> {
        let updates =
            Vec::from_iter(self.inspection.commands.list.iter().filter(|command| !command.new.is_null()));
        let pushed = self.pack.ancestry(updates.iter().map(|command| command.new));
        let as_pair = |id: &ObjectId| match self.pack.parents(id)? {
            parents @ ([] | [_]) => Some((parents.first().copied(), Some(*id))),
            _ => None,
        };
        let pairs = Vec::from_iter(self.new.intersection(&pushed).filter_map(as_pair));
        let mut paths =
            BTreeSet::from_iter(self.compare(&pairs).await?.into_iter().flat_map(PathChanges::into_keys));
        for command in updates {
            if paths.is_empty() && !self.only_extends(command.old, command.new) {
                paths.extend(self.against_base(command).await?.violations().cloned());
            }
        }
        Ok(paths.iter().map(|path| String::from_utf8_lossy(path).into_owned()).collect())
    }

    /// True if `tip` is `start` with new commits on top, none of which is a merge.
    fn only_extends(&self, start: ObjectId, mut tip: ObjectId) -> bool {
        while let Some([parent]) = self.pack.parents(&tip).filter(|_| self.new.contains(&tip)) {
            tip = *parent;
        }
        tip == start
    }

    async fn against_base(&mut self, command: &Command) -> Result<Difference, Refusal> {
        let PathProtection { branch, bases, .. } = self.protection;
        let tips = self.inspection.admitted.forge.tips(&Vec::from_iter(bases.iter().chain([branch]))).await?;
        let base = bases.iter().find_map(|base| tips.get(base)).copied();
        let fork = self.fork_point(command.new, base).await?;
        // A new side branch may have what the session's own branch has.
        let old = if command.old.is_null() { tips.get(branch).copied() } else { Some(command.old) };
        let old_fork = match old {
            Some(old) => self.fork_point(old, base).await?,
            None => None,
        };
        let pairs =
            [(old_fork, old), (fork, Some(command.new)), old.map_or((None, None), |_| (old_fork, fork))];
        let mut changes = self.compare(&pairs).await?.into_iter();
        let [mut before, after, mut on_base] = [(); 3].map(|()| changes.next().unwrap_or_default());
        if command.old.is_null() {
            before.retain(|path, _| after.contains_key(path));
            on_base.clear();
        }
        let is_rewind = match old_fork.filter(|_| !on_base.is_empty()) {
            Some(old_fork) => self.outside(&[old_fork], fork).await?.commits().next().is_some(),
            None => false,
        };
        Ok(Difference { before, after, on_base, is_rewind })
    }

    /// Returns the newest commit of the base that `tip` contains.
    async fn fork_point(&self, tip: ObjectId, base: Option<ObjectId>) -> Result<Option<ObjectId>, Refusal> {
        let Some(base) = base else { return Ok(None) };
        let in_push = |id: &ObjectId| self.pack.parents(id).filter(|_| self.new.contains(id));
        let on_forge = boundary(tip, in_push);
        if on_forge.is_empty() || on_forge == [base] {
            return Ok(on_forge.first().copied());
        }
        let off_base = self.outside(&on_forge, Some(base)).await?;
        let candidates = boundary(tip, |id| in_push(id).or_else(|| off_base.parents(id)));
        if candidates.len() <= 1 {
            return Ok(candidates.first().copied());
        }
        for candidate in candidates.iter().take(MAX_CANDIDATES) {
            if self.outside(&candidates, Some(*candidate)).await?.commits().next().is_none() {
                return Ok(Some(*candidate));
            }
        }
        Err(Refusal::bad_gateway("the branch has no single latest commit of its base; merge the base's tip"))
    }

    /// Asks the forge for the commits that are reachable from `tips` and not from `other`.
    async fn outside(&self, tips: &[ObjectId], other: Option<ObjectId>) -> Result<Contents, Refusal> {
        let pack = self.inspection.admitted.forge.history(tips, other.as_slice()).await?;
        self.inspection.read_pack(pack, tips[0].kind()).await
    }

    /// Compares each pair of commits, and fetches from the forge whatever that takes.
    async fn compare(&mut self, pairs: &[Pair]) -> Result<Vec<PathChanges>, Refusal> {
        let protected = ProtectedPaths::new(&self.protection.paths);
        for _ in 0..MAX_ROUNDS {
            let mut comparison =
                Comparison::new([self.pack].into_iter().chain(&self.fetched).collect(), &protected);
            let compare_all = || {
                pairs.iter().map(|(old, new)| comparison.changes(*old, *new)).collect::<Result<Vec<_>, _>>()
            };
            let changes = tokio::task::block_in_place(compare_all).map_err(Refusal::bad_gateway)?;
            let missing = Vec::from_iter(comparison.missing);
            let Some(first) = missing.first() else { return Ok(changes) };
            let pack = self.inspection.admitted.forge.only(&missing).await?;
            self.fetched.push(self.inspection.read_pack(pack, first.kind()).await?);
        }
        Err(Refusal::bad_gateway("its folders are nested too deeply"))
    }
}

/// Walks back from `tip` while `parents_of` knows the commits. Returns the first ones that it does not, nearest first.
fn boundary<'a>(tip: ObjectId, parents_of: impl Fn(&ObjectId) -> Option<&'a [ObjectId]>) -> Vec<ObjectId> {
    let (mut found, mut seen, mut next) = (Vec::new(), HashSet::from([tip]), VecDeque::from([tip]));
    while let Some(id) = next.pop_front() {
        match parents_of(&id) {
            Some(parents) => next.extend(parents.iter().filter(|parent| seen.insert(**parent))),
            None => found.push(id),
        }
    }
    found
}
