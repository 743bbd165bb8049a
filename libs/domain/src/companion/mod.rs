//! The requests and responses of the companion API. A "local" companion is one on a person's own machine.

mod events;
mod joining;
mod report;
mod settings;
mod turn;

pub use events::{ConsoleEvent, EventBatch};
pub use joining::{
    Agentless, Assignment, Attach, Grant, Hello, Interception, JobOrder, Join, JoinRequest, Merged, Remote,
    Rotate, Sessions, Welcome,
};
pub use report::{ChangedFile, Changes, Ending, Finish, LateSave, Unpushed, clean_notice};
pub use settings::SandboxSettings;
pub use turn::{CommitRange, EventReceipt, OutsideChange, Turn, TurnState};

/// How long the server holds a long poll open before it answers that there is no work.
pub const CLAIM_WAIT_SECONDS: u64 = 25;
/// The size limit for the text, tool input or tool output in one console event.
pub const MAX_EVENT_BYTES: usize = 64 * 1024;
pub const MAX_REPLY_BYTES: usize = 256 * 1024;
pub const MAX_EVENTS_PER_BATCH: usize = 32;
pub const MAX_CHANGED_FILES: usize = 300;
/// In a sandbox's pod, this comes before the name of each variable that is taken from a Secret.
pub const SECRET_ENV_PREFIX: &str = "HANGAR_SECRET_";
/// The size limit for a checkpoint, after compression.
pub const MAX_CHECKPOINT_BYTES: usize = 32 * 1024 * 1024;
