//! The changes that a save leaves out, and how to explain them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hangar_domain::text::truncate;

const MAX_NAMED_PATHS: usize = 5;
const MAX_PATH_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    Secret,
    KnownSecret,
    Protected,
    TooLarge,
    NoRoom,
    BuildOutput,
    Submodule,
    NestedRepository,
    OtherWorktree,
    Unfit,
    Stash,
    Setup,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeftOut {
    pub path: PathBuf,
    pub why: Why,
}

impl Why {
    pub fn of(self, path: impl AsRef<Path>) -> LeftOut {
        LeftOut { path: path.as_ref().into(), why: self }
    }

    /// True if a checkpoint carries such a change to the next sandbox.
    pub fn is_checkpointed(self) -> bool {
        matches!(self, Self::Secret | Self::KnownSecret | Self::Protected | Self::Stash)
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::Secret => {
                "a new file that seems to hold a secret; remove the secret, or add the path to the Repository's secretScan.allowPaths"
            }
            Self::KnownSecret => {
                "it holds the value of one of the sandbox's secrets; read that from its variable instead"
            }
            Self::Protected => "the Repository's protectedPaths leaves this change to a person",
            Self::TooLarge => "a new file of over 100 MiB; track it with Git LFS, or commit it explicitly",
            Self::NoRoom => {
                "too large to commit in the disk space that is left; raise the SandboxClass's diskSize"
            }
            Self::BuildOutput => "it looks like build output; add it to .gitignore, or commit it explicitly",
            Self::Submodule => "changes inside a submodule, to which Hangar cannot push",
            Self::NestedRepository => {
                "a git repository of its own; remove its .git folder to have its files committed"
            }
            Self::OtherWorktree => "uncommitted changes in another git worktree",
            Self::Unfit => "git cannot read it, or refuses its name",
            Self::Setup => "the Repository's setup wrote it, and the agent did not change it",
            Self::Stash => "stashed changes; apply the stash or drop it",
        }
    }
}

/// Names the paths and says what to do about them. `is_ephemeral` is true if the checkout will be lost with its
/// sandbox.
pub fn describe(left_out: &[LeftOut], is_ephemeral: bool) -> Option<String> {
    let mut groups = BTreeMap::<Why, Vec<&Path>>::new();
    for LeftOut { path, why } in left_out {
        groups.entry(*why).or_default().push(path);
    }
    let describe_group = |(why, paths): (&Why, &Vec<&Path>)| {
        let name = |path: &&Path| truncate(&path.to_string_lossy(), MAX_PATH_BYTES);
        let mut names = Vec::from_iter(paths.iter().take(MAX_NAMED_PATHS).map(name)).join(", ");
        if paths.len() > MAX_NAMED_PATHS {
            names += &format!(" and {} more", paths.len() - MAX_NAMED_PATHS);
        }
        let fate = match (is_ephemeral, why.is_checkpointed()) {
            (false, _) => "",
            (true, true) => "; the session keeps it",
            (true, false) => "; it will be lost when the sandbox ends",
        };
        format!("{names} ({}{fate})", why.explanation())
    };
    let groups = Vec::from_iter(groups.iter().map(describe_group));
    (!groups.is_empty()).then(|| format!("NOT saved to the branch: {}", groups.join("; ")))
}
