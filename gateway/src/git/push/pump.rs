//! Passes a push on while it is scanned. A forge applies nothing without the pack's trailer, so that waits for the verdict.

use bytes::Bytes;
use futures::SinkExt;
use futures::channel::mpsc::Sender;
use tokio::sync::mpsc;

use super::incoming::{Incoming, Stop};
use super::inspection::Inspection;
use crate::git::pack::{self, Contents, Feed};

/// If the forge stops reading, this ends with no error, since its answer says why.
pub async fn pump(
    inspection: &Inspection<'_>,
    incoming: &mut Incoming,
    mut upstream: Sender<Bytes>,
) -> Result<(), Stop> {
    let judge =
        async |contents| inspection.judge(contents).await.map_err(|refusal| Stop::Refused(refusal.message));
    let head = Bytes::from(inspection.commands.encode());
    let Some(hash) = inspection
        .commands
        .list
        .iter()
        .find(|command| !command.new.is_null())
        .map(|command| command.new.kind())
    else {
        // With no pack to wait for, the forge acts on the commands at once.
        judge(Contents::default()).await?;
        upstream.send(head).await.ok();
        return Ok(());
    };

    let ((ask, mut asked), (give, mut given)) = (mpsc::channel(1), mpsc::channel(1));
    let (mut held, limits) = (incoming.take_buffered(), inspection.gateway.scan_limits.clone());
    let feed =
        Feed::new(held.clone(), move || ask.blocking_send(()).ok().and_then(|()| given.blocking_recv()));
    let reading = tokio::task::spawn_blocking(move || pack::read(feed, hash, &limits));
    let mut is_heard = upstream.send(head).await.is_ok();
    while is_heard
        && asked.recv().await.is_some()
        && let Some(next) = incoming.receive().await?
    {
        give.send(next.clone()).await.ok();
        is_heard = upstream.send(std::mem::replace(&mut held, next)).await.is_ok();
    }
    drop((give, asked));
    if !is_heard {
        return Ok(());
    }
    judge(reading.await.map_err(|_| Stop::Refused("the pack cannot be read".into()))?).await?;

    let mut next = Some(held);
    while let Some(chunk) = next
        && upstream.send(chunk).await.is_ok()
    {
        next = incoming.receive().await?;
    }
    Ok(())
}
