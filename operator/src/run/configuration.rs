//! Passes over Repositories and SandboxClasses.

use std::sync::Arc;

use hangar_crds::{Repository, SandboxClass};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;

use super::publish::publish;
use super::{Error, Operator};
use crate::plan::conditions::configuration_status;
use crate::plan::{RARELY, class, repository};

pub async fn reconcile_repository(object: Arc<Repository>, operator: Arc<Operator>) -> Result<Action, Error> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let admitted = repository::admit(&object, &operator.install.credentials);
    match &admitted {
        Ok(row) => operator.store.put_repository(row).await?,
        Err(_) => {
            if let (Ok(url), Some(access)) = (object.spec.url.parse(), &object.spec.access) {
                operator.store.put_access(&object.name_any(), &url, &repository::access_list(access)).await?;
            }
            operator.store.drop_repository(&object.name_any()).await?;
        }
    }
    let verdict = admitted.map(|_| "sessions can use it".into());
    let status =
        configuration_status(object.status.as_ref(), object.metadata.generation, verdict, Timestamp::now());
    publish(&operator, &operator.repositories, &object, status).await?;
    Ok(Action::requeue(RARELY))
}

pub async fn reconcile_class(object: Arc<SandboxClass>, operator: Arc<Operator>) -> Result<Action, Error> {
    let verdict = class::verdict(&object.spec, &operator.install);
    let status =
        configuration_status(object.status.as_ref(), object.metadata.generation, verdict, Timestamp::now());
    publish(&operator, &operator.classes, &object, status).await?;
    Ok(Action::await_change())
}
