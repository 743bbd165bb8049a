//! Reads the request body of a push, with a size limit and an idle timeout.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use tokio::time::timeout;

use crate::git::wire::commands::{BadCommands, CommandReader, Commands};

const MIB: u64 = 1024 * 1024;
const CLIENT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);
/// Git's default `http.postBuffer`. Git sends a smaller push in one piece with a Content-Length. Forges expect that, so
/// the gateway does the same.
const SMALL_PUSH_BYTES: usize = 1024 * 1024;

/// Why the rest of a push is not forwarded.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("{0}")]
    Refused(String),
    #[error("one push may carry at most {0} MiB")]
    TooLarge(u32),
    #[error("the push broke off")]
    Interrupted,
    #[error(
        "the push was stopped: its session has closed or lost the branch, or the gateway has lost its database"
    )]
    Revoked,
}

pub struct Incoming {
    chunks: futures::stream::Fuse<BodyDataStream>,
    /// The bytes that were received from the client and not yet parsed or forwarded.
    unread: BytesMut,
    received: u64,
    limit_mib: u32,
}

impl Incoming {
    pub fn new(body: Body, limit_mib: u32) -> Self {
        Self { chunks: body.into_data_stream().fuse(), unread: BytesMut::new(), received: 0, limit_mib }
    }

    /// Reads the push's commands. Returns those that were parsed, and the error that stopped the parsing, if any.
    pub async fn commands(&mut self) -> (Commands, Option<BadCommands>) {
        let mut reader = CommandReader::default();
        let error = loop {
            match reader.read(&mut self.unread) {
                Ok(true) => break None,
                Ok(false) => match self.receive().await {
                    Ok(Some(chunk)) => self.unread.extend_from_slice(&chunk),
                    _ => break Some(BadCommands::Truncated),
                },
                Err(error) => break Some(error),
            }
        };
        (reader.commands, error)
    }

    /// Reads ahead until the body ends or more than `SMALL_PUSH_BYTES` are buffered.
    pub async fn buffer_if_small(&mut self) -> Result<(), Stop> {
        while self.unread.len() <= SMALL_PUSH_BYTES
            && let Some(chunk) = self.receive().await?
        {
            self.unread.extend_from_slice(&chunk);
        }
        Ok(())
    }

    pub fn is_all_buffered(&self) -> bool {
        self.chunks.is_done()
    }

    pub fn take_buffered(&mut self) -> Bytes {
        self.unread.split().freeze()
    }

    pub async fn receive(&mut self) -> Result<Option<Bytes>, Stop> {
        let next = timeout(CLIENT_IDLE_TIMEOUT, self.chunks.next()).await.map_err(|_| Stop::Interrupted)?;
        let chunk = next.transpose().map_err(|_| Stop::Interrupted)?;
        self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.received > u64::from(self.limit_mib) * MIB {
            Err(Stop::TooLarge(self.limit_mib))
        } else {
            Ok(chunk)
        }
    }

    /// Reads and discards the rest of the body. Gives up after `DRAIN_TIMEOUT`, or after as many bytes as the push size
    /// limit or 1 GiB, whichever is larger.
    pub async fn drain(&mut self) {
        let mut left = u64::from(self.limit_mib.max(1024)) * MIB;
        let discard = async {
            while left > 0
                && let Some(Ok(chunk)) = self.chunks.next().await
            {
                left = left.saturating_sub(chunk.len() as u64);
            }
        };
        timeout(DRAIN_TIMEOUT, discard).await.ok();
    }
}
