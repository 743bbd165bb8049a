//! Every decision the operator makes, as functions from what it observed to what it should do.

pub mod class;
pub mod conditions;
pub mod dispatch;
#[cfg(test)]
mod fixtures;
pub mod job;
pub mod mirror;
pub mod pod;
pub mod pod_health;
pub mod pool;
pub mod repository;
pub mod session;

use std::time::Duration;

use hangar_domain::outcome::Cause;

/// Behind the database's notifications and the watches, in case one is lost.
pub const SOON: Duration = Duration::from_secs(15);
pub const RARELY: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq)]
pub enum Plan<Step, Status> {
    /// Do this, then observe and plan again.
    Do(Step),
    /// Nothing is left to do but to say how things stand, and to look again after a while.
    Report(Status, Duration),
}

fn row_lost() -> Cause {
    Cause::new(
        "RecordLost",
        "the database no longer knows this resource, as after a restore; it will not run again",
    )
}
