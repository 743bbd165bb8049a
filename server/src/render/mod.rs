//! Pure functions from what people and the agent wrote to what a page shows.

mod diff;
mod markdown;
mod tool;

pub use diff::patch;
pub use markdown::markdown;
pub use tool::Call;
