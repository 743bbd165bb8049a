//! Leases the calls that wait in the database, to the forges and to Slack, and runs them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use crate::{Gateway, forge_api, slack};

/// How many items of each queue one replica works on at once.
const MAX_AT_ONCE: usize = 8;
/// How often to look for work. No notification is sent when a retry or a reading becomes due.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Runs the tasks and reads the pull requests that are due, until the future is dropped.
pub async fn work(gateway: Arc<Gateway>) {
    let (store, [tasks_due, readings_due, slack_due]) = (&gateway.store, [(); 3].map(|()| Notify::new()));
    let attempt = |gateway: Arc<Gateway>, task| async move { forge_api::attempt(&gateway, &task).await };
    let read = |gateway: Arc<Gateway>, due| async move { forge_api::read_pull_request(&gateway, &due).await };
    let attempt_in_slack = |gateway: Arc<Gateway>, task| async move { slack::attempt(&gateway, &task).await };
    let has_slack = gateway.config.slack.token_file.is_some();
    tokio::select! {
        never = store.follow(|| [&tasks_due, &readings_due, &slack_due].into_iter().for_each(Notify::notify_one)) => never,
        () = keep_leasing(&gateway, &tasks_due, || store.next_task(), attempt) => {}
        () = keep_leasing(&gateway, &readings_due, || store.next_pull_request(), read) => {}
        () = keep_leasing(&gateway, &slack_due, || store.next_slack_task(), attempt_in_slack), if has_slack => {}
    }
}

async fn keep_leasing<T, Leasing, Running>(
    gateway: &Arc<Gateway>,
    due: &Notify,
    lease: impl Fn() -> Leasing,
    run: impl Fn(Arc<Gateway>, T) -> Running,
) where
    Leasing: Future<Output = hangar_store::Result<Option<T>>>,
    Running: Future<Output = ()> + Send + 'static,
{
    let permits = Arc::new(Semaphore::new(MAX_AT_ONCE));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        match lease().await.inspect_err(|error| tracing::warn!("cannot look for queued calls: {error}")) {
            Ok(Some(leased)) => {
                let running = run(gateway.clone(), leased);
                gateway.in_flight.spawn(async move {
                    running.await;
                    drop(permit);
                });
            }
            _ => drop(timeout(POLL_INTERVAL, due.notified()).await),
        }
    }
}
