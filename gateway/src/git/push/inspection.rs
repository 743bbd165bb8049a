//! Checks the contents of a push: it must add no secret, change no protected file, and drop no commit that the session
//! did not push.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use gix_hash::ObjectId;
use hangar_domain::brief::clean_line;
use hangar_domain::ids::PushId;
use hangar_domain::scrub::scrub;
use hangar_domain::text::tail;

use super::incoming::Stop;
use super::protected::PathCheck;
use crate::Gateway;
use crate::git::Admitted;
use crate::git::pack::{self, Contents, Feed, ScanError};
use crate::git::wire::commands::{Command, Commands};
use crate::metrics::Guard;
use crate::refusal::Refusal;

/// The maximum number of a push's commits, and separately of its objects with secrets, that the gateway asks the forge
/// about. A commit beyond this limit is not recorded as the session's own.
const MAX_QUERIED_OBJECTS: usize = 10_000;
/// The retries of a request that asks the forge which objects it has. The pusher waits through them.
const QUERY_RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_factor(7.5).with_max_times(2);
/// How many findings a refusal's message lists.
const MAX_LISTED_FINDINGS: usize = 3;

pub struct Inspection<'a> {
    pub gateway: &'a Gateway,
    pub admitted: &'a Admitted,
    pub id: PushId,
    pub commands: &'a Commands,
}

/// A scanned pack, and which of its objects the forge already has.
pub struct Survey {
    pack: Contents,
    commits: Vec<ObjectId>,
    /// `None` if the forge did not say.
    known: Option<HashSet<ObjectId>>,
    /// Why some of the pack was not scanned.
    unscanned: Option<String>,
}

