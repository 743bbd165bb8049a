//! Relays one request to the model API, and records its cost. The task keeps running after the client disconnects,
//! because disconnecting must not make a request free.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use hangar_domain::spending::{Tokens, undated};
use hangar_store::gateway::AtWork;
use reqwest::RequestBuilder;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tracing::Instrument;

use super::api_headers;
use super::meter::Meter;
use super::screen::RequestedModel;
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
    pub at: AtWork,
    /// The model to charge for, or `None` for a free request (`count_tokens`).
    pub model: Option<RequestedModel>,
    pub request_bytes: usize,
    pub _slot: Slot,
}

impl Exchange {
    pub async fn run(
        self,
        request: RequestBuilder,
        memory: OwnedSemaphorePermit,
    ) -> Result<Response, Refusal> {
        let ((head, answered), (to_client, mut chunks)) = (oneshot::channel(), mpsc::channel(BACKLOG));
        let tracker = self.gateway.in_flight.clone();
        let exchange = async move {
            let sent = request.send().await;
            drop(memory);
            match sent {
                Ok(upstream) => {
                    let headers = api_headers(
                        upstream.headers(),
                        &["content-type", "request-id", "retry-after", "x-should-retry"],
                    );
                    head.send(Ok((upstream.status(), headers))).ok();
                    self.relay(upstream, to_client).await;
                }
                Err(error) => drop(head.send(Err(unreachable(error)))),
            }
        };
        tracker.spawn(exchange.in_current_span());
        let (status, headers) = answered.await.map_err(Refusal::bad_gateway)??;
        let body = Body::from_stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)));
        Ok((status, headers, body).into_response())
    }

    async fn relay(&self, mut upstream: reqwest::Response, to_client: ToClient) {
        let is_stream = upstream
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let (mut meter, model) =
            (Meter::new(is_stream), self.model.as_ref().filter(|_| upstream.status().is_success()));
        // Hold back the end of the response until the cost is recorded, so that the budget check of the client's next
        // request includes that cost.
        let last = loop {
            // If the client disconnects, drop a stream, which stops its cost from growing. A response that is not
            // streamed is already paid for, so keep reading it to get its usage.
            let next = tokio::select! {
                biased;
                next = upstream.chunk() => next.transpose(),
                () = to_client.closed(), if is_stream => None,
            };
            let Some(Ok(mut chunk)) = next else { break next };
            meter.read(&chunk);
            if meter.has_stopped {
                // Hold back the blank line that ends the last event. A client does not act on an event before that
                // line.
                let end = chunk.split_off(chunk.len().saturating_sub("\n\n".len()));
                to_client.send_timeout(Ok(chunk), crate::CONNECT_TIMEOUT).await.ok();
                break Some(Ok(end));
            }
            // The timeout keeps a client that stops reading from delaying the recording of the cost.
            if to_client.send_timeout(Ok(chunk), crate::CONNECT_TIMEOUT).await.is_err() && is_stream {
                break None;
            }
        };
        let has_more = meter.has_stopped;
        if let Some(model) = model {
            let tokens = meter.total(self.request_bytes);
            // A fallback model may have answered, so charge for the model that the response names, if that has a price.
            let name = meter
                .model
                .as_ref()
                .filter(|name| self.gateway.config.model_prices.lists(name))
                .unwrap_or(&model.model);
            let name = if model.is_fast { format!("{}:fast", undated(name)) } else { name.clone() };
            let recording = record(self.gateway.clone(), self.at, name, tokens).in_current_span();
            tokio::time::timeout(MAX_HOLD_BACK, self.gateway.in_flight.spawn(recording)).await.ok();
        }
        let mut next = last;
        while let Some(chunk) = next
            && to_client.send_timeout(chunk, crate::CONNECT_TIMEOUT).await.is_ok()
            && has_more
        {
            next = upstream.chunk().await.transpose();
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
async fn record(gateway: Arc<Gateway>, at: AtWork, model: String, tokens: Tokens) {
    let (model, tokens) = (&*model, &tokens);
    let Gateway { config, store, metrics, .. } = &*gateway;
    let (listed_as, price) = config.model_prices.of(model);
    let cost = price.cost(tokens);
    metrics.record_usage(listed_as, tokens, cost);
    tracing::info!(
        model,
        input = tokens.input + tokens.cache_read + tokens.cache_write,
        output = tokens.output,
        cost,
        "metered"
    );
    let recorded = (|| store.meter_as(&at, model, tokens, cost, config.model_prices.lacks(model)))
        .retry(RECORD_RETRIES)
        .when(hangar_store::Error::is_transient)
        .notify(|error, _| tracing::warn!("a request's cost is not recorded yet: {error}"))
        .await;
    if let Err(error) = recorded {
        tracing::error!(model, cost, "a request's cost is missing from the usage and the budgets: {error}");
    }
}
