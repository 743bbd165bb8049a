//! The setup cache, as a sandbox uses it. Whatever goes wrong here leads to an ordinary `setup`, never to a failure.

mod archive;
mod builder;
pub mod clone;
mod decompress;
mod files;
mod key;
mod note;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;

pub use builder::Builder;
use hangar_domain::cache::{CacheKey, CacheRequest};
use hangar_domain::companion::Assignment;
use key::KeyRule;
use note::Note;
pub use transfer::Miss;

use crate::checkout::{Checkout, Route, tracking_ref};
use crate::environment::Environment;
use crate::process::ProcessEnv;

pub struct Cache {
    route: Route,
    assignment: Assignment,
    rule: KeyRule,
    /// The folders that `setup` can write to.
    roots: Vec<PathBuf>,
}

impl Cache {
    /// Returns `None` if the cache is off, as it always is on a person's own machine.
    pub fn of(checkout: &Checkout, environment: &Environment, process_env: &ProcessEnv) -> Option<Self> {
        let ((route, assignment), key_files) =
            (checkout.route()?.clone(), environment.cache_key_files.as_ref()?);
        let variable = |name| process_env.env.get(OsStr::new(name)).map(PathBuf::from);
        let roots = [
            process_env.folder.parent().map(Into::into),
            variable("HOME"),
            variable("TMPDIR").or(Some("/tmp".into())),
        ];
        let roots =
            Vec::from_iter(roots.into_iter().flatten().filter(|root| root.is_absolute() && root.is_dir()));
        let missing = Vec::from_iter(checkout.missing_submodules.iter().map(|path| path.to_string_lossy()));
        let found = serde_json::json!([key::programs(), missing]);
        let rule = KeyRule::new(&assignment, environment, key_files, found);
        Some(Self { route, assignment, rule, roots })
    }

    /// Restores what `setup` wrote, and adds its exports to `process_env`. `uncommitted` has the paths in which the
    /// checkout differs from its commit.
    pub async fn restore(
        &self,
        checkout: &Checkout,
        uncommitted: &HashSet<PathBuf>,
        process_env: &mut ProcessEnv,
    ) -> Result<(), Miss> {
        if uncommitted.iter().any(|path| self.rule.depends_on(path)) {
            return Err(Miss::Absent);
        }
        // An empty repository has no commit.
        let tree = checkout.tree_at("HEAD").await.map_err(|_| Miss::Absent)?;
        let name = format!("setup/{}", self.rule.key_of(&tree));
        let note: Note = transfer::download(&self.route, &name, "/".into(), self.roots.clone()).await?;
        let Note { exports, git_settings } = note.for_this_sandbox(&self.route);
        checkout.set_git_settings(&git_settings).await?;
        process_env.env.extend(exports.into_iter().map(|(name, value)| (name.into(), value.into())));
        Ok(())
    }

    /// Asks that a builder make the default branch's cache. Nothing comes of it if that exists and is not damaged.
    pub async fn request_build(&self, checkout: &Checkout, is_damaged: bool) {
        let request = async {
            let key = self.default_branchs_key(checkout).await?;
            transfer::request_build(&self.route, &CacheRequest { key, is_damaged }).await
        };
        if let Err(error) = request.await {
            tracing::warn!("no cache will be built: {error:#}");
        }
    }

    async fn default_branchs_key(&self, checkout: &Checkout) -> anyhow::Result<CacheKey> {
        let branch = self.assignment.default_branch.as_ref().unwrap_or(&self.assignment.base_branch);
        Ok(self.rule.key_of(&checkout.tree_at(&tracking_ref(branch)).await?))
    }
}
