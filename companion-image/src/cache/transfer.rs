//! Moves archives to and from the gateway. They are packed and unpacked on the way, so none is ever on the disk.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use hangar_domain::cache::{CacheKey, CacheRequest, Part};
use reqwest::{Body, Method, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::archive;
use crate::checkout::Route;

const PIPE_BYTES: usize = 1024 * 1024;
/// Someone is waiting, and an ordinary `setup` is the better bet once the gateway has been silent for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Two downloads must leave most of the sandbox's `startTimeout` for the clone.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(180);
/// A busy gateway may wait five seconds for its database. Giving up sooner would lose the request for a build.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a cache was not restored.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error("there is none")]
    Absent,
    #[error("{0:#}")]
    Unavailable(#[from] anyhow::Error),
    #[error("it is damaged ({0})")]
    Damaged(io::Error),
}

/// Unpacks the archive at the gateway's `/cache/<name>`, and returns its note.
pub async fn download<N: DeserializeOwned + Send + 'static>(
    route: &Route,
    name: &str,
    base: PathBuf,
    roots: Vec<PathBuf>,
) -> Result<N, Miss> {
    let mut response = open(route, name).await?.ok_or(Miss::Absent)?;
    let (mut sender, receiver) = duplex(PIPE_BYTES);
    let receiver = SyncIoBridge::new(receiver);
    let unpacking = spawn_blocking(move || archive::unpack(receiver, &base, &roots));
    let received = async move {
        // Writing fails once the unpacker has given up, and it then has the reason.
        while let Some(chunk) = timeout(STALL_TIMEOUT, response.chunk()).await??
            && sender.write_all(&chunk).await.is_ok()
        {}
        anyhow::Ok(())
    };
    let received = timeout(DOWNLOAD_TIMEOUT, received).await.context("it took over three minutes").flatten();
    match (received, unpacking.await.context("the unpacker stopped")?) {
        (_, Ok(note)) => Ok(note),
        (Err(error), _) => Err(error.context("its download broke off").into()),
        (_, Err(error)) => Err(Miss::Damaged(error)),
    }
}

async fn open(route: &Route, name: &str) -> anyhow::Result<Option<Response>> {
    let request = route.request(Method::GET, &format!("cache/{name}"))?;
    match timeout(STALL_TIMEOUT, request.send()).await.context("the gateway did not answer")?? {
        response if response.status() == StatusCode::NOT_FOUND => Ok(None),
        response => succeeded(response).await.map(Some),
    }
}

/// Packs `paths`, which are relative to `base`, and stores them at the gateway.
pub async fn upload(
    route: &Route,
    (part, key): (Part, &CacheKey),
    note: impl Serialize + Send + 'static,
    base: PathBuf,
    paths: Vec<PathBuf>,
) -> anyhow::Result<()> {
    let (sender, receiver) = duplex(PIPE_BYTES);
    let sender = SyncIoBridge::new(sender);
    let packing = spawn_blocking(move || archive::pack(sender, &note, &base, &paths));
    let request = route.request(Method::PUT, &format!("cache/{}/{key}", part.as_ref()))?;
    let body = Body::wrap_stream(ReaderStream::with_capacity(receiver, PIPE_BYTES));
    succeeded(request.body(body).send().await?).await?;
    Ok(packing.await??)
}

pub async fn request_build(route: &Route, wanted: &CacheRequest) -> anyhow::Result<()> {
    let request = route.request(Method::POST, "cache/requests")?;
    succeeded(request.json(wanted).timeout(REQUEST_TIMEOUT).send().await?).await.map(drop)
}

async fn succeeded(response: Response) -> anyhow::Result<Response> {
    anyhow::ensure!(
        response.status().is_success(),
        "{}",
        response.text().await?.trim().trim_start_matches("hangar: ")
    );
    Ok(response)
}
