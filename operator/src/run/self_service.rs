//! Keeps the Repository resources in step with what admins have added on the web.

use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::self_service::Offer;
use hangar_store::operator::WebRepository;
use serde_json::json;

use super::{Error, Operator};
use crate::plan::self_service::{self, Step};

pub fn offer(operator: &Operator) -> Offer {
    self_service::offer(&operator.install, &operator.classes.store().state())
}

pub async fn once(operator: &Operator) -> Result<(), Error> {
    operator.store.offer_self_service(&offer(operator)).await?;
    // Continues after an error, so that one resource that Kubernetes refuses does not block the others.
    let mut outcome = Ok(());
    for row in operator.store.web_repositories().await? {
        let applied = apply(operator, &row).await;
        if let Err(Error::Kubernetes(kube::Error::Api(status))) = &applied {
            let message = format!("Kubernetes refused the Repository: {}", status.message);
            refuse(operator, &row, &Cause::new(Reason::RepositoryNotReady, message)).await?;
        }
        outcome = applied.and(outcome);
    }
    outcome
}

async fn apply(operator: &Operator, row: &WebRepository) -> Result<(), Error> {
    let (repositories, wanted) = (&operator.repositories, self_service::resource(row)?);
    // The cache may lag, so the API server confirms that there is something to do.
    if self_service::plan(row, &wanted, repositories.get(&row.name).as_deref()).is_none() {
        return Ok(());
    }
    let existing = repositories.api.get_opt(&row.name).await?;
    match (self_service::plan(row, &wanted, existing.as_ref()), existing) {
        (Some(Step::Create), _) => repositories.create(&wanted).await?,
        (Some(Step::Update), _) => {
            let changes =
                json!({"metadata": {"annotations": wanted.metadata.annotations}, "spec": wanted.spec});
            repositories.patch(&row.name, &changes).await?;
        }
        (Some(Step::HandOver), _) => {
            repositories
                .patch(&row.name, &json!({"metadata": {"labels": {self_service::LABEL: null}}}))
                .await?;
        }
        (Some(Step::Delete), Some(existing)) => repositories.delete_exactly(&existing).await?,
        (Some(Step::Forget), _) => operator.store.forget_web_repository(&row.name).await?,
        (Some(Step::Refuse(cause)), _) => refuse(operator, row, &cause).await?,
        _ => {}
    }
    Ok(())
}

async fn refuse(operator: &Operator, row: &WebRepository, cause: &Cause) -> Result<(), Error> {
    Ok(operator.store.settle_web_repository(&row.name, None, row.revision, Some(cause)).await?)
}
