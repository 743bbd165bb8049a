//! Benchmarks the gateway's model proxy in each wire format.

use std::time::Instant;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::Message;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_domain::upstream::Provider;
use hangar_tests::setting;
use serde_json::json;
use tokio::process::Command;

use crate::harness::World;
use crate::harness::backend::serve;
use crate::harness::program::fresh_address;
use crate::harness::upstreams::{PROVIDERS, streamed_request, upstreams_at};
use crate::proxies::{listening, nginx};
use crate::report::{Report, in_turn};

const LONG_STREAM_BYTES: usize = 1 << 30;

pub async fn run(report: &mut Report) {
    first_byte(report).await;
    long_streams(report).await;
}

async fn first_byte(report: &mut Report) {
    let (mut world, address) = (World::new().await, format!("{}:8000", fresh_address()));
    let (key_file, url, key) =
        (world.secrets.path().join("model"), format!("http://{address}"), setting("MODEL_KEY"));
    std::fs::write(&key_file, &key).unwrap();
    let mut model = Command::new(env!("CARGO_BIN_EXE_scripted-model"));
    let _model = model
        .args(["--listen", &address, "--wait-ms", "100", "--key-file"])
        .arg(key_file)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    listening(&url).await;
    let budgets = json!({"perDispatch": 1e6, "perPersonPerDay": 1e6, "perRepositoryPerDay": 1e6}).to_string();
    world.use_upstreams(&upstreams_at(&url), &key, &[("HANGAR_MODEL_BUDGETS", budgets)]).await;
    // Signing is the costliest of Bedrock's ways to authenticate.
    for name in ["accessKeyId", "secretAccessKey"] {
        world.set_upstream_secret(Provider::Bedrock, name, "any");
    }
    let nginx = nginx(&url).await;

    for provider in PROVIDERS {
        let sandbox = world.working_on(provider, Default::default()).await;
        // The body is about the size of a CLI's first request.
        let request = streamed_request(provider, "claude-any", &"word ".repeat(12_000));
        let direct = format!("{}/{}", nginx.url, request.0.replace("bedrock/", "").replace("vertex/", "v1/"));
        let both = in_turn(100, async |ours| {
            let request = match ours {
                true => world.model_request(&sandbox, &request),
                false => {
                    sandbox.http.post(&direct).header("x-api-key", &key).bearer_auth(&key).json(&request.1)
                }
            };
            let started = Instant::now();
            let mut response = request.send().await.unwrap().error_for_status().unwrap();
            response.chunk().await.unwrap();
            let took = started.elapsed();
            response.bytes().await.unwrap();
            took
        });
        report.compare(
            &format!("Model proxy for {provider}, to the first byte of the body"),
            both.await,
            1.03,
        );
    }
}

async fn long_streams(report: &mut Report) {
    let answer = async |uri: Uri| {
        let event =
            json!({"type": "content_block_delta", "delta": {"text": "word ".repeat(200)}}).to_string();
        let (mut content_type, mut encoded) =
            ("text/event-stream", format!("data: {event}\n\n").into_bytes());
        if uri.path().starts_with("/model/") {
            (content_type, encoded) = ("application/vnd.amazon.eventstream", Vec::new());
            let payload = json!({"bytes": BASE64_STANDARD.encode(event)}).to_string();
            write_message_to(&Message::new(payload), &mut encoded).unwrap();
        }
        let chunk = Bytes::from(encoded.repeat(64));
        let chunks =
            std::iter::repeat_n(Ok::<_, String>(chunk.clone()), LONG_STREAM_BYTES.div_ceil(chunk.len()));
        ([("content-type", content_type)], Body::from_stream(futures::stream::iter(chunks)))
    };
    let mut world = World::new().await;
    world.use_upstreams(&upstreams_at(&serve(Router::new().fallback(answer)).await), "key", &[]).await;
    for provider in PROVIDERS {
        let sandbox = world.working_on(provider, Default::default()).await;
        let mut response = world
            .model_request(&sandbox, &streamed_request(provider, "claude-any", "Hello"))
            .send()
            .await
            .unwrap();
        let mut received = 0;
        while let Some(chunk) = response.chunk().await.unwrap() {
            received += chunk.len();
        }
        assert!(received >= LONG_STREAM_BYTES, "{provider} relayed only {received} bytes");
    }
    report.peak(
        "Gateway, through a model stream of 1 GiB in each format",
        world.gateway.peak_memory_mib(),
        64,
    );
}
