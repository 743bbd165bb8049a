//! Writes a resource's status if it has changed, and emits an Event if the reason of its main condition has changed.

use hangar_crds::{ConfigurationStatus, DispatchStatus, ScheduleStatus, SessionStatus};
use hangar_domain::outcome::{DispatchPhase, SessionPhase};
use hangar_domain::reason::Reason;
use hangar_domain::text::truncate;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::PostParams;
use kube::core::object::HasStatus;
use kube::runtime::events::{Event, EventType};

use super::cache::{Cache, Watched};
use super::{Error, Operator};

/// The longest note that Kubernetes accepts in an Event.
const MAX_NOTE_BYTES: usize = 1024;

pub trait Status: PartialEq {
    /// The status's conditions, with the main condition first.
    fn conditions(&self) -> &[Condition];
    /// True if an Event for this status should have the type Warning.
    fn is_warning(&self) -> bool;
}

impl Status for ConfigurationStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn is_warning(&self) -> bool {
        self.conditions.first().is_some_and(|ready| ready.status == "False")
    }
}

impl Status for SessionStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn is_warning(&self) -> bool {
        match self.phase {
            SessionPhase::Pending | SessionPhase::Refused | SessionPhase::Failed => true,
            SessionPhase::Starting => {
                self.conditions.first().is_some_and(|ready| ready.reason != Reason::Starting.as_ref())
            }
            _ => false,
        }
    }
}

impl Status for DispatchStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn is_warning(&self) -> bool {
        matches!(self.phase, DispatchPhase::Failed | DispatchPhase::Refused)
    }
}

impl Status for ScheduleStatus {
    fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    fn is_warning(&self) -> bool {
        self.conditions
            .first()
            .is_some_and(|ready| ready.status == "False" && ready.reason != Reason::Suspended.as_ref())
    }
}

pub async fn publish<K>(
    operator: &Operator,
    cache: &Cache<K>,
    object: &K,
    status: K::Status,
) -> Result<(), Error>
where
    K: Watched + HasStatus<Status: Status>,
{
    if object.status() == Some(&status) {
        return Ok(());
    }
    let old_reason = object.status().and_then(|old| old.conditions().first()).map(|main| &main.reason);
    let event =
        status.conditions().first().filter(|main| Some(&main.reason) != old_reason).map(|main| Event {
            type_: if status.is_warning() { EventType::Warning } else { EventType::Normal },
            reason: main.reason.clone(),
            note: Some(truncate(&main.message, MAX_NOTE_BYTES)),
            action: "Reconcile".into(),
            secondary: None,
        });
    let mut updated = object.clone();
    *updated.status_mut() = Some(status);
    match cache.api.replace_status(&object.name_any(), &PostParams::default(), &updated).await {
        Ok(_) => {}
        // The object was changed or deleted. The watch will report that, so there is no need to retry here.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(()),
        Err(error) => return Err(error.into()),
    }
    event.iter().for_each(|event| tracing::info!(reason = event.reason, "its status changed"));
    if let Some(event) = event
        && let Err(error) = operator.events.publish(&event, &object.object_ref(&())).await
    {
        tracing::warn!(name = object.name_any(), "an Event was lost: {error}");
    }
    Ok(())
}
