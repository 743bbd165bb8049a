//! Commits and pushes a job's work from a temporary repository that the agent has never touched. That repository shares
//! only the checkout's objects, and none of its settings or hooks, so nothing that the agent wrote can run. All of the
//! agent's processes must be dead while it exists.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Context;
use hangar_domain::companion::{Assignment, Grant};
use hangar_domain::email::Email;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::token::GrantToken;
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use rustix::io::Errno;
use tempfile::TempDir;

use super::git::Git;
use super::{Checkout, Route, is_permanent, tracking_ref};
use crate::api::Api;
use crate::process::ProcessEnv;

pub struct DeliveryRepo<'a> {
    checkout: &'a Checkout,
    route: &'a Route,
    assignment: &'a Assignment,
    origin: String,
    git: Git,
    _folder: TempDir,
}

pub enum DeliveryError {
    Transient(anyhow::Error),
    Permanent(Cause),
}

impl From<anyhow::Error> for DeliveryError {
    fn from(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        if is_permanent(&message) {
            return Self::Permanent(Cause::new(Reason::PushFailed, message));
        }
        Self::Transient(error)
    }
}

impl<'a> DeliveryRepo<'a> {
    pub async fn new(checkout: &'a Checkout, tree: &str) -> anyhow::Result<Self> {
        let (route, assignment) = checkout.route.as_ref().context("a job runs only in a sandbox")?;
        let folder = TempDir::new()?;
        let env = [
            ("PATH", read_only_path()?),
            ("HOME", folder.path().into()),
            ("GIT_TERMINAL_PROMPT", "0".into()),
        ];
        let process_env = ProcessEnv {
            folder: folder.path().into(),
            env: env.map(|(name, value)| (name.into(), value)).into(),
        };
        let mut git = Git { process_env, ..checkout.git };
        git.run(
            &[
                &["init", "--quiet", "--bare"][..],
                if tree.len() == 64 { &["--object-format=sha256"] } else { &[] },
            ]
            .concat(),
        )
        .await?;
        git.process_env.env.insert("GIT_OBJECT_DIRECTORY".into(), checkout.git_dir.join("objects").into());
        let through_gateway = route.url_for(&format!("git/{}.git", assignment.repository.name));
        let origin = if assignment.direct { assignment.repository.url.as_str() } else { &through_gateway };
        git.run(&["config", "remote.origin.url", origin]).await?;
        git.process_env
            .env
            .extend(route.proxy_variables().into_iter().map(|(name, value)| (name.into(), value.into())));
        for name in ["GIT_SSL_CAINFO", "SSL_CERT_FILE"] {
            let file =
                checkout.git.process_env.env.get(OsStr::new(name)).and_then(|file| read_only(file.into()));
            git.process_env.env.extend(file.map(|file| (name.into(), file.into())));
        }
        Ok(Self { checkout, route, assignment, origin: origin.into(), git, _folder: folder })
    }

