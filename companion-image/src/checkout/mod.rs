//! The session's working copy.

mod baseline;
mod branch_diff;
mod branches;
mod build_output;
mod bundle;
mod cached;
mod catch_up;
mod changes;
mod committer;
mod delivery;
mod disk;
mod file_times;
mod git;
mod known_secrets;
pub mod left_out;
mod lfs;
mod listing;
mod next_branch;
mod project_file;
mod protected;
mod revert;
mod route;
mod same_contents;
mod save;
mod secrets;
mod selection;
mod status;
mod submodules;
mod sync;
#[cfg(test)]
mod tests;
mod trees;
pub mod workflows;
pub mod worktree;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use backon::{ExponentialBuilder, Retryable};
use baseline::Baseline;
pub use cached::{GitSetting, TreeEntry};
pub use delivery::{DeliveryError, DeliveryRepo};
pub use disk::DiskLimit;
use git::Git;
use hangar_domain::branch::BranchName;
use hangar_domain::companion::Assignment;
use hangar_domain::email::Email;
use hangar_domain::mask::Mask;
pub use revert::Mark;
pub use route::Route;
#[cfg(test)]
pub use save::OffBranch;
pub use save::Saved;
use submodules::Submodules;

use crate::process::ProcessEnv;

/// These retries take about two minutes, which covers a restart of the gateway.
const CLONE_RETRIES: ExponentialBuilder = ExponentialBuilder::new().with_max_times(7);
/// A clone is retried if git's error contains one of these.
const TRANSIENT_ERRORS: [&str; 5] =
    ["Failed to connect", "Connection reset", "Empty reply", "RPC failed", "early EOF"];

/// The gateway also reports its own temporary failures as rejected pushes. A rejection that contains one of these is
/// retried.
const TRANSIENT_REJECTIONS: [&str; 7] = [
    "no answer from",
    "database",
    "answered 5",
    "broke off",
    "try again",
    "stale info",
    workflows::TIMED_OUT,
];
/// The prefix of the remote-tracking refs of the side branches that hold work which could not go on its own branch.
const SAVED_REFS: &str = "refs/remotes/origin/hangar/saved/";

/// The state of the checkout when a turn began.
#[derive(Default)]
struct TurnStart {
    /// In seconds since the Unix epoch.
    started: u64,
    /// The tip of the session's branch.
    tip: Option<String>,
    /// The tips of all local branches.
    tips: Vec<String>,
    submodules: Submodules,
}

pub struct Checkout {
    git: Git,
    /// This working copy's git directory.
    git_dir: PathBuf,
    /// The git directory that all worktrees of the clone share. In a sandbox it is the same as `git_dir`.
    common_dir: PathBuf,
    /// How to reach the gateway, and the sandbox's assignment. `None` on a person's own machine.
    route: Option<(Route, Assignment)>,
    pub branch: BranchName,
    base: BranchName,
    /// Commits that have been on the forge. If someone has removed them there, saving must not push them again.
    published: Vec<String>,
    /// True if the branch did not exist on the forge, so the checkout started from the base branch.
    pub began_at_base: bool,
    /// The name and the email address of the agent's commits.
    committer: (&'static str, &'static str),
    /// The email address that was last configured as git's author.
    author: String,
    baseline: Baseline,
    /// For each submodule in which `setup` left changes, a hash of those changes.
    submodule_baselines: HashMap<PathBuf, u64>,
    turn: TurnStart,
    /// What `catch_up` read for the turn that is about to begin, if it then changed nothing.
    early_turn_start: Option<TurnStart>,
    /// Every submodule that the checkout has had, with the commit at which it was first seen.
    known_submodules: Submodules,
    uploaded_lfs_files: RefCell<HashSet<String>>,
    pub disk_limit: Option<DiskLimit>,
    /// The values of the sandbox's secrets, which Hangar's own commits leave out.
    pub mask: Mask,
    /// The submodules that could not be checked out.
    pub missing_submodules: Vec<PathBuf>,
    /// True if this companion created the checkout, and has restored no earlier work in it.
    pub is_fresh: bool,
    /// True if the cache had a clone that could not be unpacked.
    pub cached_clone_is_damaged: bool,
}

/// True if git's message says that a push was refused for a reason that another try would not change.
fn is_permanent(message: &str) -> bool {
    message.contains("rejected]") && !TRANSIENT_REJECTIONS.iter().any(|pattern| message.contains(pattern))
}

/// The database recognizes this error by its first words. `forge_default` is the branch that the forge calls the
/// default, if it is known.
fn missing_base(assignment: &Assignment, forge_default: Option<&str>) -> anyhow::Error {
    let hint =
        forge_default.map(|name| format!(" (the forge's default branch is {name})")).unwrap_or_default();
    let remedy = if assignment.base_is_default {
        "correct the Repository's defaultBranch, and then ask again"
    } else {
        "start again with another base branch"
    };
    anyhow::anyhow!("the repository has no branch {}{hint}; {remedy}", assignment.base_branch)
}

