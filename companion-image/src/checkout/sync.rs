//! Brings the session's branch on the forge in line with the checkout's, and joins in what others have pushed to it.

use hangar_domain::branch::BranchName;

use super::{Checkout, is_permanent, tracking_ref, workflows};

/// The last commit at which both the checkout's branch and the forge's were. Each worktree has its own such ref.
const SYNCED: &str = "refs/worktree/hangar-synced";
/// Each round pushes or joins once. More than one is needed only if someone else pushes meanwhile.
const MAX_ROUNDS: usize = 6;

/// Why the branch on the forge does not have the checkout's commits.
#[derive(Debug)]
pub struct NotPushed {
    /// What happened and what to do about it.
    pub why: String,
    /// True if the same push may work in a moment.
    pub is_transient: bool,
}

impl From<anyhow::Error> for NotPushed {
    fn from(error: anyhow::Error) -> Self {
        let why = format!("{error:#}");
        Self { is_transient: !is_permanent(&why), why }
    }
}

/// Why two lines of history cannot be joined without the agent's help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Conflict(String);

fn refused(why: String) -> NotPushed {
    NotPushed { why, is_transient: false }
}

/// How the checkout's tip (ours) relates to the forge's (theirs), and to the last commit that they shared.
#[derive(Clone, Copy)]
struct History {
    ours_has_theirs: bool,
    theirs_has_ours: bool,
    ours_has_shared: bool,
    theirs_has_shared: bool,
    shared_has_theirs: bool,
}

#[derive(Debug, PartialEq)]
enum Step {
    Push,
    FastForward,
    Merge,
    /// Someone rewrote the branch on the forge. Only our new commits go on top of it, so that nothing which they
    /// removed comes back.
    Replay,
    /// The agent rewrote commits that had been pushed.
    ForcePush,
    /// The agent rewrote the branch, and a force push could erase someone else's commit.
    GiveUp,
}

/// `has_history_rule` says that the gateway refuses a force push which would drop someone else's commit.
fn next_step(history: History, has_history_rule: bool) -> Step {
    match history {
        History { ours_has_shared: true, theirs_has_shared: false, shared_has_theirs: true, .. } => {
            Step::Replay
        }
        History { ours_has_theirs: true, .. } => Step::Push,
        History { ours_has_shared: true, theirs_has_ours: true, .. } => Step::FastForward,
        History { ours_has_shared: true, theirs_has_shared: true, .. } => Step::Merge,
        History { ours_has_shared: true, .. } => Step::Replay,
        History { theirs_has_shared: true, shared_has_theirs: true, .. } if has_history_rule => {
            Step::ForcePush
        }
        History { theirs_has_ours: true, theirs_has_shared: false, .. } => Step::FastForward,
        _ => Step::GiveUp,
    }
}

impl Checkout {
    /// Pushes the session's branch if it has anything new. Adds a note for each thing that it did.
    pub(super) async fn sync(&self, notes: &mut Vec<String>) -> Result<(), NotPushed> {
        let branch = &self.branch;
        for _ in 0..MAX_ROUNDS {
            let (ours, theirs, shared) = tokio::join!(self.local_tip(), self.forge_tip(), self.synced());
            let Some(ours) = ours else { return Ok(()) };
            let (theirs, shared) = (theirs.as_deref(), shared.as_deref());
            let step = match theirs {
                Some(theirs) if theirs == ours => return Ok(self.set_synced(Some(&ours)).await?),
                Some(theirs) => next_step(self.history(&ours, theirs, shared).await, self.has_history_rule()),
                None if self.has_new_commits(&ours, shared.as_slice()).await? => Step::Push,
                None => return Ok(()),
            };
            match (step, theirs, shared) {
                (Step::Push | Step::ForcePush, ..) => {
                    self.check_gitlinks(&ours, theirs).await?;
                    let Err(error) = self.push(&ours, branch, theirs).await else {
                        notes.push(format!("pushed {branch}"));
                        return Ok(self.set_synced(Some(&ours)).await?);
                    };
                    if workflows::is_refusal(&format!("{error:#}"))
                        && let Some(note) = self.merge_newer_workflows().await?
                    {
                        notes.push(note);
                        continue;
                    }
                    // A fetch hides the reflog entry that shows the agent's own last push.
                    self.set_synced(shared).await?;
                    if !self.fetch_branch().await.is_ok_and(|now| now.as_deref() != theirs) {
                        return Err(error.into());
                    }
                }
                (Step::FastForward, Some(theirs), _) => {
                    // The forge has all of our commits, so a failure here loses nothing.
                    self.fast_forward(theirs).await.ok();
                    return Ok(());
                }
                (Step::Merge, Some(theirs), _) => {
                    self.merge(theirs).await?;
                    notes.push(format!("merged the commits that someone else had pushed to {branch}"));
                }
                (Step::Replay, Some(theirs), Some(shared)) => {
                    self.replay(theirs, shared).await?;
                    notes.push(format!("rebased onto {branch}, which someone else had rewritten"));
                }
                _ => {
                    return Err(refused(format!(
                        "the agent rewrote commits that are already on the forge, and a force push could erase someone \
                         else's; ask it to redo its change on top of origin/{branch}"
                    )));
                }
            }
        }
        Err(NotPushed { why: format!("others keep pushing to {branch}"), is_transient: true })
    }

