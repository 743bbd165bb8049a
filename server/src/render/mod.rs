//! Prepares what people and the agent wrote for display on a page, within a budget for that page.

mod budget;
mod diff;
mod markdown;
pub mod patch;
pub mod sentence;
mod tool;

pub use budget::Budget;