pub fn tracking_ref(branch: &BranchName) -> String {
    format!("refs/remotes/origin/{branch}")
}

impl Checkout {
    /// Clones the repository in a sandbox, and checks out the session's branch. `cached` is an older clone, whose
    /// objects then need not be fetched.
    pub async fn create(
        process_env: &ProcessEnv,
        route: &Route,
        assignment: &Assignment,
        cached: Option<&Path>,
    ) -> anyhow::Result<Self> {
        std::fs::create_dir_all(&process_env.folder)?;
        let git =
            Git { process_env: process_env.clone(), outage_limit: assignment.settings.outage_timeout() };
        route.configure(&git, assignment).await?;
        let (branch, base) = (&assignment.branch, &assignment.base_branch);
        let mut options = vec![
            format!("--config=branch.{branch}.remote=origin"),
            format!("--config=branch.{branch}.merge={}", branch.full_ref()),
        ];
        options.extend(assignment.clone_filter.as_ref().map(|filter| format!("--filter={filter}")));
        let options = Vec::from_iter(options.iter().map(String::as_str));
        // `origin` keeps the forge's own URL, since relative submodule URLs resolve against it. An `insteadOf` setting
        // sends the requests to the gateway, except in direct mode.
        let source = ["--", assignment.repository.url.as_str(), "."];
        clone(&git, cached, &[&["--quiet", "--no-checkout"], options.as_slice(), &source].concat()).await?;
        set_sparse_paths(&git, assignment).await?;

        let names = [tracking_ref(branch), tracking_ref(base)];
        let (continued, base_tip) = tokio::join!(git.resolve_ref(&names[0]), git.resolve_ref(&names[1]));
        // Whoever may push to the forge could create a builder's branch, and so choose what everyone's cache holds.
        let continued = continued.filter(|_| assignment.agentless().is_none());
        let (began_at_base, start) = (continued.is_none(), continued.or(base_tip));
        match &start {
            Some(commit) => {
                // With `--force`, a checkout that an outage interrupted can be repeated.
                git.run(&["checkout", "--quiet", "--force", "--no-track", "-B", branch.as_str(), commit])
                    .await?;
            }
            None if assignment.base_is_default && has_only_sandboxes_work(&git).await? => {
                git.run(&["symbolic-ref", "HEAD", &branch.full_ref()]).await?;
            }
            None => {
                let head = git.run(&["symbolic-ref", "refs/remotes/origin/HEAD"]).await.unwrap_or_default();
                return Err(missing_base(assignment, head.strip_prefix("refs/remotes/origin/")));
            }
        }
        let route = Some((route.clone(), assignment.clone()));
        Self { route, ..Self::new(git, assignment, start, began_at_base) }.finish_creating().await
    }

    async fn finish_creating(mut self) -> anyhow::Result<Self> {
        if !self.began_at_base {
            self.set_synced(self.start()).await?;
        }
        (self.missing_submodules, self.is_fresh) = (self.update_submodules().await, true);
        Ok(self)
    }

    /// Notes the state of the checkout, so that a save can tell what the agent has changed since. Returns the tip of
    /// the session's branch, or the empty tree if it has no commit.
    pub async fn begin_turn(&mut self) -> Option<String> {
        self.turn = match self.early_turn_start.take() {
            Some(start) => start,
            None => self.read_turn_start().await,
        };
        for (path, head) in &self.turn.submodules {
            self.known_submodules.entry(path.clone()).or_insert_with(|| head.clone());
        }
        match &self.turn.tip {
            Some(tip) => Some(tip.clone()),
            None => self.empty_tree().await.ok(),
        }
    }

    async fn read_turn_start(&self) -> TurnStart {
        let (branches, submodules) = tokio::join!(self.list_branches(), self.list_submodules());
        let (tip, mut tips) = branches.unwrap_or_default();
        tips.extend(tip.clone());
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        TurnStart { started, tip, tips, submodules }
    }

    fn new(git: Git, assignment: &Assignment, start: Option<String>, began_at_base: bool) -> Self {
        Self {
            git_dir: git.process_env.folder.join(".git"),
            common_dir: git.process_env.folder.join(".git"),
            committer: committer::of(assignment.agent),
            git,
            route: None,
            branch: assignment.branch.clone(),
            base: assignment.base_branch.clone(),
            published: start.into_iter().collect(),
            began_at_base,
            author: String::new(),
            baseline: Baseline::default(),
            submodule_baselines: HashMap::new(),
            turn: TurnStart::default(),
            early_turn_start: None,
            known_submodules: Submodules::new(),
            uploaded_lfs_files: RefCell::default(),
            disk_limit: None,
            mask: Mask::default(),
            missing_submodules: Vec::new(),
            is_fresh: false,
            cached_clone_is_damaged: false,
        }
    }