    /// True if pushes go through the gateway.
    fn has_history_rule(&self) -> bool {
        self.route.as_ref().is_some_and(|(_, assignment)| !assignment.direct)
    }

    async fn merge(&self, theirs: &str) -> Result<(), NotPushed> {
        let message = format!("Merge the commits that were pushed to {} meanwhile", self.branch);
        let command = ["merge", "--quiet", "--no-ff", "--no-autostash", "-m", &message, theirs];
        self.take_in(theirs, &format!("merge origin/{}", self.branch), &command).await
    }

    /// Moves the commits after `shared` on top of `theirs`.
    async fn replay(&self, theirs: &str, shared: &str) -> Result<(), NotPushed> {
        let ours = format!("{shared}..{}", self.branch.full_ref());
        if !self.git.run(&["rev-list", "-1", "--merges", &ours, "--"]).await?.is_empty() {
            return Err(refused(format!(
                "someone else rewrote the branch, and a rebase would drop what the agent's merge commit holds; \
                 ask it to redo its changes on top of origin/{}",
                self.branch
            )));
        }
        let advice = format!(
            "run `git rebase --onto origin/{} {shared:.12}`, since a merge would bring back what they removed",
            self.branch
        );
        self.take_in(theirs, &advice, &["rebase", "--quiet", "--autostash", "--onto", theirs, shared]).await
    }

    async fn history(&self, ours: &str, theirs: &str, shared: Option<&str>) -> History {
        let has = async |newer: &str, older: &str| newer == older || self.git.is_ancestor(older, newer).await;
        let (ours_has_theirs, theirs_has_ours) = tokio::join!(has(ours, theirs), has(theirs, ours));
        let (ours_has_shared, theirs_has_shared, shared_has_theirs) = match shared {
            Some(shared) => tokio::join!(has(ours, shared), has(theirs, shared), has(shared, theirs)),
            None => (true, true, false),
        };
        History { ours_has_theirs, theirs_has_ours, ours_has_shared, theirs_has_shared, shared_has_theirs }
    }

    /// The last commit at which both the checkout's branch and the forge's were, also if the agent pushed it.
    pub(super) async fn synced(&self) -> Option<String> {
        let reflog =
            async |name: &str, format| self.git.lines(&["log", "--walk-reflogs", format, name, "--"]).await;
        let latest = reflog(&tracking_ref(&self.branch), "--format=%H %gs").await.unwrap_or_default();
        if let Some(pushed) = latest.first().and_then(|entry| entry.strip_suffix(" update by push"))
            && reflog(&self.branch.full_ref(), "--format=%H")
                .await
                .is_ok_and(|tips| tips.iter().any(|tip| tip == pushed))
        {
            return Some(pushed.into());
        }
        self.git.resolve_ref(SYNCED).await
    }

    pub(super) async fn set_synced(&self, commit: Option<&str>) -> anyhow::Result<()> {
        match commit {
            Some(commit) => self.git.run(&["update-ref", SYNCED, commit]).await.map(drop),
            None => self.git.run(&["update-ref", "-d", SYNCED]).await.map(drop),
        }
    }

