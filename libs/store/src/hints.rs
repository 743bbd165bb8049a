//! Notifications from Postgres. A notification can be lost, so it is only a hint, and every listener also polls.

use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::timeout;

const QUIET_LIMIT: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) const SESSIONS: &str = "hangar_session";
pub(crate) const DISPATCHES: &str = "hangar_dispatch";
pub(crate) const POOLS: &str = "hangar_pool";
pub(crate) const REPOSITORIES: &str = "hangar_repository";
pub(crate) const SCHEDULES: &str = "hangar_schedule";
pub(crate) const WORK: &str = "hangar_work";
pub(crate) const STREAMS: &str = "hangar_stream";
pub(crate) const FORGE: &str = "hangar_forge";
const ECHO: &str = "hangar_echo";

pub enum Hint<'a> {
    /// The row of the Session with this name changed.
    Session(&'a str),
    /// The row of the Dispatch with this name changed.
    Dispatch(&'a str),
    /// A sandbox started or ended, so a pool may have room.
    Pools,
    /// An admin has added, changed or removed a repository on the web.
    Repositories,
    /// A schedule has changed or run. The name is that of its resource, or is empty.
    Schedule(&'a str),
    /// A companion may have news. The id is that of a local companion, a session, a sandbox or a running dispatch.
    Work(&'a str),
    /// Event streams may have news. The id is that of a room or a person.
    Stream(&'a str),
    /// Listening has just begun, or begun again: anything may have changed.
    Anything,
    /// Listening has failed, so the database may be down.
    Interrupted,
}

pub(crate) async fn follow(pool: &PgPool, channels: &[&str], on_hint: impl Fn(Hint<'_>)) -> ! {
    loop {
        if let Err(error) = listen(pool, channels, &on_hint).await {
            tracing::warn!("cannot listen to the database: {error}");
            on_hint(Hint::Interrupted);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn listen(pool: &PgPool, channels: &[&str], on_hint: &impl Fn(Hint<'_>)) -> sqlx::Result<()> {
    // A silent connection never returns to its pool, so the listener has a pool to itself.
    let own = PgPoolOptions::new().max_connections(1).acquire_timeout(PING_TIMEOUT);
    let own = own.connect_lazy_with(pool.connect_options().as_ref().clone());
    let mut listener = PgListener::connect_with(&own).await?;
    listener.listen_all(channels.iter().copied()).await?;
    on_hint(Hint::Anything);
    loop {
        // After a failover, the old connection can stay silent for good without ever reporting an error.
        let Ok(received) = timeout(QUIET_LIMIT, listener.try_recv()).await else {
            let ping = timeout(PING_TIMEOUT, sqlx::query("SELECT 1").execute(&mut listener));
            ping.await.map_err(|_| sqlx::Error::PoolTimedOut)??;
            continue;
        };
        let Some(notification) = received? else { return Ok(()) };
        on_hint(match notification.channel() {
            SESSIONS => Hint::Session(notification.payload()),
            DISPATCHES => Hint::Dispatch(notification.payload()),
            POOLS => Hint::Pools,
            REPOSITORIES => Hint::Repositories,
            SCHEDULES => Hint::Schedule(notification.payload()),
            STREAMS => Hint::Stream(notification.payload()),
            _ => Hint::Work(notification.payload()),
        });
    }
}

/// True if a notification from one connection reaches another, which a pooler in transaction mode prevents.
pub(crate) async fn are_delivered(pool: &PgPool) -> sqlx::Result<bool> {
    let mut listener = PgListener::connect_with(pool).await?;
    listener.listen(ECHO).await?;
    sqlx::query("SELECT pg_notify($1, '')").bind(ECHO).execute(pool).await?;
    Ok(timeout(PING_TIMEOUT, listener.recv()).await.ok().transpose()?.is_some())
}
