//! A pass over one Session.

use std::net::IpAddr;
use std::sync::Arc;

use hangar_crds::Session;
use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::token::CompanionToken;
use hangar_store::operator::{NewSandbox, SessionRow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::runtime::controller::Action;
use url::Url;

use super::publish::publish;
use super::{Error, Operator, RETRY, STEPS_PER_PASS, key, sweep};
use crate::plan::class::Blueprint;
use crate::plan::session::{Observed, Step, live_sandbox, plan};
use crate::plan::{Plan, pod};

pub async fn reconcile(session: Arc<Session>, operator: Arc<Operator>) -> Result<Action, Error> {
    if session.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let key = key(&*session);
    let repository = operator.repositories.get(&session.spec.repository);
    let class =
        repository.as_ref().and_then(|repository| operator.classes.get(&repository.spec.sandbox_class));
    let is_owned = |pod: &Pod| pod.owner_references().iter().any(|owner| owner.uid == key.uid);
    let mut pods: Vec<Pod> = operator.pods.matching(is_owned).into_iter().map(Arc::unwrap_or_clone).collect();
    let (mut pod_refusal, mut disowned) = (None, false);
    for _ in 0..STEPS_PER_PASS {
        let row = operator.store.session(&key.uid).await?;
        confirm_live_pod(&operator, row.as_ref(), &mut pods).await?;
        let observed = Observed {
            session: &session,
            row: row.as_ref(),
            repository: repository.as_deref(),
            class: class.as_deref(),
            pods: &pods,
            pod_refusal: pod_refusal.as_ref(),
            disowned,
            install: &operator.install,
            now: Timestamp::now(),
        };
        match plan(&observed) {
            Plan::Do(Step::Register(new)) => {
                // A Session that was deleted a moment ago must let go of its branch first.
                if new.branch.is_some() {
                    sweep::once(&operator).await?;
                }
                operator.store.register_session(&key, &new).await?;
            }
            Plan::Do(Step::Adopt(id)) => disowned = !operator.store.adopt_session(id, &key).await?,
            Plan::Do(Step::DeleteSession) => {
                let preconditions = Preconditions { uid: Some(key.uid), resource_version: None };
                operator
                    .sessions
                    .delete(&key.name, DeleteParams::default().preconditions(preconditions))
                    .await?;
                return Ok(Action::await_change());
            }
            Plan::Do(Step::Launch { session: id, branch, blueprint }) => {
                pod_refusal = launch(&operator, &session, id, &branch, &blueprint).await?.err();
            }
            Plan::Do(Step::EndSandbox(sandbox, cause)) => operator.store.end_sandbox(sandbox, &cause).await?,
            Plan::Do(Step::DeletePod(name)) => {
                delete_pod(&operator, &name).await?;
                pods.retain(|pod| pod.name_any() != name);
            }
            Plan::Report(status, recheck) => {
                publish(&operator, &operator.sessions, &session, status).await?;
                sweep::if_deleted(&operator, &operator.sessions, &*session);
                return Ok(Action::requeue(recheck));
            }
        }
    }
    Ok(Action::requeue(RETRY))
}

/// A new pod may not be in the cache yet.
async fn confirm_live_pod(
    operator: &Operator,
    row: Option<&SessionRow>,
    pods: &mut Vec<Pod>,
) -> Result<(), Error> {
    if let Some(sandbox) = row.and_then(live_sandbox)
        && !pods.iter().any(|pod| pod.name_any() == sandbox.pod_name)
    {
        pods.extend(operator.pods.api.get_opt(&sandbox.pod_name).await?);
    }
    Ok(())
}

/// Pod, then row, then Secret. A crash in between leaves a stray pod, which is deleted, or a pod that
/// cannot start, which times out; never a token that no row knows.
async fn launch(
    operator: &Operator,
    session: &Session,
    session_id: SessionId,
    branch: &str,
    blueprint: &Blueprint,
) -> Result<Result<(), Cause>, Error> {
    let install = &operator.install;
    let hosts = match tokio::try_join!(address_of(&install.gateway_url), address_of(&install.companion_url)) {
        Ok(hosts) => <[_; 2]>::from(hosts),
        Err(cause) => return Ok(Err(cause)),
    };
    let id = SandboxId::random();
    let pod = pod::pod(&pod::Launch { id, session, branch, class: &blueprint.spec, install, hosts: &hosts })?;
    let pod = match operator.pods.api.create(&PostParams::default(), &pod).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
            // Without the pod's name, which differs at each try, the status stays as it is.
            let why = status.message.replace(&format!(" \"{}\"", pod.name_any()), "");
            return Ok(Err(Cause::new("PodRefused", format!("Kubernetes refused the sandbox's pod: {why}"))));
        }
        created => created?,
    };
    let (token, pod_name) = (CompanionToken::generate(), &pod.name_any());
    let sandbox =
        NewSandbox { id, session: session_id, pod_name, token: &token, settings: &blueprint.settings };
    if operator.store.add_sandbox(&sandbox).await?
        && let Err(error) = operator.secrets.create(&PostParams::default(), &pod::secret(&pod, &token)).await
    {
        let cause = Cause::new("SecretRefused", format!("the sandbox's Secret could not be made: {error}"));
        operator.store.end_sandbox(id, &cause).await?;
    }
    Ok(Ok(()))
}

async fn address_of(url: &Url) -> Result<(String, IpAddr), Cause> {
    let host = url.host_str().unwrap_or_default();
    let address = tokio::net::lookup_host((host, 0)).await.ok().and_then(|mut found| found.next());
    let unresolved = || Cause::new("ServiceNotFound", format!("the operator cannot resolve {host}"));
    Ok((host.to_owned(), address.ok_or_else(unresolved)?.ip()))
}

/// Its token is revoked by now, so there is nothing left for it to save.
pub async fn delete_pod(operator: &Operator, name: &str) -> Result<(), Error> {
    Ok(operator.pods.delete(name, DeleteParams::default().grace_period(1)).await?)
}
