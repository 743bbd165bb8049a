//! One kind of object in the sandbox namespace: its API, its watched copy and its work queue.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard};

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

/// Keeps a [`Cache`] current.
pub struct Feed<K: Watched> {
    /// One object that does not decode must not stop the watch.
    api: Api<DeserializeGuard<K>>,
    writer: Writer<K>,
    index: Arc<Mutex<Index<K>>>,
}

impl<K: Watched> Cache<K> {
    pub fn new(client: &Client, namespace: &str, keys: Keys<K>) -> (Self, Feed<K>, Queue<K>) {
        let (writer, (queue, receiver)) = (Writer::default(), unbounded());
        let (api, index) =
            (Api::namespaced(client.clone(), namespace), Arc::new(Mutex::new(Index::new(keys))));
        let cache =
            Self { api, namespace: namespace.into(), store: writer.as_reader(), index: index.clone(), queue };
        (cache, Feed { api: Api::namespaced(client.clone(), namespace), writer, index }, receiver)
    }

    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    pub async fn filled(&self) {
        self.store.wait_until_ready().await.expect("the feed lives as long as the operator");
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(&self.namespace))
    }

    pub fn with_key(&self, key: Option<&str>) -> Vec<Arc<K>> {
        let index = lock(&self.index);
        key.into_iter().flat_map(|key| index.names(key)).filter_map(|name| self.get(name)).collect()
    }

    /// It is no error if the object exists.
    pub async fn create(&self, object: &K) -> kube::Result<()> {
        unless_code(409, self.api.create(&PostParams::default(), object).await)
    }

    /// It is no error if the object is gone.
    pub async fn delete(&self, name: &str, how: DeleteParams) -> kube::Result<()> {
        unless_code(404, self.api.delete(name, &how).await)
    }

    /// Never a later object of the same name.
    pub async fn delete_exactly(&self, object: &K) -> kube::Result<()> {
        let preconditions = Preconditions { uid: object.uid(), resource_version: None };
        self.delete(&object.name_any(), DeleteParams::default().preconditions(preconditions)).await
    }

    /// It is no error if the object is gone.
    pub async fn patch(&self, name: &str, changes: &serde_json::Value) -> kube::Result<()> {
        unless_code(404, self.api.patch(name, &PatchParams::default(), &Patch::Merge(changes)).await)
    }

    pub fn enqueue(&self, name: &str) {
        // The queue closes only at shutdown.
        self.queue.unbounded_send(ObjectRef::new(name).within(&self.namespace)).ok();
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
    /// Calls `changed` for each object that is added, changed or deleted, once the cache shows it.
    pub async fn follow(mut self, labels: &str, changed: impl Fn(&K)) {
        let mut events =
            watcher(self.api, watcher::Config::default().labels(labels)).default_backoff().boxed();
        let reader = self.writer.as_reader();
        while let Some(event) = events.next().await {
            let event =
                event.inspect_err(|error| tracing::warn!(kind = %K::kind(&()), "watch failed: {error}"));
            let Some(event) = event.ok().and_then(decoded) else { continue };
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

fn unless_code<T>(harmless: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == harmless => Ok(()),
        other => other.map(drop),
    }
}

fn decoded<K: Watched>(event: Event<DeserializeGuard<K>>) -> Option<Event<K>> {
    let open = |guard: DeserializeGuard<K>| {
        let name = guard.name_any();
        let mut object =
            guard.0.inspect_err(|error| tracing::error!(name, "ignoring an object: {error}")).ok()?;
        object.meta_mut().managed_fields = None;
        Some(object)
    };
    Some(match event {
        Event::Apply(guard) => Event::Apply(open(guard)?),
        Event::Delete(guard) => Event::Delete(open(guard)?),
        Event::InitApply(guard) => Event::InitApply(open(guard)?),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}
