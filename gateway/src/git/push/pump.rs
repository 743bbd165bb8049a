//! Streams a push to the forge while it is scanned. A forge applies nothing until it has the pack's trailer (the final
//! checksum), so the gateway holds the trailer back until the inspection has passed.

use bytes::Bytes;
use futures::SinkExt;
use futures::channel::mpsc::Sender;
use tokio::sync::mpsc;

use super::incoming::{Incoming, Stop};
use super::inspection::Inspection;
use crate::git::pack::{self, Contents, Feed};

/// Copies the push from `incoming` to `upstream`. Returns `Ok` if the forge stops reading, because the forge's response
/// then says why.
pub async fn pump(
    inspection: &Inspection<'_>,
    incoming: &mut Incoming,
    mut upstream: Sender<Bytes>,
) -> Result<(), Stop> {
    let check = async |contents| inspection.conclude(inspection.survey(contents).await).await;
    let head = Bytes::from(inspection.commands.encode());
    let Some(hash) = inspection.pack_hash() else {
        // A push that only deletes refs has no pack, and the forge acts on its commands at once. So inspect it first.
        check(Contents::default()).await?;
        upstream.send(head).await.ok();
        return Ok(());
    };

    let ((demand_tx, mut demand_rx), (chunk_tx, mut chunk_rx)) = (mpsc::channel(1), mpsc::channel(1));
    let (mut held, limits) = (incoming.take_buffered(), inspection.gateway.scan_limits.clone());
    let feed = Feed::new(held.clone(), move || {
        demand_tx.blocking_send(()).ok().and_then(|()| chunk_rx.blocking_recv())
    });
    let reading = tokio::task::spawn_blocking(move || pack::read(feed, hash, &limits));
    // The latest chunk stays in `held` until the scanner asks for another, which shows that it has none of the trailer.
    let mut is_upstream_open = upstream.send(head).await.is_ok();
    while is_upstream_open
        && demand_rx.recv().await.is_some()
        && let Some(next) = incoming.receive().await?
    {
        chunk_tx.send(next.clone()).await.ok();
        is_upstream_open = upstream.send(std::mem::replace(&mut held, next)).await.is_ok();
    }
    drop((chunk_tx, demand_rx));
    if !is_upstream_open {
        return Ok(());
    }
    check(reading.await.map_err(|_| Stop::Refused("the pack cannot be read".into()))?).await?;

    let mut next = Some(held);
    while let Some(chunk) = next
        && upstream.send(chunk).await.is_ok()
    {
        next = incoming.receive().await?;
    }
    Ok(())
}
