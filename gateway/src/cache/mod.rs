//! Serves the setup cache at `/cache`. Postgres decides who may write and read it.

mod config;
mod storage;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
pub use config::CacheConfig;
use futures::StreamExt;
use hangar_domain::cache::{CacheKey, CacheRequest, Part};
use hangar_domain::ids::ArchiveId;
use hangar_store::gateway::caches::NewArchive;
use object_store::buffered::BufWriter;
use storage::Storage;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::refusal::Refusal;
use crate::{Config, Gateway};

/// This bounds the memory that uploads take, and how far the disk can go past its limit.
const MAX_UPLOADS_AT_ONCE: usize = 2;
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
const SWEEP_INTERVAL: Duration = Duration::from_secs(300);

pub struct Caches {
    storage: Option<Storage>,
    uploads: Semaphore,
}

impl Caches {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self { storage: Storage::open(config)?, uploads: Semaphore::new(MAX_UPLOADS_AT_ONCE) })
    }

    fn storage(&self) -> Result<&Storage, Refusal> {
        self.storage
            .as_ref()
            .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "this gateway keeps no caches"))
    }
}

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/cache/requests", post(request))
        .route("/cache/clone", get(|State(gateway), agent| download(gateway, agent, Part::Clone, None)))
        .route(
            "/cache/{part}/{key}",
            get(|State(gateway), agent, Path((part, key))| download(gateway, agent, part, Some(key)))
                .put(upload),
        )
}

async fn download(
    gateway: Arc<Gateway>,
    Agent(token): Agent,
    part: Part,
    key: Option<CacheKey>,
) -> Result<Body, Refusal> {
    let missing = || Refusal::new(StatusCode::NOT_FOUND, "there is no such cache");
    let storage = gateway.caches.storage()?;
    let read = gateway.store.read_cache(&token, &storage.place, part, key.as_ref()).await??;
    let (slot, archive) = (gateway.slots.take(&read.at_work)?, read.archive.ok_or_else(missing)?);
    match storage.read(archive).await {
        Ok(chunks) => Ok(slot.stream(chunks)),
        Err(object_store::Error::NotFound { .. }) => {
            gateway.store.note_archive(archive, None).await?;
            Err(missing())
        }
        Err(error) => Err(storage_failed(error)),
    }
}

async fn request(
    State(gateway): State<Arc<Gateway>>,
    Agent(token): Agent,
    Json(wanted): Json<CacheRequest>,
) -> Result<StatusCode, Refusal> {
    gateway.store.want_cache(&token, &gateway.caches.storage()?.place, &wanted).await??;
    Ok(StatusCode::NO_CONTENT)
}

async fn upload(
    State(gateway): State<Arc<Gateway>>,
    Agent(token): Agent,
    Path((part, key)): Path<(Part, CacheKey)>,
    body: Body,
) -> Result<StatusCode, Refusal> {
    let (storage, limits, id) = (gateway.caches.storage()?, &gateway.config.cache, ArchiveId::random());
    let max_age = Duration::from_hours(limits.cache_max_age_hours.into());
    let archive = NewArchive { id, place: &storage.place, part, key: &key, max_age };
    let _slot = gateway.slots.take(&gateway.store.begin_cache_upload(&token, &archive).await??)?;
    let _permit = gateway.caches.uploads.acquire().await;
    let mut writer = storage.writer(id);
    let max_mib = limits.cache_max_archive_mib.min(limits.cache_max_total_mib);
    let received = receive(body, &mut writer, max_mib).await;
    if received.is_err() {
        writer.abort().await.ok();
    }
    let bytes = received?;
    writer.shutdown().await.map_err(storage_failed)?;
    gateway.store.note_archive(id, Some(bytes)).await?;
    sweep(&gateway, storage).await;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the archive's size. After a failure it still reads the rest, or the builder would not get the reason.
async fn receive(body: Body, writer: &mut BufWriter, max_mib: u32) -> Result<u64, Refusal> {
    let broken = || Refusal::new(StatusCode::BAD_REQUEST, "the upload broke off");
    let (mut chunks, mut bytes, mut outcome) = (body.into_data_stream(), 0, Ok(()));
    while let Some(chunk) = timeout(STALL_TIMEOUT, chunks.next()).await.map_err(|_| broken())? {
        let chunk = chunk.map_err(|_| broken())?;
        bytes += chunk.len() as u64;
        if bytes > u64::from(max_mib) << 20 {
            let message = format!("the cache is past the limit of {max_mib} MiB, which gateway.cache sets");
            outcome = Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        } else if outcome.is_ok() {
            outcome = writer.put(chunk).await.map_err(storage_failed);
        }
    }
    outcome.map(|()| bytes)
}

/// The details stay in the log, since they name the bucket and may name its key.
fn storage_failed(error: impl std::fmt::Display) -> Refusal {
    tracing::error!("the setup cache's storage failed: {error}");
    Refusal::bad_gateway("the cache's disk or bucket failed; the gateway's log has the details")
}

pub async fn keep_sweeping(gateway: Arc<Gateway>) {
    while let Some(storage) = &gateway.caches.storage {
        sweep(&gateway, storage).await;
        sleep(SWEEP_INTERVAL).await;
    }
}

/// Deletes the archives that Postgres no longer lists.
async fn sweep(gateway: &Gateway, storage: &Storage) {
    let swept = async {
        // An archive gets its row before its bytes. Listing first therefore never takes a new one for an orphan.
        let stored = storage.list().await?;
        let max_bytes = u64::from(gateway.config.cache.cache_max_total_mib) << 20;
        let kept: HashSet<_> =
            gateway.store.sweep_caches(&storage.place, max_bytes).await?.into_iter().collect();
        for archive in stored.into_iter().filter(|archive| !kept.contains(archive)) {
            storage.delete(archive).await?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = swept.await {
        tracing::warn!("old caches were not deleted: {error}");
    }
}