impl Inspection<'_> {
    /// The kind of object ids in the push's pack. A push that only deletes refs has no pack.
    pub fn pack_hash(&self) -> Option<gix_hash::Kind> {
        self.commands.list.iter().find(|command| !command.new.is_null()).map(|command| command.new.kind())
    }

    /// Gathers what [`Self::check`] needs. It changes nothing, so it may run before the push is authorized.
    pub async fn survey(&self, mut pack: Contents) -> Result<Survey, Refusal> {
        let unscanned = match pack.scan_error.take() {
            None => None,
            Some(ScanError::TooLarge(why)) => Some(why),
            Some(scan_error) => return Err(Refusal::bad_gateway(scan_error)),
        };
        // Ask the forge which objects it already has, because git resends objects when it cannot tell. If the forge
        // does not answer, no commit is recorded as the session's own.
        let commits: Vec<_> = pack.commits().take(MAX_QUERIED_OBJECTS).collect();
        let asked = commits
            .iter()
            .chain(pack.hits.keys().filter(|id| !id.is_null()).take(MAX_QUERIED_OBJECTS))
            .copied()
            .collect::<Vec<_>>();
        // Newer forges do not acknowledge a commit whose child they have just acknowledged, so add the ancestors.
        let known = self.known_objects(&asked).await.map(|known| pack.ancestry(known));
        pack.hits.retain(|id, _| !known.as_ref().is_some_and(|known| known.contains(id)));
        Ok(Survey { pack, commits, known, unscanned })
    }

    /// Stops the push if its survey failed, or if [`Self::check`] refuses it.
    pub async fn conclude(&self, survey: Result<Survey, Refusal>) -> Result<(), Stop> {
        async { self.check(survey?).await }.await.map_err(|refusal| Stop::Refused(refusal.message))
    }

    /// Refuses a pack that has a secret, was not fully scanned (unless the Repository allows that), changes a
    /// protected file or would drop someone else's commits. Otherwise records the pack's new commits as the session's
    /// own.
    async fn check(&self, Survey { mut pack, commits, known, unscanned }: Survey) -> Result<(), Refusal> {
        let policy = &self.admitted.scan;
        if !pack.hits.is_empty() {
            let mut findings;
            (findings, pack) = self.findings(pack).await?;
            if let Some(known) = known.as_ref().filter(|_| !findings.is_empty()) {
                if let Err(error) = self.forget_old_secrets(&mut pack, known).await {
                    tracing::warn!("cannot tell whether the secrets in a push are new: {error}");
                }
                (findings, pack) = self.findings(pack).await?;
            }
            if !findings.is_empty() {
                let named = findings
                    .iter()
                    .take(MAX_LISTED_FINDINGS)
                    .map(|finding| tail(finding, 200))
                    .collect::<Vec<_>>()
                    .join(", ");
                let advice = "take it out of every new commit or, if it is no secret, add its path to the Repository's secretScan.allowPaths";
                return Err(self.refuse(Guard::Secret, format!("{named}; {advice}")));
            }
        }
        if let Some(why) = unscanned.as_ref().filter(|_| !policy.allow_too_large) {
            let advice = "push fewer commits at once, or set the Repository's secretScan.tooLarge to Allow";
            return Err(self.refuse(
                Guard::TooLarge,
                format!("the push is too large to scan for secrets, since {why}; {advice}"),
            ));
        }
        self.check_paths(&pack, known.as_ref(), unscanned.as_deref()).await?;
        self.check_history(&pack).await?;

        let new: Vec<_> = commits
            .iter()
            .filter(|id| known.as_ref().is_some_and(|known| !known.contains(*id)))
            .map(ObjectId::to_string)
            .collect();
        let below_tips = self.commits_below_tips(&pack, &known.unwrap_or_default());
        if !new.is_empty() || !below_tips.is_empty() || unscanned.is_some() {
            self.gateway
                .store
                .note_pack_with_history(self.id, &new, unscanned.as_deref(), &below_tips)
                .await?;
        }
        Ok(())
    }

    /// Lists each pushed tip's ancestors in the pack, apart from those that the forge is known to have. Tips that share
    /// a commit do not each list it, so the result is no larger than the pack.
    fn commits_below_tips(
        &self,
        pack: &Contents,
        known: &HashSet<ObjectId>,
    ) -> BTreeMap<String, Vec<String>> {
        let (mut below_tips, mut listed) = (BTreeMap::new(), HashSet::new());
        for tip in self.commands.list.iter().map(|command| command.new) {
            let (mut below, mut next) = (Vec::new(), pack.parents(&tip).unwrap_or_default().to_vec());
            while let Some(commit) = next.pop() {
                if let Some(parents) =
                    pack.parents(&commit).filter(|_| !known.contains(&commit) && listed.insert(commit))
                {
                    below.push(commit.to_string());
                    next.extend(parents);
                }
            }
            below_tips.extend((!below.is_empty()).then(|| (tip.to_string(), below)));
        }
        below_tips
    }

    async fn findings(&self, pack: Contents) -> Result<(BTreeSet<String>, Contents), Refusal> {
        let allowed = self.admitted.scan.allow_paths.clone();
        tokio::task::spawn_blocking(move || (pack.findings(&allowed), pack))
            .await
            .map_err(Refusal::bad_gateway)
    }

    /// Drops the hits for secrets that the push does not add, because the files that it replaces already held them.
    async fn forget_old_secrets(
        &self,
        pack: &mut Contents,
        known: &HashSet<ObjectId>,
    ) -> Result<(), Refusal> {
        let (forge, parents) = (&self.admitted.forge, pack.parents_on_forge(known));
        let Some(hash) = parents.first().map(|id| id.kind()) else { return Ok(()) };
        let parents = self.read_pack(forge.trees(&parents).await?, hash).await?;
        let tips: Vec<_> = self.commands.list.iter().map(|command| command.new).collect();
        let candidates = tokio::task::block_in_place(|| {
            [pack.earlier_versions(&parents), pack.replaced_files(&tips, &parents)]
        });
        for blobs in candidates.iter().filter(|blobs| !blobs.is_empty()) {
            if !pack.hits.is_empty() {
                pack.forget_secrets_in(&self.read_pack(forge.blobs(blobs).await?, hash).await?);
            }
        }
        Ok(())
    }

    /// Scans a pack that the forge has sent.
    pub async fn read_pack(&self, bytes: Bytes, hash: gix_hash::Kind) -> Result<Contents, Refusal> {
        let limits = self.gateway.scan_limits.clone();
        let reading =
            tokio::task::spawn_blocking(move || pack::read(Feed::new(bytes, || None), hash, &limits));
        match reading.await.map_err(Refusal::bad_gateway)? {
            Contents { scan_error: Some(scan_error), .. } => Err(Refusal::bad_gateway(scan_error)),
            contents => Ok(contents),
        }
    }

    /// Asks the forge which of `ids` it has, with retries. Returns `None` if every attempt fails.
    async fn known_objects(&self, ids: &[ObjectId]) -> Option<HashSet<ObjectId>> {
        let query = || async {
            let known = self.admitted.forge.known_objects(ids).await;
            known.inspect_err(|error| tracing::warn!("cannot tell what is new in a push: {error}"))
        };
        query.retry(QUERY_RETRIES).await.ok()
    }

    /// Refuses a push that changes a protected file, or of which that cannot be told.
    async fn check_paths(
        &self,
        pack: &Contents,
        known: Option<&HashSet<ObjectId>>,
        unscanned: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some(protection) = &self.admitted.protected else { return Ok(()) };
        let found = match (unscanned, known) {
            (Some(why), _) => Err(Refusal::bad_gateway(format!("{why}; push fewer commits at once"))),
            (_, None) => Err(Refusal::bad_gateway("the forge does not say which commits it has; try again")),
            (None, Some(known)) => PathCheck::new(self, protection, pack, known).violations().await,
        };
        let why = match found {
            Ok(paths) if paths.is_empty() => return Ok(()),
            Ok(paths) => {
                let name = |path: &String| tail(&clean_line(&scrub(path)), 200);
                let named = Vec::from_iter(paths.iter().take(MAX_LISTED_FINDINGS).map(name)).join(", ");
                format!(
                    "this changes {named}, which the Repository's protectedPaths forbids; take that change out of every new commit, and leave it to a person"
                )
            }
            Err(why) => {
                format!("the push cannot be checked against the Repository's protectedPaths, since {why}")
            }
        };
        Err(self.refuse(Guard::ProtectedPath, why))
    }

    /// Refuses a force push or a deletion that would make a commit unreachable, unless this session pushed that commit.
    async fn check_history(&self, pack: &Contents) -> Result<(), Refusal> {
        let mut other_tips = None;
        for Command { old, new, name } in self.commands.list.iter().filter(|command| !command.old.is_null()) {
            let kept = pack.ancestry([*new]);
            if kept.contains(old) {
                continue;
            }
            let other_tips = match &other_tips {
                Some(tips) => tips,
                None => other_tips.insert(self.durable_tips().await?),
            };
            let dropped = self
                .commits_only_in(*old, kept.union(other_tips).filter(|id| !id.is_null()).copied().collect())
                .await;
            let dropped = dropped.map_err(|why| {
                Refusal::bad_gateway(format!("cannot tell which commits this would drop: {why}"))
            })?;
            if let Some(commit) =
                self.gateway.store.foreign_commit(self.admitted.at.session, &dropped).await?
            {
                let name = String::from_utf8_lossy(name);
                let why = format!(
                    "this would drop the commit {commit:.12} from {name}, and this session did not push it, as far as is known; fetch, and build on it"
                );
                return Err(self.refuse(Guard::History, why));
            }
        }
        Ok(())
    }

    /// Returns the tips of the durable refs that this push does not change. A commit that is reachable from one of
    /// those tips does not count as dropped.
    async fn durable_tips(&self) -> Result<HashSet<ObjectId>, Refusal> {
        let (mut tips, pushed) = (
            HashSet::new(),
            HashSet::<&[u8]>::from_iter(self.commands.list.iter().map(|command| &*command.name)),
        );
        self.admitted
            .forge
            .visit_refs(|name, id| {
                tips.extend((is_durable_ref(name) && !pushed.contains(name)).then_some(id))
            })
            .await?;
        Ok(tips)
    }

    /// Asks the forge for the commits that are reachable from `tip` but not from any of `others`.
    async fn commits_only_in(&self, tip: ObjectId, others: Vec<ObjectId>) -> Result<Vec<String>, Refusal> {
        let pack = self.read_pack(self.admitted.forge.history(&[tip], &others).await?, tip.kind()).await?;
        Ok(pack.commits().map(|id| id.to_string()).collect())
    }

    fn refuse(&self, guard: Guard, why: String) -> Refusal {
        self.gateway.metrics.record_refusal(guard);
        Refusal::bad_gateway(why)
    }
}

/// True for a ref that can be relied on to keep its commits: a tag, or any branch except a side branch under `hangar/`.
/// A sandbox could delete a side branch in a concurrent push. A pull request's ref does not count either, because it
/// moves with its branch.
fn is_durable_ref(name: &[u8]) -> bool {
    let under = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    under(&["refs/tags/", "refs/heads/hangar/session/", "refs/heads/hangar/job/"])
        || (under(&["refs/heads/"]) && !under(&["refs/heads/hangar/"]))
}
