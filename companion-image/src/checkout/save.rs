//! Commits and pushes a turn's work. It never force-pushes: commits that cannot go on the session's branch go on a new
//! branch under `hangar/saved/`.

use std::io::Read;

use hangar_domain::branch::BranchName;
use hangar_domain::ids::DispatchId;
use hangar_domain::secrets;

use super::git::Git;
use super::{Checkout, tracking_ref};
use crate::process::open_regular_file;

/// How much of the start of each new file is searched for secrets.
const SEARCHED_BYTES: u64 = 1024 * 1024;

#[derive(Debug)]
pub struct Saved {
    /// The tip of the session's branch on the forge, if the branch exists there.
    pub commit: Option<String>,
    /// Notes for people on what was committed and pushed.
    pub notes: Vec<String>,
}

impl Checkout {
    pub async fn save(&self, dispatch: DispatchId) -> anyhow::Result<Saved> {
        self.renew_login().await;
        let mut notes = Vec::new();
        let tips = self.commit_and_list_tips(dispatch, &mut notes).await?;
        if let Some(tip) = self.new_tip().await? {
            notes.push(match self.push(&tip, &self.branch).await {
                Ok(()) => format!("pushed {}", self.branch),
                Err(error) => format!("could not push {}: {error}", self.branch),
            });
        }
        for tip in &tips {
            if self.is_unpushed(tip).await? {
                let rescue_branch =
                    BranchName::exact(&format!("hangar/saved/{}-{tip:.8}", dispatch.short()))?;
                self.push(tip, &rescue_branch).await?;
                notes.insert(
                    0,
                    format!("saved commits that are not on the session's branch as {rescue_branch}"),
                );
            }
        }
        Ok(Saved { commit: self.git.resolve_ref(&tracking_ref(&self.branch)).await, notes })
    }

