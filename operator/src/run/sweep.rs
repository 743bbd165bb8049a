//! Ends the rows whose resource is gone. It takes the place of finalizers, which would block an uninstall.

use hangar_domain::ids::SessionId;
use hangar_domain::outcome::Cause;
use hangar_store::operator::{Registered, ResourceKey};
use kube::ResourceExt;

use super::cache::{Cache, Watched};
use super::{Error, Operator};
use crate::plan::pool::retired;

pub async fn once(operator: &Operator) -> Result<(), Error> {
    let inventory = operator.store.inventory().await?;
    for session in inventory.sessions {
        close_if_gone(
            operator,
            &operator.sessions,
            &session,
            Cause::new("SessionDeleted", "the Session was deleted"),
        )
        .await?;
    }
    for job in inventory.jobs {
        close_if_gone(
            operator,
            &operator.dispatches,
            &job,
            Cause::new("Cancelled", "its Dispatch was deleted"),
        )
        .await?;
    }
    for dispatch in inventory.dispatches {
        if is_gone(&operator.dispatches, &dispatch.resource.name, Some(&dispatch.resource.uid)).await? {
            operator.store.cancel_dispatch(dispatch.id).await?;
        }
    }
    for sandbox in inventory.warm {
        if is_gone(&operator.classes, &sandbox.class, None).await? {
            operator.store.end_warm(sandbox.id, &retired()).await?;
        }
    }
    for name in inventory.repositories {
        if is_gone(&operator.repositories, &name, None).await? {
            operator.store.drop_repository(&name).await?;
            // If it has been made again meanwhile, this puts it back.
            operator.repositories.enqueue(&name);
        }
    }
    Ok(())
}

async fn close_if_gone<K: Watched>(
    operator: &Operator,
    cache: &Cache<K>,
    row: &Registered<SessionId>,
    cause: Cause,
) -> Result<(), Error> {
    let ResourceKey { name, uid } = &row.resource;
    if is_gone(cache, name, Some(uid)).await? {
        operator.store.close_session(row.id, &cause).await?;
        // Garbage collection does this too, unless the deletion orphaned the pod.
        if let Some(pod) = operator.store.session(uid).await?.and_then(|row| row.sandbox?.pod_name) {
            operator.delete_pod(&pod).await?;
        }
    }
    Ok(())
}

/// Also called after a pass, which may have made a row for an object that was deleted meanwhile.
pub fn if_deleted<K: Watched>(operator: &Operator, cache: &Cache<K>, object: &K) {
    if !cache.get(&object.name_any()).is_some_and(|current| stands(&*current, object.uid().as_ref())) {
        operator.sweep_due.notify_one();
    }
}

fn stands<K: Watched>(object: &K, uid: Option<&String>) -> bool {
    object.meta().deletion_timestamp.is_none() && uid.is_none_or(|uid| object.uid().as_ref() == Some(uid))
}

/// The cache may lag, so only the API server's word counts for absence.
async fn is_gone<K: Watched>(cache: &Cache<K>, name: &str, uid: Option<&String>) -> Result<bool, Error> {
    Ok(!cache.get(name).is_some_and(|object| stands(&*object, uid))
        && !cache.api.get_opt(name).await?.is_some_and(|object| stands(&object, uid)))
}
