//! Pure functions that prepare what people and the agent wrote for display on a page.

mod diff;
mod markdown;
mod tool;

pub use diff::patch;
pub use markdown::markdown;
pub use tool::Call;
