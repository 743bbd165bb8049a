//! A push: read its commands, have the database decide and claim them, forward, record, and only then
//! answer.

mod delivery;
mod incoming;
mod judge;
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
use incoming::Incoming;
pub use settle::settle_abandoned_pushes;
use tokio::sync::mpsc;

use super::wire::commands::{BadCommands, Commands};
use super::wire::report::Report;
use super::{Admitted, Caller};
use crate::refusal::Refusal;

/// Messages from the forge's hooks that may wait for a slow client. Further ones are dropped.
const RELAY_BACKLOG: usize = 256;

pub async fn receive_pack(caller: Caller, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    // Any other refusal waits for the commands, so that it can take the form that git prints.
    let admitted = match caller.admit().await {
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => return Err(refusal),
        admitted => admitted,
    };
    if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a push must not be encoded"));
    }
    let mut incoming = Incoming::new(body, caller.gateway.config.max_push_mib);
    let (commands, flaw) = incoming.commands().await;
    match flaw {
        Some(flaw) if !commands.capabilities.report => {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, flaw));
        }
        // Git probes with an empty push before a large one.
        None if commands.list.is_empty() => return Ok(reply(Body::empty())),
        _ => {}
    }

    let (to_client, mut chunks) = mpsc::channel(RELAY_BACKLOG);
    caller.gateway.pushes.clone().spawn(async move {
        // Room for the report is kept from the start, so no client can hold this task up by not reading.
        let place = to_client.try_reserve();
        let report = match flaw {
            Some(flaw) => unreadable(&commands, flaw),
            None => decide(&caller, &admitted, &commands, &mut incoming, &to_client).await,
        };
        // Git reads no answer until it has sent everything.
        incoming.drain().await;
        if let Ok(place) = place {
            place.send(report.encode(&commands.list, commands.capabilities.side_band));
        }
    });
    let chunks = stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>)));
    Ok(reply(Body::from_stream(chunks)))
}

async fn decide(
    caller: &Caller,
    admitted: &Result<Admitted, Refusal>,
    commands: &Commands,
    incoming: &mut Incoming,
    to_client: &mpsc::Sender<Bytes>,
) -> Report {
    let forge = match admitted {
        Ok(admitted) => &admitted.forge,
        Err(refusal) => return refuse_all(commands, refusal),
    };
    if let Err(stop) = incoming.buffer_if_small().await {
        return refuse_all(commands, stop);
    }
    let (store, id) = (&caller.gateway.store, PushId::random());
    let claims: Vec<_> = commands.list.iter().map(judge::read_intent).collect();
    match store.begin_push(&caller.token, id, &caller.repository, &claims).await {
        Ok(Ok(())) => Delivery { store, forge, id, commands, claims: &claims, to_client }.run(incoming).await,
        Ok(Err(causes)) => Report::refusing(&commands.list, causes.iter().map(ours)),
        Err(error) => refuse_all(commands, Refusal::from(error)),
    }
}

/// Not every ref may have been read, so the reason also goes where git prints it for the whole push.
fn unreadable(commands: &Commands, flaw: BadCommands) -> Report {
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
