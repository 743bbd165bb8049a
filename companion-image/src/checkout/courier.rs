//! Commits and pushes a job's work from a repository that the agent has never touched. Of the checkout it takes only
//! objects, which cannot run. No process of the agent's may live while it exists.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Context;
use hangar_domain::companion::{Assignment, Grant};
use hangar_domain::email::Email;
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use hangar_domain::token::GrantToken;
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use rustix::io::Errno;
use tempfile::TempDir;

use super::git::Git;
use super::{COMMITTER, Checkout, Route, tracking};
use crate::api::Api;
use crate::direct;
use crate::processes::Surroundings;

/// The gateway gives its own trouble as a rejection too.
const PASSING_REJECTIONS: [&str; 4] = ["no answer from", "database", "answered 5", "broke off"];

pub struct Courier<'a> {
    checkout: &'a Checkout,
    route: &'a Route,
    assignment: &'a Assignment,
    origin: String,
    git: Git,
    _folder: TempDir,
}

pub enum Undelivered {
    ForNow(anyhow::Error),
    ForGood(Cause),
}

impl From<anyhow::Error> for Undelivered {
    fn from(error: anyhow::Error) -> Self {
        let words = format!("{error:#}");
        if words.contains("rejected]") && !PASSING_REJECTIONS.iter().any(|passing| words.contains(passing)) {
            return Self::ForGood(Cause::new("PushFailed", words));
        }
        Self::ForNow(error)
    }
}

impl<'a> Courier<'a> {
    pub async fn new(checkout: &'a Checkout, tree: &str) -> anyhow::Result<Self> {
        let (route, assignment) = checkout.route.as_ref().context("a job runs only in a sandbox")?;
        let folder = TempDir::new()?;
        let env = [
            ("PATH", read_only_path()?),
            ("HOME", folder.path().into()),
            ("GIT_TERMINAL_PROMPT", "0".into()),
        ];
        let mut git = Git(Surroundings {
            folder: folder.path().into(),
            env: env.map(|(name, value)| (name.into(), value)).into(),
        });
        git.run(
            &[
                &["init", "--quiet", "--bare"][..],
                if tree.len() == 64 { &["--object-format=sha256"] } else { &[] },
            ]
            .concat(),
        )
        .await?;
        git.0.env.insert("GIT_OBJECT_DIRECTORY".into(), checkout.own_folder.join("objects").into());
        let through_gateway = route.at(&format!("git/{}.git", assignment.repository.name));
        let origin = if assignment.direct { assignment.repository.url.as_str() } else { &through_gateway };
        git.run(&["config", "remote.origin.url", origin]).await?;
        git.0
            .env
            .extend(route.proxy_variables().into_iter().map(|(name, value)| (name.into(), value.into())));
        for name in ["GIT_SSL_CAINFO", "SSL_CERT_FILE"] {
            let file = checkout.git.0.env.get(OsStr::new(name)).and_then(|file| read_only(file.into()));
            git.0.env.extend(file.map(|file| (name.into(), file.into())));
        }
        Ok(Self { checkout, route, assignment, origin: origin.into(), git, _folder: folder })
    }

    /// One commit, whatever the agent made.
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
        let (name, email) = asker.map_or(COMMITTER, |email| (email.as_str(), email.as_str()));
        let people = [
            ("GIT_AUTHOR_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_COMMITTER_NAME", COMMITTER.0),
            ("GIT_COMMITTER_EMAIL", COMMITTER.1),
        ];
        let mut arguments = vec!["commit-tree", "-m", message, tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        Git(self.git.0.clone().with(people)).run(&arguments).await
    }

    /// The newest commit of the base that the agent's `head` has, if the branch did not have it.
    pub async fn merged_base(&self, head: Option<&str>) -> anyhow::Result<Option<String>> {
        let Some((start, head)) = self.checkout.start().zip(head).filter(|(start, head)| start != head)
        else {
            return Ok(None);
        };
        let Some(base) = self.reader().await?.tip_on_forge(&self.checkout.base).await? else {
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

    /// It is no error if an earlier try has landed.
    pub async fn push(&self, api: &Api, dispatch: DispatchId, commit: &str) -> Result<(), Undelivered> {
        let Checkout { branch, began_at_base, .. } = self.checkout;
        let mut git = self.reader().await?;
        let (found, expected) =
            (git.tip_on_forge(branch).await?, self.checkout.start().filter(|_| !began_at_base));
        match found.as_ref().map(|tip| tip.as_str()) {
            Some(tip) if tip == commit => return Ok(()),
            tip if tip != expected => {
                return Err(Undelivered::ForGood(Cause::new(
                    "BranchMoved",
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
            api.grant(dispatch, &grant).await.map_err(Undelivered::ForGood)?;
            git = self.sending(&format!("Authorization: Bearer {}", token.expose()));
        }
        if self.checkout.has_large_files() {
            self.push_large_files(&git, commit).await?;
        }
        git.run(&["push", "--quiet", "--no-thin", "origin", &format!("{commit}:{}", branch.full_ref())])
            .await?;
        Ok(())
    }

    async fn push_large_files(&self, git: &Git, commit: &str) -> anyhow::Result<()> {
        git.run(&["config", "lfs.storage", &self.checkout.own_folder.join("lfs").display().to_string()])
            .await?;
        if let Some(start) = self.checkout.start() {
            git.run(&["update-ref", &tracking(&self.checkout.base), start]).await?;
        }
        git.run(&["lfs", "push", "origin", commit]).await.map(drop)
    }

    async fn reader(&self) -> anyhow::Result<Git> {
        Ok(self.sending(&if self.assignment.direct {
            direct::header(&direct::login(self.route).await?)
        } else {
            self.route.header()
        }))
    }

    /// By a variable, so that no file ever holds it, and only to the repository, since LFS goes on to other hosts.
    fn sending(&self, header: &str) -> Git {
        let bare = self.origin.strip_suffix(".git").unwrap_or(&self.origin);
        let settings = format!("'http.{bare}.extraHeader={header}' 'http.{bare}.git.extraHeader={header}'");
        Git(self.git.0.clone().with([("GIT_CONFIG_PARAMETERS", &*settings)]))
    }
}

/// With its links resolved, if the agent cannot have written it.
fn read_only(path: PathBuf) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| {
        statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
            || access(path, Access::WRITE_OK) == Err(Errno::ROFS)
    })
}

/// An image may put a folder in the agent's home on its PATH.
fn read_only_path() -> anyhow::Result<OsString> {
    Ok(std::env::join_paths(
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).filter_map(read_only),
    )?)
}
