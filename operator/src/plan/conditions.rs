//! Conditions as values, so that a status is written only when it differs.

use hangar_crds::ConfigurationStatus;
use hangar_domain::outcome::Cause;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

pub const READY: &str = "Ready";
pub const COMPLETE: &str = "Complete";

pub struct Conditions<'a> {
    pub previous: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// `None` is Unknown. The transition time moves only when the truth does.
    pub fn make(&self, kind: &str, truth: Option<bool>, cause: &Cause) -> Condition {
        let status = truth.map_or("Unknown", |truth| if truth { "True" } else { "False" });
        let unchanged = find(self.previous, kind).filter(|previous| previous.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: cause.reason.clone(),
            message: cause.message.clone(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(time(self.now), |previous| previous.last_transition_time.clone()),
        }
    }
}

/// Kubernetes keeps whole seconds. Anything finer would differ from what was stored, every time.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn configuration_status(
    previous: Option<&ConfigurationStatus>,
    generation: Option<i64>,
    verdict: Result<String, Cause>,
    now: Timestamp,
) -> ConfigurationStatus {
    let conditions =
        Conditions { previous: previous.map_or(&[], |status| &status.conditions), generation, now };
    let ready = Some(verdict.is_ok());
    let cause = verdict.map_or_else(|cause| cause, |message| Cause::new("Valid", message));
    ConfigurationStatus { conditions: vec![conditions.make(READY, ready, &cause)] }
}
