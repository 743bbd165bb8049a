//! The API client, watch cache and work queue for one kind of object in the sandbox namespace.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{DeserializeGuard, NamespaceResourceScope};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::index::{Index, Keys};

pub trait Watched:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}
impl<K> Watched for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

pub type Queue<K> = UnboundedReceiver<ObjectRef<K>>;

pub struct Cache<K: Watched> {
    pub api: Api<K>,
    namespace: String,
    store: Store<K>,
    index: Arc<Mutex<Index<K>>>,
    queue: UnboundedSender<ObjectRef<K>>,
}

/// The watch that keeps a [`Cache`] up to date.
pub struct Feed<K: Watched> {
    /// Uses `DeserializeGuard` so that one object that cannot be decoded does not stop the watch.
    api: Api<DeserializeGuard<K>>,
    writer: Writer<K>,
    index: Arc<Mutex<Index<K>>>,
    trim: fn(&mut K),
}

impl<K: Watched> Cache<K> {
    pub fn new(client: &Client, namespace: &str, keys: Keys<K>) -> (Self, Feed<K>, Queue<K>) {
        let (writer, (queue, receiver)) = (Writer::default(), unbounded());
        let (api, index) =
            (Api::namespaced(client.clone(), namespace), Arc::new(Mutex::new(Index::new(keys))));
        let cache =
            Self { api, namespace: namespace.into(), store: writer.as_reader(), index: index.clone(), queue };
        (
            cache,
            Feed { api: Api::namespaced(client.clone(), namespace), writer, index, trim: |_| {} },
            receiver,
        )
    }

    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Waits until the watch has delivered its first complete listing.
    pub async fn wait_until_synced(&self) {
        self.store.wait_until_ready().await.expect("the feed lives as long as the operator");
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(&self.namespace))
    }

    /// Returns the cached objects that are indexed under `key`.
    pub fn with_key(&self, key: Option<&str>) -> Vec<Arc<K>> {
        let index = lock(&self.index);
        key.into_iter().flat_map(|key| index.names(key)).filter_map(|name| self.get(name)).collect()
    }

    /// Creates the object. Succeeds if it already exists.
    pub async fn create(&self, object: &K) -> kube::Result<()> {
        ignore_status(409, self.api.create(&PostParams::default(), object).await)
    }

    /// Deletes the object. Succeeds if it is already gone.
    pub async fn delete(&self, name: &str, how: DeleteParams) -> kube::Result<()> {
        ignore_status(404, self.api.delete(name, &how).await)
    }

    /// Deletes the object only if its UID matches, so that a newer object with the same name is left alone.
    pub async fn delete_exactly(&self, object: &K) -> kube::Result<()> {
        let preconditions = Preconditions { uid: object.uid(), resource_version: None };
        self.delete(&object.name_any(), DeleteParams::default().preconditions(preconditions)).await
    }

    /// Applies a merge patch. Succeeds if the object is gone.
    pub async fn patch(&self, name: &str, changes: &serde_json::Value) -> kube::Result<()> {
        ignore_status(404, self.api.patch(name, &PatchParams::default(), &Patch::Merge(changes)).await)
    }

    pub fn enqueue(&self, name: &str) {
        // Sending fails only after the queue has closed at shutdown, so the error is ignored.
        self.queue.unbounded_send(ObjectRef::new(name).within(&self.namespace)).ok();
    }

    pub fn enqueue_after(&self, delay: Duration, name: &str) {
        let (queue, object) = (self.queue.clone(), ObjectRef::new(name).within(&self.namespace));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            queue.unbounded_send(object).ok();
        });
    }

    pub fn enqueue_matching(&self, wanted: impl Fn(&K) -> bool) {
        self.store
            .state()
            .iter()
            .filter(|object| wanted(object))
            .for_each(|object| self.enqueue(&object.name_any()));
    }
}

impl<K: Watched> Feed<K> {
    /// Applies `trim` to each object before it is cached.
    pub fn trimmed_by(self, trim: fn(&mut K)) -> Self {
        Self { trim, ..self }
    }

    /// Runs the watch. Calls `changed` for each object that is added, changed or deleted, after updating the cache.
    pub async fn follow(mut self, labels: &str, changed: impl Fn(&K)) {
        let mut events =
            watcher(self.api, watcher::Config::default().labels(labels)).default_backoff().boxed();
        let reader = self.writer.as_reader();
        while let Some(event) = events.next().await {
            let event =
                event.inspect_err(|error| tracing::warn!(kind = %K::kind(&()), "watch failed: {error}"));
            let Some(event) = event.ok().and_then(decoded).map(|event| event.modify(self.trim)) else {
                continue;
            };
            let affected = || match &event {
                Event::Apply(object) | Event::Delete(object) => {
                    Vec::from_iter(reader.get(&ObjectRef::from_obj(object)))
                }
                // A new listing may lack objects that were deleted while the watch was down.
                Event::InitDone => reader.state(),
                Event::Init | Event::InitApply(_) => Vec::new(),
            };
            let (before, mut index) = (affected(), lock(&self.index));
            self.writer.apply_watcher_event(&event);
            let after = affected();
            index.replace(before.iter().map(Arc::as_ref), after.iter().map(Arc::as_ref));
            drop(index);
            match &event {
                Event::Apply(object) | Event::Delete(object) => changed(object),
                Event::InitDone => before.iter().chain(&after).for_each(|object| changed(object)),
                Event::Init | Event::InitApply(_) => {}
            }
        }
    }
}

fn lock<K>(index: &Mutex<Index<K>>) -> MutexGuard<'_, Index<K>> {
    index.lock().expect("a panic ends the operator")
}

/// Treats an API error with the HTTP status `harmless` as success.
fn ignore_status<T>(harmless: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == harmless => Ok(()),
        other => other.map(drop),
    }
}

/// Unwraps a watch event. Logs and drops an event whose object could not be decoded.
fn decoded<K: Watched>(event: Event<DeserializeGuard<K>>) -> Option<Event<K>> {
    let decode = |guard: DeserializeGuard<K>| {
        let name = guard.name_any();
        let mut object =
            guard.0.inspect_err(|error| tracing::error!(name, "ignoring an object: {error}")).ok()?;
        object.meta_mut().managed_fields = None;
        Some(object)
    };
    Some(match event {
        Event::Apply(guard) => Event::Apply(decode(guard)?),
        Event::Delete(guard) => Event::Delete(decode(guard)?),
        Event::InitApply(guard) => Event::InitApply(decode(guard)?),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}
