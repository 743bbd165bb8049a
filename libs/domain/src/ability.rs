//! What a companion can do.
//!
//! A companion keeps running through an upgrade, and ignores the fields that it does not know. So it declares its
//! abilities when it joins, and `libs/store/schema/abilities.sql` gives it only the work that they cover.

use strum::{AsRefStr, VariantArray};

/// The abilities of this build's companion. The names are stored and compared as text, so none is ever renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, AsRefStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Ability {
    /// Runs the turns of a session.
    Turns,
    /// Runs a job, with its check and its delivery.
    Jobs,
    /// Reaches the forge with the forge's own token.
    DirectMode,
    /// Saves the work of a running turn when its session is closed. No dispatch needs this ability.
    SaveOnClose,
    /// Runs a turn that only plans.
    Plans,
    /// Uses the model and the effort that a session or a dispatch chose.
    ModelChoice,
    /// Gives the agent a request's attachments.
    Attachments,
    /// Reverts what an earlier turn pushed.
    Undo,
    /// Applies a Repository's `projectSettings: All`.
    ProjectSettings,
    /// Moves a session to its next branch, after its pull request was merged.
    NextBranch,
    /// Runs a Repository's `start`, and knows `setup: auto`.
    Environments,
    /// Runs a builder of the setup cache, or a trial.
    AgentlessJobs,
    /// Runs Codex.
    Codex,
    /// Points the agent at an upstream other than the default one.
    Upstreams,
}

impl Ability {
    pub fn names() -> Vec<String> {
        Self::VARIANTS.iter().map(|ability| ability.as_ref().to_owned()).collect()
    }
}
