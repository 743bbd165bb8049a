//! The controllers. They read Kubernetes and the database, and apply the steps that `plan` returns. The decisions are
//! all made in `plan`.

mod cache;
mod configuration;
mod dispatch;
mod events;
mod gauges;
mod index;
pub mod leader;
mod mirror;
mod outages;
mod pods;
mod publish;
mod schedules;
mod self_service;
mod session;
mod sweep;
mod triggers;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use cache::Cache;
use futures::{FutureExt, StreamExt};
use hangar_crds::{Dispatch, Repository, SandboxClass, Schedule, Session};
use hangar_service::Service;
use hangar_store::operator::{OperatorStore, ResourceKey};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::runtime::controller::{self, Action};
use kube::{Api, Client, ResourceExt};
pub use pods::service_addresses;
use tokio::sync::Notify;
use tracing::Instrument;
use tracing::field::Empty;

use crate::config::{Config, Install};
use crate::plan::RESYNC;

const RETRY: Duration = Duration::from_secs(3);
const RECONCILES_AT_ONCE: u16 = 8;
/// The most steps that one reconcile applies. A resource that needs more is requeued.
const STEPS_PER_PASS: usize = 8;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Store(#[from] hangar_store::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

struct Operator {
    install: Install,
    store: OperatorStore,
    outages: outages::Outages,
    service: Service,
    reconciles: hangar_service::Counters,
    events: events::Events,
    repositories: Cache<Repository>,
    classes: Cache<SandboxClass>,
    sessions: Cache<Session>,
    dispatches: Cache<Dispatch>,
    schedules: Cache<Schedule>,
    pods: Cache<Pod>,
    secrets: Api<Secret>,
    sweep: sweep::Backlog,
    mirror_due: Notify,
    turn_mirror_due: Notify,
    self_service_due: Notify,
    schedules_due: Notify,
}

pub async fn controllers(config: Config) -> anyhow::Result<()> {
    let service = Service::start(config.ops_listen).await?;
    let client = Client::try_default().await?;
    let store = OperatorStore::connect_with(&config.database_url, config.database_connections).await?;
    // A standby replica also reports ready. Otherwise a rolling update would wait forever for the new pod.
    service.set_ready();
    leader::lead(&client, &config, &service.shutdown, operate(&config, &service, client.clone(), store)).await
}

/// Runs the watches, the controllers and the periodic tasks. Only the leader calls this.
async fn operate(
    config: &Config,
    service: &Service,
    client: Client,
    store: OperatorStore,
) -> anyhow::Result<()> {
    let namespace = &config.namespace;
    let (repositories, repository_feed, repository_queue) = Cache::new(&client, namespace, |_| Vec::new());
    let (classes, class_feed, class_queue) = Cache::new(&client, namespace, |_| Vec::new());
    let (sessions, session_feed, session_queue) = Cache::new(&client, namespace, |_| Vec::new());
    let (dispatches, dispatch_feed, dispatch_queue) =
        Cache::new(&client, namespace, triggers::session_index_keys);
    let (schedules, schedule_feed, schedule_queue) = Cache::new(&client, namespace, |_| Vec::new());
    let (pods, pod_feed, _) = Cache::new(&client, namespace, pods::owner_uids);
    let operator = &Arc::new(Operator {
        install: config.install.clone(),
        store,
        outages: outages::Outages::new(),
        service: service.clone(),
        reconciles: service.metrics.counters("reconciles", "Passes over a resource"),
        events: events::Events::new(client.clone()),
        secrets: Api::namespaced(client, namespace),
        sweep: sweep::Backlog::default(),
        mirror_due: Notify::new(),
        turn_mirror_due: Notify::new(),
        self_service_due: Notify::new(),
        schedules_due: Notify::new(),
        repositories,
        classes,
        sessions,
        dispatches,
        schedules,
        pods,
    });

    let watches = async {
        tokio::join!(
            repository_feed.follow("", |repository| operator.repository_changed(repository)),
            class_feed.follow("", |class| operator.class_changed(class)),
            session_feed.follow("", |session| operator.session_changed(session)),
            dispatch_feed.follow("", |dispatch| operator.dispatch_changed(dispatch)),
            schedule_feed.follow("", |schedule| operator.schedule_changed(schedule)),
            pod_feed
                .trimmed_by(crate::plan::pod_health::drop_unread_fields)
                .follow(crate::plan::pod::SELECTOR, |pod| operator.pod_changed(pod)),
        )
    };
    let work = async {
        // Waits for every cache's first listing, because a partly filled cache would make objects look deleted.
        let Operator { repositories, classes, sessions, dispatches, pods, .. } = &**operator;
        tokio::join!(
            repositories.wait_until_synced(),
            classes.wait_until_synced(),
            sessions.wait_until_synced(),
            dispatches.wait_until_synced(),
            pods.wait_until_synced()
        );
        let controllers = async {
            tokio::join!(
                run_controller(
                    operator,
                    "Repository",
                    repositories,
                    repository_queue,
                    configuration::reconcile_repository
                ),
                run_controller(
                    operator,
                    "SandboxClass",
                    classes,
                    class_queue,
                    configuration::reconcile_class
                ),
                run_controller(operator, "Session", sessions, session_queue, session::reconcile),
                run_controller(operator, "Dispatch", dispatches, dispatch_queue, dispatch::reconcile),
            )
        };
        // Nothing waits for the Schedules' listing, since a cluster whose CRDs another install owns may not have that
        // kind.
        let scheduling = async {
            let controller = run_controller(
                operator,
                "Schedule",
                &operator.schedules,
                schedule_queue,
                schedules::reconcile,
            );
            tokio::join!(controller, schedules::keep_ticking(operator))
        };
        let (install_gauges, never_due) = (gauges::InstallGauges::new(&service.metrics), Notify::new());
        tokio::select! {
            never = repeat("measuring", &never_due, || install_gauges.refresh(operator)) => never,
            never = repeat("sweep", &operator.sweep.due, || sweep::once(operator)) => never,
            never = repeat("mirroring", &operator.mirror_due, || mirror::sessions_and_jobs(operator)) => never,
            never = repeat("mirroring of turns", &operator.turn_mirror_due, || mirror::turns(operator)) => never,
            never = repeat("self-service", &operator.self_service_due, || self_service::once(operator)) => never,
            _ = scheduling => {}
            _ = controllers => {}
        }
    };
    tokio::select! {
        _ = watches => anyhow::bail!("a watch ended"),
        never = operator.store.follow(|hint| operator.row_changed(hint)) => never,
        _ = work => Ok(()),
    }
}

/// Reconciles queued objects of one kind until shutdown, then finishes the reconciles that are in progress.
async fn run_controller<K: cache::Watched, Pass>(
    operator: &Arc<Operator>,
    kind: &'static str,
    cache: &Cache<K>,
    queue: cache::Queue<K>,
    reconcile: fn(Arc<K>, Arc<Operator>) -> Pass,
) where
    Pass: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let retry = |_, _: &Error, _| Action::requeue(RETRY);
    let pass = |object: Arc<K>, context: Arc<Operator>| {
        let span = tracing::error_span!(
            "pass",
            kind,
            resource = object.name_any(),
            session = Empty,
            dispatch = Empty
        );
        let counted = reconcile(object.clone(), context).inspect(move |outcome| {
            sweep::if_deleted(operator, cache, &*object);
            operator
                .reconciles
                .add(&[("kind", kind), ("result", if outcome.is_ok() { "ok" } else { "error" })], 1.0);
            if let Err(error) = outcome {
                tracing::warn!("will try again: {error}");
            }
        });
        Box::pin(counted.instrument(span))
    };
    let queue =
        queue.map(Ok::<_, std::convert::Infallible>).take_until(operator.service.shutdown.cancelled());
    let config = controller::Config::default().concurrency(RECONCILES_AT_ONCE);
    controller::applier(pass, retry, operator.clone(), cache.store(), queue, config)
        .for_each(async |_| {})
        .await;
}

/// Runs a task whenever `due` is notified, and also periodically in case a notification was lost.
async fn repeat<Task: Future<Output = Result<(), Error>>>(
    name: &str,
    due: &Notify,
    task: impl Fn() -> Task,
) -> ! {
    loop {
        let outcome = task().await.inspect_err(|error| tracing::warn!("the {name} will try again: {error}"));
        tokio::time::timeout(
            if outcome.is_ok() { crate::plan::SHORT_RECHECK } else { RETRY },
            due.notified(),
        )
        .await
        .ok();
    }
}

/// Rechecks a Session or a Dispatch after `delay`. A resync comes at a random time in the second half of its period, or
/// else a whole fleet that was reconciled at the operator's start would queue in front of new work again and again.
fn requeue(delay: Duration) -> Action {
    let half = RESYNC.as_secs() / 2;
    Action::requeue(delay.min(Duration::from_secs(half + RandomState::new().hash_one(()) % half)))
}

fn key(object: &impl ResourceExt) -> ResourceKey {
    ResourceKey { name: object.name_any(), uid: object.uid().unwrap_or_default() }
}
