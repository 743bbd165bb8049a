//! The resources that show, in kubectl, what was asked for on the web.

use hangar_crds::{Dispatch, DispatchSpec, Session, SessionSpec};
use hangar_store::operator::{WebDispatch, WebSession};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};

pub fn session(row: WebSession) -> Session {
    let spec = SessionSpec {
        repository: row.repository,
        person: row.person,
        branch: Some(row.branch),
        base_branch: Some(row.base_branch),
        take_branch: row.took_branch,
        request: Some(row.id.to_string()),
        ..Default::default()
    };
    Session::new(&row.name, spec)
}

/// It carries no prompt, and goes when its Session does.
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
