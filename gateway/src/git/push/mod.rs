//! A push: read its commands, have the database decide and claim them, inspect and forward, record, and only then
//! answer.

mod delivery;
mod incoming;
mod inspection;
mod judge;
mod pump;
mod settle;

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
use tokio::sync::mpsc;
use tracing::Instrument;

use super::wire::commands::Commands;
use super::wire::report::{RefStatus, Report};
use super::{Admitted, Caller};
use crate::refusal::Refusal;

/// Messages from the forge's hooks that may wait for a slow client. Further ones are dropped.
const RELAY_BACKLOG: usize = 256;

pub async fn receive_pack(caller: Caller, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    // A refusal waits for the commands where it can, so that it can take the form that git prints.
    let (admitted, explanation) = match caller.admit().await {
        Err(refusal) => match caller.gateway.explanations.clone().try_acquire_owned() {
            Ok(permit) if refusal.status != StatusCode::UNAUTHORIZED => (Err(refusal), Some(permit)),
            _ => {
                caller.audit(&[], &refusal).await;
                return Err(refusal);
            }
        },
        admitted => (admitted, None),
    };
    let mut incoming = Incoming::new(body, caller.gateway.config.max_push_mib);
    let (commands, flaw) = if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        (
            Commands::default(),
            Some(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a push must not be encoded")),
        )
    } else {
        let (commands, flaw) = incoming.commands().await;
        (commands, flaw.map(|flaw| Refusal::new(StatusCode::BAD_REQUEST, flaw)))
    };
    let claims: Vec<_> = commands.list.iter().map(judge::read_intent).collect();
    match &flaw {
        Some(flaw) => caller.audit(&claims, flaw).await,
        // Git probes with an empty push before a large one.
        None if claims.is_empty() => return Ok(reply(Body::empty())),
        None => {}
    }
    if let Some(flaw) = flaw.as_ref().filter(|_| !commands.capabilities.report) {
        return Err(flaw.clone());
    }

    let (to_client, mut chunks) = mpsc::channel(RELAY_BACKLOG);
    let tracker = caller.gateway.in_flight.clone();
    let work = async move {
        let _held = explanation;
        // Room for the report is kept from the start, so no client can hold this task up by not reading.
        let place = to_client.try_reserve();
        let report = match flaw {
            Some(flaw) => unreadable(&commands, &flaw),
            None => decide(&caller, &admitted, &commands, &claims, &mut incoming, &to_client).await,
        };
        let accepted = report.refs.values().filter(|status| **status == RefStatus::Accepted).count();
        caller.gateway.tallies.pushed(accepted == claims.len());
        tracing::info!(refs = claims.len(), accepted, "pushed");
        // Git reads no answer until it has sent everything.
        incoming.drain().await;
        if let Ok(place) = place {
            place.send(report.encode(&commands.list, commands.capabilities.side_band));
        }
    };
    tracker.spawn(work.in_current_span());
    let chunks = stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>)));
    Ok(reply(Body::from_stream(chunks)))
}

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
    match store.begin_push(&caller.token, id, &caller.repository, claims).await {
        Ok(Ok(())) => {
            Delivery { store, forge, inspection, id, commands, claims, to_client }.run(incoming).await
        }
        Ok(Err(causes)) => Report::refusing(&commands.list, causes.iter().map(ours)),
        Err(error) => refuse_all(commands, Refusal::from(error)),
    }
}

/// Not every ref may have been read, so the reason also goes where git prints it for the whole push.
fn unreadable(commands: &Commands, flaw: &Refusal) -> Report {
    Report { unpack_error: Some(ours(flaw)), ..refuse_all(commands, flaw) }
}

fn refuse_all(commands: &Commands, reason: impl std::fmt::Display) -> Report {
    Report::refusing(&commands.list, std::iter::repeat(ours(reason)))
}

/// Tells our reasons from the forge's.
fn ours(reason: impl std::fmt::Display) -> String {
    format!("hangar: {reason}")
}

fn reply(body: Body) -> Response {
    ([(CONTENT_TYPE, "application/x-git-receive-pack-result"), (CACHE_CONTROL, "no-cache")], body)
        .into_response()
}
