//! One kind of object in the sandbox namespace: its API, its watched copy and its work queue.

use std::fmt::Debug;
use std::sync::Arc;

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
    queue: UnboundedSender<ObjectRef<K>>,
}

/// Keeps a [`Cache`] current.
pub struct Feed<K: Watched> {
    /// One object that does not decode must not stop the watch.
    api: Api<DeserializeGuard<K>>,
    writer: Writer<K>,
}

impl<K: Watched> Cache<K> {
    pub fn new(client: &Client, namespace: &str) -> (Self, Feed<K>, Queue<K>) {
        let (writer, (queue, receiver)) = (Writer::default(), unbounded());
        let api = Api::namespaced(client.clone(), namespace);
        let cache = Self { api, namespace: namespace.into(), store: writer.as_reader(), queue };
        (cache, Feed { api: Api::namespaced(client.clone(), namespace), writer }, receiver)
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

    pub fn matching(&self, wanted: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.store.state().into_iter().filter(|object| wanted(object)).collect()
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
        self.matching(wanted).iter().for_each(|object| self.enqueue(&object.name_any()));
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
            // A new listing may lack objects that were deleted while the watch was down.
            let before = if matches!(event, Event::InitDone) { reader.state() } else { Vec::new() };
            self.writer.apply_watcher_event(&event);
            match &event {
                Event::Apply(object) | Event::Delete(object) => changed(object),
                Event::InitDone => before.iter().chain(&reader.state()).for_each(|object| changed(object)),
                Event::Init | Event::InitApply(_) => {}
            }
        }
    }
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
