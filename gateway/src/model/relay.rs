//! One exchange with the model API. It outlives its client, since hanging up must not make a request free.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hangar_domain::spending::{Tokens, undated};
use hangar_store::gateway::AtWork;
use reqwest::RequestBuilder;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tracing::Instrument;

use super::api_headers;
use super::meter::Meter;
use super::screen::Asked;
use crate::Gateway;
use crate::refusal::Refusal;
use crate::slots::Slot;

const BACKLOG: usize = 64;
/// In seconds. They outlast a restart of the database.
const RECORD_PAUSES: [u64; 5] = [1, 4, 10, 30, 0];

type ToClient = mpsc::Sender<reqwest::Result<Bytes>>;

pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub at: AtWork,
    /// None for a request that costs nothing.
    pub model: Option<Asked>,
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
                Err(error) => drop(head.send(Err(Refusal::unreachable("the model API", error)))),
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
        // The end waits for the record, so that the next request's check sees it.
        let last = loop {
            // Hanging up stops a stream's cost. Any other answer has been paid for.
            let next = tokio::select! {
                biased;
                next = upstream.chunk() => next.transpose(),
                () = to_client.closed(), if is_stream => None,
            };
            let Some(Ok(mut chunk)) = next else { break next };
            meter.read(&chunk);
            if meter.has_stopped {
                // A client takes no event before the blank line that ends it.
                let end = chunk.split_off(chunk.len().saturating_sub("\n\n".len()));
                to_client.send_timeout(Ok(chunk), crate::CONNECT_TIMEOUT).await.ok();
                break Some(Ok(end));
            }
            // A client that does not read would keep the record back.
            if to_client.send_timeout(Ok(chunk), crate::CONNECT_TIMEOUT).await.is_err() && is_stream {
                break None;
            }
        };
        let has_more = meter.has_stopped;
        if let Some(model) = model {
            let tokens = meter.total(self.request_bytes);
            // A fallback may have answered.
            let name = meter
                .model
                .as_ref()
                .filter(|name| self.gateway.config.model_prices.lists(name))
                .unwrap_or(&model.model);
            self.record(
                &if model.is_fast { format!("{}:fast", undated(name)) } else { name.clone() },
                &tokens,
            )
            .await;
        }
        let mut next = last;
        while let Some(chunk) = next
            && to_client.send_timeout(chunk, crate::CONNECT_TIMEOUT).await.is_ok()
            && has_more
        {
            next = upstream.chunk().await.transpose();
        }
    }

    async fn record(&self, model: &str, tokens: &Tokens) {
        let Gateway { config, store, tallies, .. } = &*self.gateway;
        let (listed_as, price) = config.model_prices.of(model);
        let cost = price.cost(tokens);
        tallies.metered(listed_as, tokens, cost);
        tracing::info!(
            model,
            input = tokens.input + tokens.cache_read + tokens.cache_write,
            output = tokens.output,
            cost,
            "metered"
        );
        for pause in RECORD_PAUSES {
            match store.meter(&self.at, model, tokens, cost).await {
                Ok(()) => return,
                Err(error) => tracing::error!("a request's cost is not recorded yet: {error}"),
            }
            tokio::time::sleep(Duration::from_secs(pause)).await;
        }
    }
}
