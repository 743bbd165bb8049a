//! A Repository's `Reachable` condition. It only informs, since an outage at the forge must not make the Repository
//! unusable for the sessions that already run.

use std::time::Duration;

use hangar_crds::ConfigurationStatus;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::conditions::Conditions;
use super::{LONG_RECHECK, SHORT_RECHECK};

/// `found` is what a gateway found at the Repository's address, or `None` if none has looked yet.
pub fn condition(
    previous: Option<&ConfigurationStatus>,
    generation: Option<i64>,
    found: Option<&Cause>,
    now: Timestamp,
) -> Condition {
    let conditions =
        Conditions { previous: previous.map_or(&[], |status| &status.conditions), generation, now };
    let unknown = Cause::new(Reason::NotChecked, "no gateway has asked the forge yet");
    conditions.make(
        "Reachable",
        found.map(|found| found.reason() == Reason::Reachable),
        found.unwrap_or(&unknown),
    )
}

/// No notification announces a probe's result, so the operator looks again soon while it expects one.
pub fn recheck(found: Option<&Cause>) -> Duration {
    match found.map(Cause::reason) {
        None => Duration::from_secs(2),
        Some(Reason::Reachable) => LONG_RECHECK,
        Some(_) => SHORT_RECHECK,
    }
}
