//! The body of a push, read under limits on size and silence.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use tokio::time::timeout;

use crate::git::wire::commands::{BadCommands, CommandReader, Commands};

const MIB: u64 = 1024 * 1024;
const CLIENT_SILENCE: Duration = Duration::from_secs(300);
const DRAIN_TIME: Duration = Duration::from_secs(60);
/// Git's own threshold: it sends a smaller push whole, with a length, and forges expect that.
const SMALL_PUSH_BYTES: usize = 1024 * 1024;

/// Why the rest of a push is not forwarded.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("{0}")]
    Refused(String),
    #[error("one push may carry at most {0} MiB")]
    TooLarge(u32),
    #[error("the push broke off")]
    BrokeOff,
    #[error(
        "the push was stopped: its session has closed or lost the branch, or the gateway has lost its database"
    )]
    Revoked,
}

pub struct Incoming {
    chunks: futures::stream::Fuse<BodyDataStream>,
    /// Read from the client, and not yet handed on.
    unread: BytesMut,
    received: u64,
    limit_mib: u32,
}

impl Incoming {
    pub fn new(body: Body, limit_mib: u32) -> Self {
        Self { chunks: body.into_data_stream().fuse(), unread: BytesMut::new(), received: 0, limit_mib }
    }

    /// The commands as far as they were understood, and what was wrong with the rest.
    pub async fn commands(&mut self) -> (Commands, Option<BadCommands>) {
        let mut reader = CommandReader::default();
        let flaw = loop {
            match reader.read(&mut self.unread) {
                Ok(true) => break None,
                Ok(false) => match self.receive().await {
                    Ok(Some(chunk)) => self.unread.extend_from_slice(&chunk),
                    _ => break Some(BadCommands::Truncated),
                },
                Err(flaw) => break Some(flaw),
            }
        };
        (reader.commands, flaw)
    }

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
        let next = timeout(CLIENT_SILENCE, self.chunks.next()).await.map_err(|_| Stop::BrokeOff)?;
        let chunk = next.transpose().map_err(|_| Stop::BrokeOff)?;
        self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.received > u64::from(self.limit_mib) * MIB {
            Err(Stop::TooLarge(self.limit_mib))
        } else {
            Ok(chunk)
        }
    }

    /// Discards the rest, for a bounded time and up to one more limit's worth, or a gibibyte.
    pub async fn drain(&mut self) {
        let mut left = u64::from(self.limit_mib.max(1024)) * MIB;
        let discard = async {
            while left > 0
                && let Some(Ok(chunk)) = self.chunks.next().await
            {
                left = left.saturating_sub(chunk.len() as u64);
            }
        };
        timeout(DRAIN_TIME, discard).await.ok();
    }
}
