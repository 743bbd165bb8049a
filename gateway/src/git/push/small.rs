//! A push that is wholly in memory. It is scanned, and the forge is asked about its commits, while the database
//! authorizes it.

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};

use super::incoming::{Incoming, Stop};
use super::inspection::{Inspection, Survey};
use crate::git::pack::{self, Contents, Feed};
use crate::refusal::Refusal;

pub struct SmallPush<'a> {
    inspection: &'a Inspection<'a>,
    pack: Bytes,
    survey: MaybeDone<BoxFuture<'a, Result<Survey, Refusal>>>,
}

impl<'a> SmallPush<'a> {
    /// Returns `None` if more of the push is still to come, or if its sender may only read, and so will be refused.
    pub fn take(inspection: &'a Inspection<'a>, incoming: &mut Incoming) -> Option<Self> {
        if !incoming.is_all_buffered() || !inspection.admitted.writable {
            return None;
        }
        let hash = inspection.pack_hash();
        let pack = if hash.is_some() { incoming.take_buffered() } else { Bytes::new() };
        let (feed, limits) = (Feed::new(pack.clone(), || None), inspection.gateway.scan_limits.clone());
        let survey = async move {
            let read = move || hash.map_or_else(Contents::default, |hash| pack::read(feed, hash, &limits));
            let contents = tokio::task::spawn_blocking(read).await;
            inspection.survey(contents.map_err(|_| Refusal::bad_gateway("the pack cannot be read"))?).await
        };
        Some(Self { inspection, pack, survey: maybe_done(survey.boxed()) })
    }

    /// Waits for the scan of a refused push. A scan cannot be stopped, and must count against its sandbox's requests.
    pub async fn discard(self) {
        self.survey.await;
    }

    /// Returns the request's body for the forge, if the push passes its inspection.
    pub async fn inspect(self) -> Result<Vec<u8>, Stop> {
        let survey = match self.survey {
            MaybeDone::Future(survey) => survey.await,
            MaybeDone::Done(survey) => survey,
            MaybeDone::Gone => Err(Refusal::bad_gateway("the pack cannot be read")),
        };
        self.inspection.conclude(survey).await?;
        Ok([&self.inspection.commands.encode()[..], &self.pack].concat())
    }
}

/// Runs `work`, and meanwhile surveys the push if it is a small one.
pub async fn surveying<T>(small: &mut Option<SmallPush<'_>>, work: impl Future<Output = T>) -> T {
    match small {
        Some(small) => super::alongside(work, &mut small.survey).await,
        None => work.await,
    }
}
