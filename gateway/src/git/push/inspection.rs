//! What a push carries: no secret, and no loss of anyone else's commits.

use std::collections::HashSet;
use std::time::Duration;

use gix_hash::ObjectId;
use hangar_domain::ids::PushId;

use crate::Gateway;
use crate::git::Admitted;
use crate::git::pack::{self, Contents, Feed, Gap};
use crate::git::wire::commands::{Command, Commands};
use crate::refusal::Refusal;
use crate::tallies::Guard;

/// Of a push's commits, and of its hits. A further commit does not count as the session's own.
const MAX_ASKED: usize = 10_000;
/// In milliseconds, after each try that fails.
const ASK_PAUSES: [u64; 3] = [200, 1500, 0];
const MAX_NAMED: usize = 3;

pub struct Inspection<'a> {
    pub gateway: &'a Gateway,
    pub admitted: &'a Admitted,
    pub id: PushId,
    pub commands: &'a Commands,
}

impl Inspection<'_> {
    pub async fn judge(&self, mut pack: Contents) -> Result<(), Refusal> {
        let policy = &self.admitted.scan;
        let unscanned = match pack.gap.take() {
            None => None,
            Some(Gap::TooLarge(why)) => Some(why),
            Some(gap) => return Err(Refusal::bad_gateway(gap)),
        };
        // Git sends objects again when it cannot tell that the forge has them. With no answer, none is the session's own.
        let commits: Vec<_> = pack.commits().take(MAX_ASKED).collect();
        let asked = commits
            .iter()
            .chain(pack.hits.keys().filter(|id| !id.is_null()).take(MAX_ASKED))
            .copied()
            .collect::<Vec<_>>();
        // Newer forges do not mention a commit whose child they have just confirmed.
        let known = self.known(&asked).await.map(|known| pack.ancestry(known));
        pack.hits.retain(|id, _| !known.as_ref().is_some_and(|known| known.contains(id)));

        if !pack.hits.is_empty() {
            let allowed = policy.allow_paths.clone();
            let findings;
            (findings, pack) = tokio::task::spawn_blocking(move || (pack.findings(&allowed), pack))
                .await
                .map_err(Refusal::bad_gateway)?;
            if !findings.is_empty() {
                let named = findings
                    .iter()
                    .take(MAX_NAMED)
                    .map(|finding| hangar_domain::text::tail(finding, 200))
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
        self.check_history(&pack).await?;

        let new: Vec<_> = commits
            .iter()
            .filter(|id| known.as_ref().is_some_and(|known| !known.contains(*id)))
            .map(ObjectId::to_string)
            .collect();
        if !new.is_empty() || unscanned.is_some() {
            self.gateway.store.note_pack(self.id, &new, unscanned.as_deref()).await?;
        }
        Ok(())
    }

    async fn known(&self, ids: &[ObjectId]) -> Option<HashSet<ObjectId>> {
        for pause in ASK_PAUSES {
            match self.admitted.forge.known(ids).await {
                Ok(known) => return Some(known),
                Err(error) => tracing::warn!("cannot tell what is new in a push: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        None
    }

    async fn check_history(&self, pack: &Contents) -> Result<(), Refusal> {
        let mut elsewhere = None;
        for Command { old, new, name } in self.commands.list.iter().filter(|command| !command.old.is_null()) {
            let kept = pack.ancestry([*new]);
            if kept.contains(old) {
                continue;
            }
            let elsewhere = match &elsewhere {
                Some(tips) => tips,
                None => elsewhere.insert(self.lasting_tips().await?),
            };
            let dropped =
                self.only_in(*old, kept.union(elsewhere).filter(|id| !id.is_null()).copied().collect()).await;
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

    /// A commit that one of these has is not lost.
    async fn lasting_tips(&self) -> Result<HashSet<ObjectId>, Refusal> {
        let (mut tips, pushed) = (
            HashSet::new(),
            HashSet::<&[u8]>::from_iter(self.commands.list.iter().map(|command| &*command.name)),
        );
        self.admitted
            .forge
            .visit_refs(|name, id| tips.extend((is_lasting(name) && !pushed.contains(name)).then_some(id)))
            .await?;
        Ok(tips)
    }

    async fn only_in(&self, tip: ObjectId, others: Vec<ObjectId>) -> Result<Vec<String>, Refusal> {
        let (bytes, limits) =
            (self.admitted.forge.history(tip, &others).await?, self.gateway.scan_limits.clone());
        let reading =
            tokio::task::spawn_blocking(move || pack::read(Feed::new(bytes, || None), tip.kind(), &limits));
        match reading.await.map_err(Refusal::bad_gateway)? {
            Contents { gap: Some(gap), .. } => Err(Refusal::bad_gateway(gap)),
            contents => Ok(contents.commits().map(|id| id.to_string()).collect()),
        }
    }

    fn refuse(&self, guard: Guard, why: String) -> Refusal {
        self.gateway.tallies.refused(guard);
        Refusal::bad_gateway(why)
    }
}

/// A pull request's ref follows its branch, and a sandbox could delete a side branch in another push at the same time.
fn is_lasting(name: &[u8]) -> bool {
    let under = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    under(&["refs/tags/", "refs/heads/hangar/session/", "refs/heads/hangar/job/"])
        || (under(&["refs/heads/"]) && !under(&["refs/heads/hangar/"]))
}
