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

/// How often to recheck a resource that waits for something which may send no notification, such as a place in line.
pub const SHORT_RECHECK: Duration = Duration::from_secs(15);
/// How often to recheck a Repository, a SandboxClass or a Schedule that is not expected to change.
pub const LONG_RECHECK: Duration = Duration::from_secs(300);
/// How often to recheck a Session or a Dispatch that has no deadline. There can be many thousands, and every change to
/// one sends a notification. If the connection that carries those is lost, all of them are reconciled at once anyway.
pub const RESYNC: Duration = Duration::from_mins(30);

#[derive(Debug, PartialEq)]
pub enum Plan<Step, Status> {
    /// Apply this step, then observe and plan again.
    Do(Step),
    /// No step is left. Write this status, and recheck the resource after this delay.
    Report(Status, Duration),
}

impl<Step, Status> Plan<Step, Status> {
    /// Brings the recheck forward to `delay`, if it was later.
    fn recheck_within(self, delay: Duration) -> Self {
        match self {
            Self::Report(status, recheck) => Self::Report(status, recheck.min(delay)),
            step => step,
        }
    }
}

/// The cause reported for a resource that should have a database row but has none.
fn row_lost() -> Cause {
    Cause::new(
        Reason::RecordLost,
        "the database no longer knows this resource, as after a restore; it will not run again",
    )
}
