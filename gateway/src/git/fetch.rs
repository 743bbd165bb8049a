//! The read-only git requests: ref advertisements and fetches. A fetch's bodies are relayed unchanged, and keep their
//! content encoding.

use axum::body::Body;
use axum::extract::RawQuery;
use axum::http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};

use super::forge::{RECEIVE_PACK, UPLOAD_PACK, unreachable, unreadable_refs};
use super::wire::advertisement::narrow_capabilities;
use super::wire::packet::MAX_PAYLOAD;
use super::{Admitted, Caller};
use crate::refusal::Refusal;

/// This header must be forwarded, or a fetch silently falls back from protocol version 2 to version 0.
const GIT_PROTOCOL: HeaderName = HeaderName::from_static("git-protocol");

/// Serves `info/refs`, the list of refs that git requests before a fetch or a push.
pub async fn advertise(
    caller: Caller,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    match query.as_deref().and_then(|query| query.strip_prefix("service=")) {
        Some(UPLOAD_PACK) => {
            let admitted = caller.admit().await?;
            let request = admitted.forge.advertisement(UPLOAD_PACK);
            relay(admitted, request.headers(select_headers(&headers, [GIT_PROTOCOL, ACCEPT_ENCODING]))).await
        }
        Some(RECEIVE_PACK) => {
            let refusal = match caller.admit().await {
                Ok(admitted) if admitted.writable => return advertise_for_push(admitted).await,
                Ok(_) => caller.read_only(),
                Err(refusal) => refusal,
            };
            caller.audit(&[], &refusal).await;
            Err(refusal)
        }
        _ => Err(Refusal::new(StatusCode::FORBIDDEN, "only git-upload-pack and git-receive-pack are served")),
    }
}

pub async fn upload_pack(caller: Caller, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    let admitted = caller.admit().await?;
    let headers = select_headers(&headers, [GIT_PROTOCOL, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH]);
    let request = admitted.forge.call(UPLOAD_PACK).headers(headers);
    relay(admitted, request.body(reqwest::Body::wrap_stream(body.into_data_stream()))).await
}

async fn relay(admitted: Admitted, request: reqwest::RequestBuilder) -> Result<Response, Refusal> {
    let upstream = admitted.forge.send(request).await?;
    let headers = select_headers(upstream.headers(), [CONTENT_TYPE, CONTENT_ENCODING, CACHE_CONTROL]);
    Ok((headers, admitted.slot.stream(upstream.bytes_stream())).into_response())
}

/// Relays the advertisement for a push, without the capabilities that the gateway does not support.
async fn advertise_for_push(Admitted { forge, slot, .. }: Admitted) -> Result<Response, Refusal> {
    let mut upstream = forge.send(forge.advertisement(RECEIVE_PACK)).await?;
    let (mut unread, mut head) = (BytesMut::new(), Vec::new());
    while !narrow_capabilities(&mut unread, &mut head).map_err(|_| unreadable_refs())? {
        let chunk = upstream.chunk().await.map_err(unreachable)?.filter(|_| head.len() < MAX_PAYLOAD);
        unread.extend_from_slice(&chunk.ok_or_else(unreadable_refs)?);
    }
    head.extend_from_slice(&unread);
    let headers = select_headers(upstream.headers(), [CONTENT_TYPE, CACHE_CONTROL]);
    let chunks = stream::iter([Ok(Bytes::from(head))]).chain(upstream.bytes_stream());
    Ok((headers, slot.stream(chunks)).into_response())
}

/// Copies only the named headers.
pub fn select_headers<const N: usize>(headers: &HeaderMap, names: [HeaderName; N]) -> HeaderMap {
    names.into_iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))).collect()
}
