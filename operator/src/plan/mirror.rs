//! Builds mirrors: the Sessions and Dispatches that make requests from the web visible in kubectl.

use std::time::Duration;

use hangar_crds::{Dispatch, DispatchSpec, Session, SessionSpec};
use hangar_store::operator::{WebDispatch, WebJob, WebSession};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};

pub fn session(row: WebSession) -> Session {
    let spec = SessionSpec {
        repository: row.repository,
        person: row.person,
        branch: Some(row.branch),
        base_branch: Some(row.base_branch),
        take_branch: row.took_branch,
        companion: row.companion,
        request: Some(row.id.to_string()),
        ..Default::default()
    };
    Session::new(&row.name, spec)
}

pub fn job(row: WebJob) -> Dispatch {
    let spec = DispatchSpec {
        repository: Some(row.repository),
        person: row.person,
        branch: Some(row.branch),
        take_branch: row.took_branch,
        request: Some(row.id.to_string()),
        ..Default::default()
    };
    Dispatch::new(&row.name, spec)
}

/// Builds the mirror of a turn. It contains no prompt, and its Session owns it, so it is deleted with the Session.
pub fn dispatch(row: WebDispatch) -> Dispatch {
    let session = Some(row.session.name.clone());
    let spec =
        DispatchSpec { session, person: row.person, request: Some(row.id.to_string()), ..Default::default() };
    let mut dispatch = Dispatch::new(&row.name, spec);
    dispatch.owner_references_mut().push(OwnerReference {
        api_version: Session::api_version(&()).into(),
        kind: Session::kind(&()).into(),
        name: row.session.name,
        uid: row.session.uid,
        ..Default::default()
    });
    dispatch
}

/// Returns how much longer to keep a finished mirror. Returns `None` for a Dispatch that the operator did not create:
/// if that were deleted, a GitOps tool would recreate it and it would run again.
pub fn time_left(dispatch: &Dispatch, keep: SignedDuration, now: Timestamp) -> Option<Duration> {
    dispatch.spec.request.as_ref()?;
    let age = now.duration_since(dispatch.status.as_ref()?.finished_at.as_ref()?.0);
    Some((keep - age).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::plan::fixtures::now;

    #[test]
    fn only_a_mirror_expires() {
        let left = |request: Option<&str>, minutes| {
            let status = json!({"finishedAt": "2029-12-31T23:30:00Z"});
            let dispatch = json!({"metadata": {}, "spec": {"request": request}, "status": status});
            time_left(&from_value(dispatch).unwrap(), SignedDuration::from_mins(minutes), now())
                .map(|left| left.as_secs())
        };
        assert_eq!([left(Some("id"), 31), left(Some("id"), 29), left(None, 29)], [Some(59), Some(0), None]);
    }
}
