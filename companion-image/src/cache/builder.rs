//! Builds a cache, in a sandbox that runs only the default branch's `setup`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use anyhow::{Context, bail};
use backon::{ConstantBuilder, Retryable};
use hangar_domain::cache::{CacheKey, Part};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use tokio::task::spawn_blocking;

use super::note::Note;
use super::{Cache, clone, files, transfer};
use crate::checkout::{Checkout, GitSetting};
use crate::process::ProcessEnv;
use crate::process::set::ProcessSet;

/// A tool's helper processes get this long to end after `setup`.
const LINGERING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(20);

/// The state of the sandbox before `setup`, against which the builder finds what that did.
pub struct Builder {
    cache: Cache,
    key: CacheKey,
    paths: HashSet<PathBuf>,
    git_settings: Vec<GitSetting>,
    process_env: ProcessEnv,
    secrets: AhoCorasick,
    /// Why the clone was not stored. What `setup` wrote is worth caching even so.
    clone_error: Option<anyhow::Error>,
    /// The name of a process that `setup` left running.
    daemon: Option<String>,
}

fn discarded(error: anyhow::Error) -> Cause {
    Cause::new(Reason::CacheDiscarded, format!("{error:#}"))
}

impl Builder {
    /// Stores the clone, and notes what the sandbox holds. Call this before anything from the repository has run.
    pub async fn begin(
        cache: Option<Cache>,
        checkout: &Checkout,
        process_env: &ProcessEnv,
    ) -> Result<Self, Cause> {
        let begin = async {
            let cache = cache.context("the Repository no longer has the cache turned on")?;
            let key = cache.rule.key_of(&checkout.tree_at("HEAD").await?);
            let stored = clone::store(&cache.route, &cache.assignment, &key, checkout.git_dir()).await;
            let known = checkout.secrets_not_on_forge().await.to_lines();
            let forge_token =
                process_env.env.get(std::ffi::OsStr::new("FORGE_TOKEN")).filter(|_| cache.assignment.direct);
            let tokens =
                [cache.route.token.expose()].into_iter().chain(forge_token.and_then(|token| token.to_str()));
            Ok(Self {
                secrets: AhoCorasick::new(known.lines().chain(tokens))?,
                paths: files::list(&cache.roots, checkout.git_dir())?.into_iter().collect(),
                git_settings: checkout.git_settings().await?,
                process_env: process_env.clone(),
                clone_error: stored.err(),
                daemon: None,
                cache,
                key,
            })
        };
        begin.await.map_err(discarded)
    }

    /// Kills whatever `setup` left running. Such a process could swap a file between the search for secrets and the
    /// upload.
    pub async fn end_processes(&mut self, processes: &ProcessSet) {
        self.daemon = (|| async { processes.any_name().map_or(Ok(()), Err) }).retry(LINGERING).await.err();
        processes.kill();
    }

    /// Stores what `setup` wrote, and returns a summary.
    pub async fn finish(&self, checkout: &Checkout, process_env: &ProcessEnv) -> Result<String, Cause> {
        let finish = async {
            // A sandbox that skipped `setup` would silently lack that process.
            if let Some(name) = &self.daemon {
                bail!(
                    "setup leaves the process {name} running; have it stop that, or run that in start instead"
                );
            }
            let (note, paths) = (self.note(checkout, process_env).await?, self.new_paths(checkout).await?);
            let clone = match &self.clone_error {
                None => "and the clone".into(),
                Some(error) => format!("but not the clone: {error:#}"),
            };
            let summary = format!("cached the {} files and folders that setup wrote, {clone}", paths.len());
            let names = paths.iter().map(|path| path.strip_prefix("/").map(PathBuf::from));
            let names = names.collect::<Result<_, _>>()?;
            transfer::upload(&self.cache.route, (Part::Setup, &self.key), note, "/".into(), names).await?;
            Ok(summary)
        };
        finish.await.map_err(discarded)
    }

    async fn note(&self, checkout: &Checkout, process_env: &ProcessEnv) -> anyhow::Result<Note> {
        let mut git_settings = checkout.git_settings().await?;
        git_settings.retain(|setting| !self.git_settings.contains(setting));
        let note = Note { exports: Note::exports_between(&self.process_env, process_env), git_settings }
            .for_any_sandbox(&self.cache.route);
        if let Some((name, _)) = note.exports.iter().find(|(_, value)| self.secrets.is_match(value)) {
            bail!("setup exports a token or a secret's value as {name}; do that in start instead");
        } else if self.secrets.is_match(&serde_json::to_string(&note)?) {
            bail!("setup puts a token or a secret's value in git's settings; do that in start instead");
        }
        Ok(note)
    }

    async fn new_paths(&self, checkout: &Checkout) -> anyhow::Result<Vec<PathBuf>> {
        if let Some(path) = checkout.first_changed_file().await? {
            bail!("setup changes {}, which git tracks; do that in start instead", path.display());
        }
        let mut paths = files::list(&self.cache.roots, checkout.git_dir())?;
        paths.retain(|path| !self.paths.contains(path));
        let in_checkout = paths.iter().filter(|path| path.starts_with(&self.process_env.folder));
        if let Some(path) = in_checkout.into_iter().find(|path| files::points_into_clone(path)) {
            bail!("setup makes {}, for a submodule or a worktree; do that in start instead", path.display());
        }
        let secrets = self.secrets.clone();
        let search = move || match files::find_secret(&paths, &secrets)? {
            Some(path) => bail!(
                "setup leaves a token or a secret's value in {}; have it remove that file, or write it in start instead",
                path.display()
            ),
            None => Ok(paths),
        };
        spawn_blocking(search).await?
    }
}