    /// Opens a working copy that the companion did not clone itself.
    async fn open(
        git: Git,
        assignment: &Assignment,
        start: Option<String>,
        began_at_base: bool,
    ) -> anyhow::Result<Self> {
        let folder =
            async |which| anyhow::Ok(git.process_env.folder.join(git.run(&["rev-parse", which]).await?));
        let git_dir = folder("--git-dir").await?;
        Ok(Self {
            baseline: Baseline::load(&git_dir),
            git_dir,
            common_dir: folder("--git-common-dir").await?,
            ..Self::new(git.clone(), assignment, start, began_at_base)
        })
    }

    /// True for a worktree of a person's own clone, whose settings and other branches the companion must leave alone.
    fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Makes whoever asked for the turn the author of new commits. Does nothing in a person's own clone.
    pub async fn set_author(&mut self, asker: Option<&Email>) -> anyhow::Result<()> {
        let (name, email) = asker.map_or(self.committer, |email| (email.as_str(), email.as_str()));
        if !self.is_linked_worktree() && self.author != email {
            self.author.clear();
            self.git.set("author.name", name).await?;
            self.git.set("author.email", email).await?;
            self.author = email.into();
        }
        Ok(())
    }

    /// In direct mode, refreshes the forge credential that git uses.
    pub async fn renew_login(&self) {
        if let Some((route, assignment)) = &self.route
            && let Err(error) = route.renew(&self.git, assignment).await
        {
            tracing::warn!("keeps the forge's credential as it was: {error:#}");
        }
    }

    /// The commit that the checkout started from. `None` if the repository was empty.
    pub fn start(&self) -> Option<&str> {
        self.published.first().map(String::as_str)
    }

    pub fn exists(&self) -> bool {
        self.git_dir_has("HEAD") && self.git.process_env.folder.join(".git").exists()
    }

    fn git_dir_has(&self, name: &str) -> bool {
        self.git_dir.join(name).exists()
    }

    fn folder(&self) -> &Path {
        &self.git.process_env.folder
    }

    pub async fn head(&self) -> Option<String> {
        self.git.resolve_ref("HEAD").await
    }

    /// The tip of the session's branch in the checkout.
    async fn local_tip(&self) -> Option<String> {
        self.git.resolve_ref(&self.branch.full_ref()).await
    }

    /// The tip of the session's branch on the forge, as of the last fetch or push.
    pub async fn forge_tip(&self) -> Option<String> {
        self.git.resolve_ref(&tracking_ref(&self.branch)).await
    }

    /// Removes the lock files that a killed git command may have left behind.
    pub fn clear_locks(&self) {
        let branch = self.branch.full_ref();
        for (folder, name) in [(&self.git_dir, "index"), (&self.git_dir, "HEAD"), (&self.common_dir, &branch)]
        {
            std::fs::remove_file(folder.join(format!("{name}.lock"))).ok();
        }
    }
}

async fn clone(git: &Git, cached: Option<&Path>, arguments: &[&str]) -> anyhow::Result<()> {
    if let Some(cached) = cached {
        match cached::clone_with(git, cached, arguments).await {
            Ok(()) => return Ok(()),
            Err(error) => tracing::warn!("the cached clone was of no use: {error:#}"),
        }
    }
    let arguments = &[&["clone"], arguments].concat();
    let is_transient =
        |error: &anyhow::Error| TRANSIENT_ERRORS.iter().any(|words| error.to_string().contains(words));
    (|| git.run(arguments)).retry(CLONE_RETRIES).when(is_transient).await.map(drop)
}

async fn set_sparse_paths(git: &Git, assignment: &Assignment) -> anyhow::Result<()> {
    if !assignment.sparse_paths.is_empty() {
        let paths = assignment.sparse_paths.iter().map(String::as_str);
        git.run(&["sparse-checkout", "init", "--cone"]).await?;
        git.run(&Vec::from_iter(["sparse-checkout", "set", "--"].into_iter().chain(paths))).await?;
    }
    Ok(())
}

/// True if the repository is empty, or was until sandboxes pushed their own branches to it. Such a repository has no
/// default branch yet, so a new session starts with no files.
async fn has_only_sandboxes_work(git: &Git) -> anyhow::Result<bool> {
    let committers = git.lines(&["log", "--remotes", "--max-count=10000", "--format=%ce"]).await?;
    Ok(committers.iter().all(|email| committer::is_hangars(email)))
}
