//! Reconciles Repositories and SandboxClasses.

use std::sync::Arc;

use hangar_crds::{Repository, SandboxClass};
use hangar_store::operator::Destination;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;

use super::publish::publish;
use super::{Error, Operator, RETRY, STEPS_PER_PASS};
use crate::plan::conditions::configuration_status;
use crate::plan::pod::PodOwner;
use crate::plan::pool::{Observed, Step, plan};
use crate::plan::{LONG_RECHECK, Plan, class, reachability, repository, self_service};

pub async fn reconcile_repository(object: Arc<Repository>, operator: Arc<Operator>) -> Result<Action, Error> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let mut validated = repository::validate(&object, &operator.install.credentials);
    if self_service::is_from_web(&object) {
        let (offer, all) = (super::self_service::offer(&operator), operator.repositories.store().state());
        validated = self_service::check(&object, &offer, &all).and(validated);
    }
    match &validated {
        Ok(row) => {
            operator.store.put_repository(row).await?;
            record_agents(&operator, &object).await?;
        }
        Err(_) => {
            // An invalid Repository's rooms still exist, so its access list must still be applied.
            if let (Ok(url), Some(access)) = (object.spec.url.parse(), &object.spec.access) {
                operator.store.put_access(&object.name_any(), &url, &repository::access_list(access)).await?;
            }
            operator.store.drop_repository(&object.name_any()).await?;
        }
    }
    if let Some(revision) = self_service::revision(&object) {
        let (name, uid, trouble) = (object.name_any(), object.uid(), validated.as_ref().err());
        operator.store.settle_web_repository(&name, uid.as_deref(), revision, trouble).await?;
    }
    let found = operator.store.probe_repository(&object.name_any()).await?;
    let recheck = if validated.is_ok() { reachability::recheck(found.as_ref()) } else { LONG_RECHECK };
    let readiness = validated.map(|_| "sessions and jobs can use it".into());
    let (previous, generation, now) = (object.status.as_ref(), object.metadata.generation, Timestamp::now());
    let mut status = configuration_status(previous, generation, readiness, now);
    status.conditions.push(reachability::condition(previous, generation, found.as_ref(), now));
    publish(&operator, &operator.repositories, &object, status).await?;
    Ok(Action::requeue(recheck))
}

/// Tells the database which agents a Repository's SandboxClass allows. This is also called just before a resource is
/// registered, since that may have been applied together with a change to the class.
pub async fn record_agents(operator: &Operator, repository: &Repository) -> Result<(), Error> {
    let name = &repository.spec.sandbox_class;
    let resolved = class::find(name, operator.classes.get(name).as_deref(), &operator.install);
    let offers = resolved.map(|class| class.settings.agents).unwrap_or_default();
    let agents = Vec::from_iter(offers.iter().map(|offer| offer.agent));
    Ok(operator.store.put_agents(&repository.name_any(), &agents).await?)
}

pub async fn reconcile_class(class: Arc<SandboxClass>, operator: Arc<Operator>) -> Result<Action, Error> {
    if class.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let (name, mut pods, mut pod_refusal) = (class.name_any(), operator.pods_of(&*class), None);
    for _ in 0..STEPS_PER_PASS {
        let owned = Vec::from_iter(pods.iter().map(ResourceExt::name_any));
        let pool = operator.store.warm_pool_among(&name, &owned).await?;
        for sandbox in &pool.waiting {
            operator.confirm_pod(sandbox, &mut pods).await?;
        }
        let observed = Observed {
            class: &class,
            pool: &pool,
            pods: &pods,
            pod_refusal: pod_refusal.as_ref(),
            install: &operator.install,
            now: Timestamp::now(),
        };
        match plan(&observed) {
            Plan::Do(Step::Start(resolved)) => {
                let destination = Destination::Pool { class: &name, recipe: &resolved.recipe };
                pod_refusal =
                    operator.start_sandbox(PodOwner::Pool(&class), destination, &resolved).await?.err();
            }
            Plan::Do(Step::End(sandbox, cause)) => operator.store.end_warm(sandbox, &cause).await?,
            Plan::Do(Step::DeletePod(stray)) => {
                operator.delete_pod(&stray).await?;
                pods.retain(|pod| pod.name_any() != stray);
            }
            Plan::Report(status, recheck) => {
                publish(&operator, &operator.classes, &class, status).await?;
                return Ok(Action::requeue(recheck));
            }
        }
    }
    Ok(Action::requeue(RETRY))
}