    /// Joins what someone else has pushed to the session's branch.
    async fn take_in(&self, theirs: &str, advice: &str, command: &[&str]) -> Result<(), NotPushed> {
        self.join(theirs, command).await.map_err(|how| NotPushed {
            why: format!("someone else changed the branch, and {how}; ask the agent to {advice}"),
            // Git may have failed for a transient reason, such as a lock, unless it found a conflict.
            is_transient: !how.is::<Conflict>(),
        })?;
        Ok(self.set_synced(Some(theirs)).await?)
    }

    /// Runs a merge or a rebase that joins `theirs` into the branch, and undoes it if it has a conflict.
    pub(super) async fn join(&self, theirs: &str, command: &[&str]) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_mid_merge().await?, Conflict("a merge or rebase is unfinished".into()));
        self.git.run(&["checkout", "--quiet", self.branch.as_str(), "--"]).await?;
        self.clear_way_for(theirs).await?;
        if let Err(error) = self.git.run(command).await {
            let conflicts =
                self.git.lines(&["diff", "--name-only", "--diff-filter=U"]).await.unwrap_or_default();
            self.git.run(&[command[0], "--abort"]).await.ok();
            anyhow::bail!(Conflict(match conflicts.join(", ") {
                names if names.is_empty() =>
                    format!("their commits could not be joined with these ({error})"),
                names => format!("their commits conflict with these in {names:.300}"),
            }));
        }
        self.update_submodules().await;
        Ok(())
    }

    /// Refuses commits that nobody else could check out, because they refer to a commit that only this checkout has.
    async fn check_gitlinks(&self, ours: &str, theirs: Option<&str>) -> Result<(), NotPushed> {
        let old = match theirs {
            Some(tip) => tip.to_owned(),
            None => self.start_or_empty_tree().await?,
        };
        self.unpublished_gitlink(&old, ours).await?.map_or(Ok(()), |path| {
            Err(refused(format!(
                "it points {} at a commit that is on no forge, and Hangar cannot push to a submodule or a nested \
                 repository; ask the agent to undo that part",
                path.display()
            )))
        })
    }

    /// Moves a branch on the forge to `commit`, but only if it is at `expected`. `None` means that the branch must not
    /// exist.
    pub(super) async fn push(
        &self,
        commit: &str,
        branch: &BranchName,
        expected: Option<&str>,
    ) -> anyhow::Result<()> {
        self.upload_lfs_files(&[commit.into()]).await?;
        if self.common_dir.join("lfs").exists() {
            // This fails if a file is neither here nor on the forge, as after a sandbox was lost before its upload.
            self.git.run(&["lfs", "push", "origin", commit]).await?;
        }
        let (name, expected) = (branch.full_ref(), expected.unwrap_or_default());
        let (lease, refspec) = (format!("--force-with-lease={name}:{expected}"), format!("{commit}:{name}"));
        self.git
            .run(&[
                "push",
                "--quiet",
                "--no-follow-tags",
                "--recurse-submodules=no",
                &lease,
                "origin",
                &refspec,
            ])
            .await?;
        // In a single-branch clone, git does not update the remote-tracking ref itself.
        self.git.run(&["update-ref", &tracking_ref(branch), commit]).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each commit is named by its ancestry, so that "ab" is a child of "a".
    fn history(ours: &str, theirs: &str, shared: &str) -> History {
        History {
            ours_has_theirs: ours.starts_with(theirs),
            theirs_has_ours: theirs.starts_with(ours),
            ours_has_shared: ours.starts_with(shared),
            theirs_has_shared: theirs.starts_with(shared),
            shared_has_theirs: shared.starts_with(theirs),
        }
    }

    #[test]
    fn the_next_step_drops_nobodys_commit_and_brings_back_none_that_was_removed() {
        for (what, ours, theirs, step) in [
            ("only the agent committed", "abc", "ab", Step::Push),
            ("only someone else committed", "ab", "abx", Step::FastForward),
            ("both committed", "abc", "abx", Step::Merge),
            ("someone else removed a commit", "abc", "a", Step::Replay),
            ("someone else amended a commit", "abc", "ax", Step::Replay),
            ("the agent amended a commit", "ac", "ab", Step::ForcePush),
            ("the agent amended and someone else committed", "ac", "abx", Step::GiveUp),
            ("both amended", "ac", "ax", Step::GiveUp),
        ] {
            assert_eq!(next_step(history(ours, theirs, "ab"), true), step, "{what}");
        }
        assert_eq!(next_step(history("ac", "ab", "ab"), false), Step::GiveUp, "nothing guards a force push");
    }
}