    /// Creates a single commit of `tree`, however many commits the agent made. `merged` is a commit of the base branch
    /// that the agent merged in, and becomes a parent.
    pub async fn commit(
        &self,
        tree: &str,
        merged: Option<String>,
        message: &str,
        asker: Option<&Email>,
    ) -> anyhow::Result<String> {
        let mut parents = Vec::from_iter(self.checkout.start().map(str::to_owned));
        if let Some(merged) = merged {
            parents.retain(|_| !self.checkout.began_at_base);
            parents.push(merged);
        }
        let (name, email) = asker.map_or(self.checkout.committer, |email| (email.as_str(), email.as_str()));
        let people = [
            ("GIT_AUTHOR_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_COMMITTER_NAME", self.checkout.committer.0),
            ("GIT_COMMITTER_EMAIL", self.checkout.committer.1),
        ];
        let mut arguments = vec!["commit-tree", "-m", message, tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        self.git.with(people).run(&arguments).await
    }

    /// If the agent merged or rebased onto newer commits of the base branch, returns the newest of them that its `head`
    /// contains.
    pub async fn merged_base(&self, head: Option<&str>) -> anyhow::Result<Option<String>> {
        let Some((start, head)) = self.checkout.start().zip(head).filter(|(start, head)| start != head)
        else {
            return Ok(None);
        };
        let Some(base) = self.with_read_access().await?.tip_on_forge(&self.checkout.base).await? else {
            return Ok(None);
        };
        self.git
            .run(&["cat-file", "-e", base.as_str()])
            .await
            .context("the base branch could not be fetched")?;
        let Ok(merged) = self.git.run(&["merge-base", "--", base.as_str(), head]).await else {
            return Ok(None);
        };
        Ok((!self.git.is_ancestor(&merged, start).await).then_some(merged))
    }

    /// Pushes `commit` to the job's branch, with a delivery grant unless in direct mode. Succeeds if an earlier attempt
    /// has already pushed it.
    pub async fn push(&self, api: &Api, dispatch: DispatchId, commit: &str) -> Result<(), DeliveryError> {
        let Checkout { branch, began_at_base, .. } = self.checkout;
        let mut git = self.with_read_access().await?;
        let (found, expected) =
            (git.tip_on_forge(branch).await?, self.checkout.start().filter(|_| !began_at_base));
        match found.as_ref().map(|tip| tip.as_str()) {
            Some(tip) if tip == commit => return Ok(()),
            tip if tip != expected => {
                return Err(DeliveryError::Permanent(Cause::new(
                    Reason::BranchMoved,
                    format!("someone changed {branch} while the job ran"),
                )));
            }
            _ => {}
        }
        if !self.assignment.direct {
            let (token, id) = (GrantToken::generate(), |id: &str| id.parse().map_err(anyhow::Error::new));
            let grant = Grant {
                token: token.expose().into(),
                old: id(expected.unwrap_or(&"0".repeat(commit.len())))?,
                new: id(commit)?,
            };
            api.grant(dispatch, &grant).await.map_err(DeliveryError::Permanent)?;
            git = self.with_auth_header(&format!("Authorization: Bearer {}", token.expose()));
        }
        if self.checkout.has_lfs_objects() {
            self.push_lfs_objects(&git, commit).await?;
        }
        git.run(&["push", "--quiet", "--no-thin", "origin", &format!("{commit}:{}", branch.full_ref())])
            .await?;
        Ok(())
    }

    async fn push_lfs_objects(&self, git: &Git, commit: &str) -> anyhow::Result<()> {
        git.run(&["config", "lfs.storage", &self.checkout.git_dir.join("lfs").display().to_string()]).await?;
        if let Some(start) = self.checkout.start() {
            git.run(&["update-ref", &tracking_ref(&self.checkout.base), start]).await?;
        }
        git.run(&["lfs", "push", "origin", commit]).await.map(drop)
    }

    async fn with_read_access(&self) -> anyhow::Result<Git> {
        Ok(self.with_auth_header(&if self.assignment.direct {
            self.route.forge_header().await?
        } else {
            self.route.header()
        }))
    }

    /// Returns a git that sends `header`. The header is passed in an environment variable, so that no file ever holds
    /// it. It is sent only to the repository's URL, since Git LFS also contacts other hosts.
    fn with_auth_header(&self, header: &str) -> Git {
        let bare = self.origin.strip_suffix(".git").unwrap_or(&self.origin);
        let settings = format!("'http.{bare}.extraHeader={header}' 'http.{bare}.git.extraHeader={header}'");
        self.git.with([("GIT_CONFIG_PARAMETERS", &*settings)])
    }
}

/// Returns the path with its symlinks resolved, but only if it is on a read-only filesystem, where the agent cannot
/// have changed it.
fn read_only(path: PathBuf) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| {
        statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
            || access(path, Access::WRITE_OK) == Err(Errno::ROFS)
    })
}

/// Returns `PATH` with only its read-only folders, since an image may add a folder that the agent can write to.
fn read_only_path() -> anyhow::Result<OsString> {
    Ok(std::env::join_paths(
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).filter_map(read_only),
    )?)
}