    /// Commits any uncommitted work, and returns every tip that may have unpushed commits.
    pub(super) async fn commit_and_list_tips(
        &self,
        dispatch: DispatchId,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Vec<String>> {
        let snapshot = if self.is_mid_merge().await? {
            notes.push("a merge or rebase is unfinished".into());
            Some(self.snapshot().await?)
        } else {
            if self.commit_leftovers(dispatch).await? {
                notes.push("committed what it left uncommitted".into());
            }
            self.return_to_branch().await?;
            let left = self.git.run(&["status", "--short", "--untracked-files=normal"]).await?;
            if !left.is_empty() {
                let paths = left.split_whitespace().collect::<Vec<_>>().join(" ");
                notes.push(format!(
                    "NOT saved, being in another repository, unfit for git or a secret: {paths:.500}"
                ));
            }
            self.git.resolve_ref("HEAD").await
        };
        let heads = if self.is_linked_worktree() { &self.branch.full_ref() } else { "refs/heads" };
        let heads = self.git.run(&["for-each-ref", "--format=%(objectname)", heads]).await?;
        Ok(snapshot.into_iter().chain(heads.lines().map(str::to_owned)).collect())
    }

    async fn is_mid_merge(&self) -> anyhow::Result<bool> {
        let marks = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
        Ok(marks.iter().any(|mark| self.git_dir_has(mark))
            || !self.git.run(&["ls-files", "--unmerged"]).await?.is_empty())
    }

    /// Commits the files as they are, conflict markers included, without changing the checkout's index or branch.
    async fn snapshot(&self) -> anyhow::Result<String> {
        let mut git = self.git.clone();
        git.0.env.insert("GIT_INDEX_FILE".into(), self.git_dir.join("hangar-snapshot").into());
        git.run(&["read-tree", "HEAD"]).await?;
        // A new index does not know which files a sparse checkout omits, so `--sparse` would stage them as deleted.
        stage_all(&git, false).await?;
        let tree = git.run(&["write-tree"]).await?;
        git.run(&["commit-tree", "-p", "HEAD", "-m", "Save an unfinished merge or rebase", &tree]).await
    }

    async fn commit_leftovers(&self, dispatch: DispatchId) -> anyhow::Result<bool> {
        stage_all(&self.git, self.is_sparse).await?;
        self.unstage_secrets().await?;
        if self.git.succeeds(&["diff", "--cached", "--quiet"]).await {
            return Ok(false);
        }
        let message = format!("Save the agent's uncommitted work\n\nHangar-Dispatch: {dispatch}");
        self.git.run(&["commit", "--quiet", "--message", &message]).await?;
        Ok(true)
    }

    /// Unstages new files that contain a secret, such as a key that a test generated. If one were committed, the
    /// gateway would refuse this push and every later one.
    async fn unstage_secrets(&self) -> anyhow::Result<()> {
        let Some(allowed) = self.route.as_ref().and_then(|(_, assignment)| assignment.secret_paths.as_ref())
        else {
            return Ok(());
        };
        let added = self
            .git
            .run(&["diff", "--cached", "--name-only", "-z", "--no-renames", "--diff-filter=A"])
            .await?;
        for path in added.split('\0').filter(|path| !secrets::is_allowed(path, allowed)) {
            let mut start = Vec::new();
            open_regular_file(&self.git.0.folder.join(path))
                .and_then(|file| file.take(SEARCHED_BYTES).read_to_end(&mut start))
                .ok();
            if secrets::find(&start).is_some() {
                self.git.run(&["update-index", "--force-remove", "--", path]).await?;
            }
        }
        Ok(())
    }

    /// Agents often create a branch of their own. If HEAD has unpushed commits that descend from the session's branch,
    /// moves that branch to HEAD and checks it out.
    async fn return_to_branch(&self) -> anyhow::Result<()> {
        let (Some(head), ours) =
            (self.git.resolve_ref("HEAD").await, self.git.resolve_ref(&self.branch.full_ref()).await)
        else {
            return Ok(());
        };
        let continues = match &ours {
            Some(ours) => *ours != head && self.git.is_ancestor(ours, &head).await,
            None => true,
        };
        if continues && self.is_unpushed(&head).await? {
            self.git.run(&["checkout", "--quiet", "-B", self.branch.as_str()]).await?;
        }
        Ok(())
    }

    /// Returns the tip of the session's branch, if it has commits to push.
    async fn new_tip(&self) -> anyhow::Result<Option<String>> {
        let Some(tip) = self.git.resolve_ref(&self.branch.full_ref()).await else { return Ok(None) };
        let on_forge = self.git.resolve_ref(&tracking_ref(&self.branch)).await;
        Ok(self.has_new_commits(&tip, on_forge.as_deref()).await?.then_some(tip))
    }

    pub(super) async fn is_unpushed(&self, commit: &str) -> anyhow::Result<bool> {
        self.has_new_commits(commit, Some("--remotes=origin")).await
    }

    /// Whether `commit` has any history that is not reachable from `known` and was never on the forge.
    async fn has_new_commits(&self, commit: &str, known: Option<&str>) -> anyhow::Result<bool> {
        let mut arguments = vec!["rev-list", "-1", "--ignore-missing", commit, "--not"];
        arguments.extend(self.published.iter().map(String::as_str).chain(known).chain(["--"]));
        Ok(!self.git.run(&arguments).await?.is_empty())
    }

    async fn push(&self, commit: &str, branch: &BranchName) -> anyhow::Result<()> {
        // Git LFS uploads its files from a hook. Hooks are off, so the files are pushed explicitly.
        if self.has_lfs_objects() {
            self.git.run(&["lfs", "push", "origin", commit]).await?;
        }
        let refspec = format!("{commit}:{}", branch.full_ref());
        self.git.run(&["push", "--quiet", "--no-follow-tags", "origin", &refspec]).await?;
        // In a single-branch clone, git does not update the remote-tracking ref itself.
        self.git.run(&["update-ref", &tracking_ref(branch), commit]).await.map(drop)
    }
}

/// Stages every change except nested repositories, which git would stage as links to commits that no forge has.
pub(super) async fn stage_all(git: &Git, beyond_sparse_paths: bool) -> anyhow::Result<()> {
    let untracked = git.run(&["ls-files", "-z", "--others", "--exclude-standard"]).await?;
    let nested = untracked.split('\0').filter(|path| path.ends_with('/'));
    let excluded: Vec<_> = nested.map(|path| format!(":(exclude,literal){path}")).collect();
    let mut arguments = vec!["add", "--all", "--ignore-errors"];
    arguments.extend(beyond_sparse_paths.then_some("--sparse").into_iter().chain(["--", "."]));
    arguments.extend(excluded.iter().map(String::as_str));
    // One file that git cannot add must not hold back the rest, so only a fatal error counts.
    match git.run(&arguments).await {
        Err(error) if error.to_string().contains("fatal:") => Err(error),
        // Git before 2.34 neither has nor needs `--sparse`, and answers with a usage text that lists `--ignore-errors`.
        Err(error) if beyond_sparse_paths && error.to_string().contains("--ignore-errors") => {
            Box::pin(stage_all(git, false)).await
        }
        _ => Ok(()),
    }
}
