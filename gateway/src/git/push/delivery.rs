//! Forwards a push that the database has authorized to the forge, and records the outcome for each ref.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc::channel;
use hangar_domain::branch::BranchName;
use hangar_domain::ids::PushId;
use hangar_store::gateway::{GatewayStore, Intent, Outcome, PushCommand, UpdateKind, Verdict};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::incoming::{Incoming, Stop};
use super::inspection::Inspection;
use super::pump::pump;
use super::small::{SmallPush, surveying};
use super::{alongside, hangar_reason, refuse_all};
use crate::git::forge::{Forge, RECEIVE_PACK, unreachable};
use crate::git::wire::commands::Commands;
use crate::git::wire::report::{RefStatus, Report, ReportReader};
use crate::refusal::Refusal;

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// How long forwarding continues without a successful renewal of the push's lease. This is shorter than the lease that
/// the database grants, so forwarding stops before another replica may settle the push.
const LEASE_TRUSTED_FOR: Duration = Duration::from_secs(6);

pub struct Delivery<'a> {
    pub store: &'a GatewayStore,
    pub forge: &'a Forge,
    pub inspection: &'a Inspection<'a>,
    pub id: PushId,
    pub commands: &'a Commands,
    /// The commands as the database authorized them, one for each of `commands`. All of them are for branches.
    pub claims: &'a [PushCommand],
    pub to_client: &'a mpsc::Sender<Bytes>,
}

impl Delivery<'_> {
    /// Takes `small` only if the push gets as far as its inspection.
    pub async fn run(&self, incoming: &mut Incoming, small: &mut Option<SmallPush<'_>>) -> Report {
        let revoked = CancellationToken::new();
        let deliver = async {
            match surveying(small, self.check_creations()).await.map(|()| small.take()) {
                Ok(Some(small)) => self.send_whole(small, &revoked).await,
                Ok(None) => self.stream(incoming, &revoked).await,
                Err(refusal) => refuse_all(self.commands, refusal),
            }
        };
        let report = alongside(deliver, self.keep_lease(&revoked)).await;
        if let Err(error) = self.store.settle_push(self.id, &self.verdicts(&report)).await {
            tracing::warn!(push = %self.id, "the push stays pending until the database is back: {error}");
        }
        report
    }

    fn branches(&self) -> impl Iterator<Item = (&BranchName, UpdateKind)> {
        self.claims.iter().filter_map(|claim| match &claim.intent {
            Intent::Branch { branch, kind } => Some((branch, *kind)),
            Intent::Refused { .. } => None,
        })
    }

    /// Checks that no branch that the push creates already exists on the forge, then marks the push as forwarded. If
    /// the forge's report is lost, a branch's existence is taken as proof that this push created it. So without this
    /// check, a sandbox could become the recorded creator of someone else's branch by claiming to create it and then
    /// disconnecting.
    async fn check_creations(&self) -> Result<(), Refusal> {
        let created: Vec<_> = self
            .branches()
            .filter(|(_, kind)| *kind == UpdateKind::Create)
            .map(|(branch, _)| branch)
            .collect();
        if created.is_empty() {
            return Ok(());
        }
        if let Some(branch) = self.forge.tips(&created).await?.keys().next() {
            return Err(Refusal::bad_gateway(format!(
                "{branch} already exists on the forge; fetch it first"
            )));
        }
        if self.store.forward_push(self.id).await? {
            Ok(())
        } else {
            Err(Refusal::bad_gateway(Stop::Revoked))
        }
    }

    /// Keeps renewing the push's lease, and cancels `revoked` if the database refuses or is unreachable for too long.
    async fn keep_lease(&self, revoked: &CancellationToken) {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEW_EVERY).await;
            match timeout(RENEW_EVERY * 2, self.store.renew_push(self.id)).await {
                Ok(Ok(true)) => renewed = Instant::now(),
                Ok(Ok(false)) => revoked.cancel(),
                _ if renewed.elapsed() > LEASE_TRUSTED_FOR => revoked.cancel(),
                _ => {}
            }
        }
    }

    /// Inspects a small push, and then sends it to the forge in one piece.
    async fn send_whole(&self, small: SmallPush<'_>, revoked: &CancellationToken) -> Report {
        match revoked.run_until_cancelled(small.inspect()).await.unwrap_or(Err(Stop::Revoked)) {
            Ok(body) => self.exchange(body.into()).await,
            Err(stop) => refuse_all(self.commands, stop),
        }
    }

    /// Streams a large push to the forge while it is scanned.
    async fn stream(&self, incoming: &mut Incoming, revoked: &CancellationToken) -> Report {
        let (upstream, chunks) = channel(1);
        let pumping = async {
            revoked
                .run_until_cancelled(pump(self.inspection, incoming, upstream))
                .await
                .unwrap_or(Err(Stop::Revoked))
        };
        let body = reqwest::Body::wrap_stream(chunks.map(Ok::<_, std::convert::Infallible>));
        let mut stop = None;
        // If the pump stops early, the request body still ends cleanly. The forge then rejects the truncated pack and
        // reports that, so no ref's outcome is left unknown.
        let upload = async { stop = pumping.await.err() };
        let mut report = alongside(self.exchange(body), upload).await;
        if let Some(stop) = stop {
            // The pack's trailer was never sent, so every ref is known to be rejected even if the forge did not answer.
            if matches!(stop, Stop::Refused(_)) {
                report.refs = refuse_all(self.commands, &stop).refs.into_iter().chain(report.refs).collect();
            }
            report.unpack_error = None;
            for status in report.refs.values_mut().filter(|status| **status != RefStatus::Accepted) {
                *status = RefStatus::Rejected(hangar_reason(&stop));
            }
        }
        report
    }

    /// Posts `body` to the forge and reads the report, relaying the messages of the forge's hooks to the client.
    async fn exchange(&self, body: reqwest::Body) -> Report {
        let mut reader = ReportReader::new(&self.commands.list, self.commands.capabilities.side_band);
        // An error's boolean is true if the forge certainly did not process the push.
        let read = async {
            let response = match self.forge.call(RECEIVE_PACK).body(body).send().await {
                Err(error) => return Err((error.is_connect(), unreachable(error))),
                Ok(response) => response,
            };
            let never_ran = response.status().is_client_error() || response.status().is_redirection();
            let mut response = self.forge.check(response).await.map_err(|refusal| (never_ran, refusal))?;
            while let Some(chunk) = response.chunk().await.map_err(|error| (false, unreachable(error)))? {
                let relay = reader.read(&chunk).map_err(|error| (false, Refusal::bad_gateway(error)))?;
                if !relay.is_empty() {
                    self.to_client.try_send(relay).ok();
                }
            }
            Ok(())
        };
        match read.await {
            Err((true, refusal)) => return refuse_all(self.commands, refusal),
            Err((false, refusal)) => {
                tracing::warn!(push = %self.id, "the forge's report is incomplete: {refusal}");
                if reader.report.refs.len() < self.claims.len() {
                    reader.report.unpack_error = Some(hangar_reason(refusal));
                }
            }
            Ok(()) => {}
        }
        reader.report
    }

    fn verdicts(&self, report: &Report) -> Vec<Verdict> {
        let verdict = |(branch, _): (&BranchName, _)| {
            let (outcome, detail) = match report.refs.get(branch.full_ref().as_bytes())? {
                RefStatus::Accepted => (Outcome::Accepted, None),
                RefStatus::Rejected(reason) => (Outcome::Rejected, Some(reason.clone())),
            };
            Some(Verdict { branch: branch.clone(), outcome, detail })
        };
        self.branches().filter_map(verdict).collect()
    }
}
