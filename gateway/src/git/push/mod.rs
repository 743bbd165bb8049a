//! Handles a push. The gateway parses the commands, has the database authorize them and record them as pending (the
//! "claim"), inspects the pack while forwarding it, and records the outcome. Only then does it answer git.

mod delivery;
mod incoming;
mod inspection;
mod judge;
mod protected;
mod pump;
mod settle;
mod small;

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use delivery::Delivery;
use futures::stream;
use hangar_domain::ids::PushId;
use hangar_store::gateway::PushCommand;
use incoming::Incoming;
pub use settle::settle_abandoned_pushes;
use small::{SmallPush, surveying};
use tokio::sync::mpsc;
use tracing::Instrument;

use super::wire::commands::Commands;
use super::wire::report::{RefStatus, Report};
use super::{Admitted, Caller};
use crate::refusal::Refusal;

/// How many messages from the forge's hooks may queue for a slow client. Further messages are dropped.
const RELAY_BACKLOG: usize = 256;

pub async fn receive_pack(caller: Caller, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    // If access is refused, still read the commands when possible, so that the refusal can be sent as a per-ref report,
    // which is the form that git prints.
    let (admitted, refusal_permit) = match caller.admit().await {
        Err(refusal) => match caller.gateway.refused_push_permits.clone().try_acquire_owned() {
            Ok(permit) if refusal.status != StatusCode::UNAUTHORIZED => (Err(refusal), Some(permit)),
            _ => {
                caller.audit(&[], &refusal).await;
                return Err(refusal);
            }
        },
        admitted => (admitted, None),
    };
    let mut incoming = Incoming::new(body, caller.gateway.config.max_push_mib);
    let (commands, error) = if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        (
            Commands::default(),
            Some(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a push must not be encoded")),
        )
    } else {
        let (commands, error) = incoming.commands().await;
        (commands, error.map(|error| Refusal::new(StatusCode::BAD_REQUEST, error)))
    };
    let claims: Vec<_> = commands.list.iter().map(judge::read_intent).collect();
    match &error {
        Some(error) => caller.audit(&claims, error).await,
        // Git probes with an empty push before a large one.
        None if claims.is_empty() => return Ok(reply(Body::empty())),
        None => {}
    }
    if let Some(error) = error.as_ref().filter(|_| !commands.capabilities.report) {
        return Err(error.clone());
    }

    let (to_client, mut chunks) = mpsc::channel(RELAY_BACKLOG);
    let tracker = caller.gateway.in_flight.clone();
    let work = async move {
        let _held = refusal_permit;
        // Reserve channel capacity for the report first, so that a client that stops reading cannot block this task.
        let report_permit = to_client.try_reserve();
        let report = match error {
            Some(error) => malformed_push_report(&commands, &error),
            None => decide(&caller, &admitted, &commands, &claims, &mut incoming, &to_client).await,
        };
        let accepted = report.refs.values().filter(|status| **status == RefStatus::Accepted).count();
        caller.gateway.metrics.record_push(accepted == claims.len());
        tracing::info!(refs = claims.len(), accepted, "pushed");
        // Git does not read the response until it has sent the whole request.
        incoming.drain().await;
        if let Ok(report_permit) = report_permit {
            report_permit.send(report.encode(&commands.list, commands.capabilities.side_band));
        }
    };
    tracker.spawn(work.in_current_span());
    let chunks = stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>)));
    Ok(reply(Body::from_stream(chunks)))
}

/// Asks the database to authorize the push, delivers the push if it is allowed, and returns the report for git.
async fn decide(
    caller: &Caller,
    admitted: &Result<Admitted, Refusal>,
    commands: &Commands,
    claims: &[PushCommand],
    incoming: &mut Incoming,
    to_client: &mpsc::Sender<Bytes>,
) -> Report {
    let ready = async {
        let admitted = admitted.as_ref().map_err(Refusal::clone)?;
        incoming.buffer_if_small().await.map_err(|stop| Refusal::new(StatusCode::BAD_REQUEST, stop))?;
        Ok(admitted)
    };
    let admitted = match ready.await {
        Ok(admitted) => admitted,
        Err(refusal) => {
            caller.audit(claims, &refusal).await;
            return refuse_all(commands, refusal);
        }
    };
    let (store, id) = (&caller.gateway.store, PushId::random());
    let (forge, inspection) =
        (&admitted.forge, &inspection::Inspection { gateway: &caller.gateway, admitted, id, commands });
    let mut small = SmallPush::take(inspection, incoming);
    let begun = surveying(&mut small, store.begin_push(&caller.token, id, &caller.repository, claims)).await;
    let report = match begun {
        Ok(Ok(())) => {
            Delivery { store, forge, inspection, id, commands, claims, to_client }
                .run(incoming, &mut small)
                .await
        }
        Ok(Err(causes)) => Report::refusing(&commands.list, causes.iter().map(hangar_reason)),
        Err(error) => refuse_all(commands, Refusal::from(error)),
    };
    if let Some(refused) = small {
        refused.discard().await;
    }
    report
}

/// Builds the report for a push whose commands could not be parsed. Some refs may be missing from `commands`, so the
/// reason is also given as the unpack error, which git prints for the push as a whole.
fn malformed_push_report(commands: &Commands, error: &Refusal) -> Report {
    Report { unpack_error: Some(hangar_reason(error)), ..refuse_all(commands, error) }
}

fn refuse_all(commands: &Commands, reason: impl std::fmt::Display) -> Report {
    Report::refusing(&commands.list, std::iter::repeat(hangar_reason(reason)))
}

/// Prefixes a reason with `hangar:`, so that a reader can tell the gateway's refusals from the forge's.
fn hangar_reason(reason: impl std::fmt::Display) -> String {
    format!("hangar: {reason}")
}

fn reply(body: Body) -> Response {
    ([(CONTENT_TYPE, "application/x-git-receive-pack-result"), (CACHE_CONTROL, "no-cache")], body)
        .into_response()
}

/// Runs both futures concurrently, and returns the output of `main`. `side` is dropped if `main` finishes first.
async fn alongside<T>(main: impl Future<Output = T>, side: impl Future<Output = ()>) -> T {
    let mut main = std::pin::pin!(main);
    tokio::select! {
        output = &mut main => output,
        () = side => main.await,
    }
}
