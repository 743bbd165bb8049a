//! Closes, cancels or removes database rows whose Kubernetes resource has been deleted. This sweep replaces
//! finalizers, which would block an uninstall.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use hangar_domain::ids::SessionId;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_store::operator::{Inventory, Registered, ResourceKey};
use kube::ResourceExt;
use tokio::sync::Notify;

use super::cache::{Cache, Watched};
use super::{Error, Operator};
use crate::plan::LONG_RECHECK;
use crate::plan::pool::retired;

/// What the next sweep has to look at. Most look only at the rows of resources that were just deleted.
#[derive(Default)]
pub struct Backlog {
    pub due: Notify,
    deleted_uids: Mutex<BTreeSet<String>>,
    wants_everything: AtomicBool,
    /// When all rows were last swept. A sweep holds this lock while it runs.
    last_full_sweep: tokio::sync::Mutex<Option<Instant>>,
}

impl Backlog {
    pub fn add_everything(&self) {
        self.wants_everything.store(true, Ordering::Relaxed);
        self.due.notify_one();
    }

    fn deleted_uids(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.deleted_uids.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// When this succeeds, every deletion that the watches had reported before the call has been dealt with.
pub async fn once(operator: &Operator) -> Result<(), Error> {
    // The sweep runs even when nothing changes, so it notices every long outage.
    operator.store.finish_closing().await.inspect_err(|error| operator.outages.note(error))?;
    let backlog = &operator.sweep;
    let mut last_full_sweep = backlog.last_full_sweep.lock().await;
    let uids = Vec::from_iter(std::mem::take(&mut *backlog.deleted_uids()));
    let wants_everything = backlog.wants_everything.swap(false, Ordering::Relaxed);
    // After an error the time stays unset, so the next sweep looks at everything.
    let recent = last_full_sweep.take().filter(|at| at.elapsed() < LONG_RECHECK && !wants_everything);
    let inventory = match recent {
        Some(_) => operator.store.inventory_of(&uids).await?,
        None => operator.store.inventory().await?,
    };
    end_rows_of_deleted(operator, inventory).await?;
    *last_full_sweep = Some(recent.unwrap_or_else(Instant::now));
    Ok(())
}

async fn end_rows_of_deleted(operator: &Operator, inventory: Inventory) -> Result<(), Error> {
    for session in inventory.sessions {
        close_if_gone(
            operator,
            &operator.sessions,
            &session,
            Cause::new(Reason::SessionDeleted, "the Session was deleted"),
        )
        .await?;
    }
    for job in inventory.jobs {
        close_if_gone(
            operator,
            &operator.dispatches,
            &job,
            Cause::new(Reason::Cancelled, "its Dispatch was deleted"),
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
            // If the Repository was recreated in the meantime, reconciling it restores the row.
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
        // Kubernetes garbage collection also deletes the pod, unless the owner was deleted with `--cascade=orphan`.
        if let Some(pod) = operator.store.session(uid).await?.and_then(|row| row.sandbox?.pod_name) {
            operator.delete_pod(&pod).await?;
        }
    }
    Ok(())
}

/// Requests a sweep if the object has been deleted. Called on watch events, and also after a reconcile, which may
/// have created a row for an object that was deleted in the meantime.
pub fn if_deleted<K: Watched>(operator: &Operator, cache: &Cache<K>, object: &K) {
    if !cache.get(&object.name_any()).is_some_and(|current| is_current(&*current, object.uid().as_ref())) {
        operator.sweep.deleted_uids().extend(object.uid());
        operator.sweep.due.notify_one();
    }
}

/// True if the object is not being deleted and, when `uid` is given, has that UID.
fn is_current<K: Watched>(object: &K, uid: Option<&String>) -> bool {
    object.meta().deletion_timestamp.is_none() && uid.is_none_or(|uid| object.uid().as_ref() == Some(uid))
}

/// True if the object has been deleted or replaced. The cache may lag, so the API server must confirm this.
pub async fn is_gone<K: Watched>(cache: &Cache<K>, name: &str, uid: Option<&String>) -> Result<bool, Error> {
    Ok(!cache.get(name).is_some_and(|object| is_current(&*object, uid))
        && !cache.api.get_opt(name).await?.is_some_and(|object| is_current(&object, uid)))
}
