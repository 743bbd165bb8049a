//! Builds status conditions deterministically, so that an unchanged status compares equal and is not written again.

use hangar_crds::ConfigurationStatus;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

pub const READY: &str = "Ready";
pub const COMPLETE: &str = "Complete";

/// Builds a resource's new conditions from its previous ones.
pub struct Conditions<'a> {
    pub previous: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// Builds one condition. A `value` of `None` means Unknown. The transition time changes only when the condition's
    /// status does.
    pub fn make(&self, kind: &str, value: Option<bool>, cause: &Cause) -> Condition {
        let status = value.map_or("Unknown", |value| if value { "True" } else { "False" });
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

/// Truncates a time to whole seconds, as Kubernetes stores it. A more precise time would never equal the stored one,
/// so the status would be rewritten on every reconcile.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// Builds the status of a Repository or SandboxClass. `readiness` is the Ready condition's message, or the reason
/// that the resource is not ready.
pub fn configuration_status(
    previous: Option<&ConfigurationStatus>,
    generation: Option<i64>,
    readiness: Result<String, Cause>,
    now: Timestamp,
) -> ConfigurationStatus {
    let conditions =
        Conditions { previous: previous.map_or(&[], |status| &status.conditions), generation, now };
    let ready = Some(readiness.is_ok());
    let cause = readiness.map_or_else(|cause| cause, |message| Cause::new(Reason::Valid, message));
    ConfigurationStatus { conditions: vec![conditions.make(READY, ready, &cause)] }
}
