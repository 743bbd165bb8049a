//! Relays one request to the model API, and records its cost. The task keeps running after the client disconnects,
//! because disconnecting must not make a request free.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use hangar_domain::spending::{Tokens, undated};
use hangar_domain::upstream::Provider;
use hangar_store::gateway::{AtWork, Reading};
use reqwest::Request;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tracing::Instrument;

use super::headers;
use super::meter::Meter;
use super::screen::RequestedModel;
use super::upstream::{Upstream, error_message, secrets_in};
use crate::Gateway;
use crate::refusal::Refusal;
use crate::slots::Slot;

/// How many response chunks may queue for a slow client.
const BACKLOG: usize = 64;
/// These retries take an hour, so a cost is still recorded after a long outage of the database.
const RECORD_RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(5)).with_max_times(720);
/// How long the end of a response is held back while its cost cannot be recorded. The CLI gives up on a silent stream.
const MAX_HOLD_BACK: Duration = Duration::from_secs(20);

type ToClient = mpsc::Sender<reqwest::Result<Bytes>>;

/// One request to the model API, and its response.
pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub upstream: Arc<Upstream>,
    pub at: AtWork,
    /// The model to charge for, or `None` for a free request (`count_tokens`).
    pub model: Option<RequestedModel>,
    pub _slot: Slot,
}

impl Exchange {
    pub async fn run(self, request: Request, memory: OwnedSemaphorePermit) -> Result<Response, Refusal> {
        let ((head, answered), (to_client, mut chunks)) = (oneshot::channel(), mpsc::channel(BACKLOG));
        let tracker = self.gateway.in_flight.clone();
        let exchange = async move {
            let secrets = secrets_in(&request);
            let sent = self.gateway.http.execute(request).await;
            drop(memory);
            match sent {
                Ok(response) if self.may_quote_credential(response.status()) => {
                    head.send(Err(self.refused_login(response, &secrets).await)).ok();
                }
                Ok(response) => {
                    head.send(Ok((response.status(), headers::for_sandbox(response.headers())))).ok();
                    self.relay(response, to_client).await;
                }
                Err(error) => drop(head.send(Err(unreachable(error)))),
            }
        };
        tracker.spawn(exchange.in_current_span());
        let (status, headers) = answered.await.map_err(Refusal::bad_gateway)??;
        let body = Body::from_stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)));
        Ok((status, headers, body).into_response())
    }

    fn may_quote_credential(&self, status: StatusCode) -> bool {
        self.upstream.provider() != Provider::Anthropic
            && [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status)
    }

    async fn refused_login(&self, response: reqwest::Response, secrets: &[String]) -> Refusal {
        self.upstream.forget_credential().await;
        let (name, status) = (&self.upstream.name, response.status().as_u16());
        let words = error_message(&response.bytes().await.unwrap_or_default(), secrets);
        Refusal::new(
            StatusCode::FAILED_DEPENDENCY,
            format!("the upstream {name} refused the gateway ({status}): {words}"),
        )
    }

    async fn relay(&self, mut response: reqwest::Response, to_client: ToClient) {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let mut meter = Meter::new(self.upstream.provider(), content_type.unwrap_or_default());
        // If the client disconnects, drop a stream, which stops its cost from growing. Any other response is read to its
        // end, since its usage comes only there.
        let (may_drop, mut has_client) = (meter.reports_as_it_goes(), true);
        // Hold back the end of the response until the cost is recorded, so that the budget check of the client's next
        // request includes that cost.
        let last = loop {
            let next = tokio::select! {
                biased;
                next = response.chunk() => next.transpose(),
                () = to_client.closed(), if may_drop => None,
            };
            let Some(Ok(mut chunk)) = next else { break next };
            // A client does not act on the last event while it lacks that event's last byte.
            let end = meter.read(&chunk).map(|read| chunk.split_off(read.saturating_sub(1)));
            // The timeout keeps a client that stops reading from delaying the recording of the cost.
            has_client =
                has_client && to_client.send_timeout(Ok(chunk), crate::CONNECT_TIMEOUT).await.is_ok();
            if end.is_some() || (may_drop && !has_client) {
                break end.map(Ok);
            }
        };
        if let Some(model) = self.model.as_ref().filter(|_| response.status().is_success()) {
            let tokens = meter.total(model.input_bytes);
            // A fallback model may have answered, so charge for the model that the response names, if that has a price.
            let name = meter.model().filter(|name| self.upstream.prices.lists(name)).unwrap_or(&model.model);
            let name = if meter.is_fast().unwrap_or(model.is_fast) {
                format!("{}:fast", undated(name))
            } else {
                name.into()
            };
            let recording = record(self.gateway.clone(), self.upstream.clone(), self.at, name, tokens);
            tokio::time::timeout(MAX_HOLD_BACK, self.gateway.in_flight.spawn(recording.in_current_span()))
                .await
                .ok();
        }
        let mut next = last.filter(|_| has_client);
        while let Some(chunk) = next
            && to_client.send_timeout(chunk, crate::CONNECT_TIMEOUT).await.is_ok()
            && meter.has_stopped()
        {
            next = response.chunk().await.transpose();
        }
    }
}

/// The CLI waits for a 502 to pass, and a certificate that is not trusted never does.
fn unreachable(error: reqwest::Error) -> Refusal {
    let mut refusal = Refusal::unreachable("the model API", error);
    if refusal.message.contains("invalid peer certificate") {
        refusal.status = StatusCode::FAILED_DEPENDENCY;
        refusal.message += "; to trust a private authority, set gateway.caConfigMap";
    }
    refusal
}

/// Records a request's tokens and cost in the metrics, the log and the database.
async fn record(gateway: Arc<Gateway>, upstream: Arc<Upstream>, at: AtWork, model: String, tokens: Tokens) {
    let (model, tokens) = (&*model, &tokens);
    let Gateway { store, metrics, .. } = &*gateway;
    let (listed_as, price) = upstream.prices.of(model);
    let cost = price.cost(tokens);
    metrics.record_usage(listed_as, tokens, cost);
    tracing::info!(
        upstream = upstream.name,
        model,
        input = tokens.input + tokens.cache_read + tokens.cache_write,
        output = tokens.output,
        cost,
        "metered"
    );
    let reading = Reading::new(&at, model, tokens, cost, upstream.prices.lacks(model));
    let recorded = (|| store.record_reading(&reading))
        .retry(RECORD_RETRIES)
        .when(hangar_store::Error::is_transient)
        .notify(|error, _| tracing::warn!("a request's cost is not recorded yet: {error}"))
        .await;
    if let Err(error) = recorded {
        tracing::error!(model, cost, "a request's cost is missing from the usage and the budgets: {error}");
    }
}
