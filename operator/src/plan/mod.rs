//! The planner: pure functions that take what the operator observed and return what it should do next.

mod agents;
pub mod class;
pub mod conditions;
pub mod dispatch;
mod env;
#[cfg(test)]
mod fixtures;
pub mod job;
mod mcp;
pub mod mirror;
pub mod pod;
pub mod pod_health;
pub mod pool;
pub mod reachability;
pub mod repository;
pub mod schedule;
pub mod self_service;
mod services;
pub mod session;
mod slack;

use std::time::Duration;

use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;

/// How often to recheck a resource that is changing. Database notifications and Kubernetes watches normally trigger a
/// reconcile sooner, so this is a fallback in case one is lost.
pub const SHORT_RECHECK: Duration = Duration::from_secs(15);
/// How often to recheck a resource that is not expected to change.
pub const LONG_RECHECK: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq)]
pub enum Plan<Step, Status> {
    /// Apply this step, then observe and plan again.
    Do(Step),
    /// No step is left. Write this status, and recheck the resource after this delay.
    Report(Status, Duration),
}

/// The cause reported for a resource that should have a database row but has none.
fn row_lost() -> Cause {
    Cause::new(
        Reason::RecordLost,
        "the database no longer knows this resource, as after a restore; it will not run again",
    )
}
