//! Tests the gateway's upstreams. Each rule is tried in every wire format.

mod credentials;
mod official_sdks;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use futures::StreamExt;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::upstream::Provider;
use hangar_tests::{assert_contains, eventually_equal, setting};
use serde_json::{Value, json};

use crate::checkups::checkup;
use crate::harness::backend::serve;
use crate::harness::upstreams::{PROVIDERS, name_of, streamed_request, upstreams_at};
use crate::harness::{Sandbox, World};

/// An upstream that records each request, and gives whatever answer the test has set.
#[derive(Clone)]
struct Recorder {
    url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    answer: Arc<Mutex<(StatusCode, String)>>,
}

impl Recorder {
    async fn start() -> Self {
        let answer = Arc::new(Mutex::new((StatusCode::OK, "{}".into())));
        let recorder = Self { url: String::new(), requests: Arc::default(), answer };
        let shared = recorder.clone();
        let record = async move |uri: Uri, headers: HeaderMap, body: String| {
            let headers = Value::from_iter(
                headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())),
            );
            shared
                .requests
                .lock()
                .unwrap()
                .push(json!({"target": uri.to_string(), "headers": headers, "body": body}));
            let (status, body) = shared.answer.lock().unwrap().clone();
            // Google's library takes a token only from a server that says this.
            (status, [("metadata-flavor", "Google")], body)
        };
        Self { url: serve(Router::new().fallback(record)).await, ..recorder }
    }

    fn last(&self) -> Value {
        self.requests.lock().unwrap().last().unwrap().clone()
    }
}

/// Returns `STATUS BODY`.
async fn send(request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
}

async fn ask(world: &World, sandbox: &Sandbox, provider: Provider, model: &str) -> String {
    send(world.model_request(sandbox, &streamed_request(provider, model, "Hello"))).await
}

#[tokio::test]
async fn each_format_is_screened_metered_priced_and_stopped_by_a_budget() {
    let mut world = World::new().await;
    let mut upstreams = upstreams_at(&setting("MODEL_URL"));
    upstreams["vertex"]["prices"] = json!({"claude-small": {"input": 2e6, "output": 0}});
    let prices = ("HANGAR_MODEL_PRICES", json!({"claude-small": {"input": 1e6, "output": 0}}).to_string());
    let budgets = ("HANGAR_MODEL_BUDGETS", json!({"perDispatch": 1}).to_string());
    world.use_upstreams(&upstreams, &setting("MODEL_KEY"), &[prices, budgets]).await;
    for provider in PROVIDERS {
        let class = SandboxSettings { allow_models: vec!["claude-small".into()], ..Default::default() };
        let sandbox = world.working_on(provider, class).await;
        assert_contains(
            ask(&world, &sandbox, provider, "claude-large").await,
            "claude-large is not in the SandboxClass's",
        );
        let mut searching = streamed_request(provider, "claude-small", "Hello");
        searching.1["tools"] = json!([{"type": "web_search"}]);
        assert_contains(
            send(world.model_request(&sandbox, &searching)).await,
            "web_search would run at the provider",
        );
        for other in PROVIDERS.into_iter().filter(|other| *other != provider) {
            assert_contains(
                ask(&world, &sandbox, other, "claude-small").await,
                &format!("takes requests for {provider}"),
            );
        }

        assert!(ask(&world, &sandbox, provider, "claude-small").await.starts_with("200 "), "{provider}");
        let usage = "SELECT model, requests, cost = input * {price} AND input > 0, output > 0, unpriced_requests FROM model_usage";
        let usage = usage.replace("{price}", if provider == Provider::Vertex { "2" } else { "1" });
        assert_eq!(
            world.database.read(&format!("{usage} WHERE session_id = '{}'", sandbox.session)).await,
            "claude-small 1 t t 0"
        );
        let spent = ask(&world, &sandbox, provider, "claude-small").await;
        assert!(
            spent.starts_with("402") && spent.contains("hangar: this dispatch has spent its budget"),
            "{spent}"
        );
    }
}

#[tokio::test]
async fn a_sandbox_chooses_no_region_project_account_or_operation() {
    let (mut world, recorder) = (World::new().await, Recorder::start().await);
    let mut upstreams = upstreams_at(&recorder.url);
    upstreams["openai"]["url"] = json!(format!("{}/openai/v1/?api-version=preview", recorder.url));
    upstreams["openai"]["authHeader"] = json!("api-key");
    world.use_upstreams(&upstreams, "the-providers-key", &[]).await;
    for (provider, target, header) in [
        (
            Provider::Bedrock,
            "/model/eu.anthropic.claude-a-v1%3A0/invoke-with-response-stream",
            "authorization",
        ),
        (
            Provider::Vertex,
            "/v1/projects/ours/locations/eu-central-1/publishers/anthropic/models/claude-a:streamRawPredict",
            "authorization",
        ),
        (Provider::OpenAI, "/openai/v1/responses?api-version=preview", "api-key"),
    ] {
        let sandbox = world.working_on(provider, Default::default()).await;
        let (path, body) = streamed_request(provider, "claude-a", "Hello");
        let mut request = world.model_request(&sandbox, &(format!("{path}?project=theirs"), body.clone()));
        for name in
            ["openai-project", "x-goog-user-project", "x-amzn-bedrock-service-tier", "x-codex-exclude"]
        {
            request = request.header(name, "theirs");
        }
        assert_eq!(send(request).await, "200 {}");
        let arrived = recorder.last();
        assert_eq!(arrived["target"], target);
        assert!(arrived["headers"][header].is_string(), "{arrived}");
        for unwanted in ["theirs", sandbox.token.agent_token().expose()] {
            assert!(!arrived.to_string().contains(unwanted), "{arrived}");
        }
        let other = world.model_request(&sandbox, &(format!("{path}/cancel"), body));
        assert_contains(send(other).await, "404 ");
    }
    assert_eq!(recorder.requests.lock().unwrap().len(), 3);
}

#[tokio::test]
async fn a_response_is_charged_in_full_although_its_client_has_left_before_the_usage() {
    let mut world = World::new().await;
    let has_left = Arc::new(tokio::sync::Notify::new());
    let shared = has_left.clone();
    let answer = async move || {
        let usage = json!({"input_tokens": 10, "output_tokens": 90_000});
        let end = async move {
            shared.notified().await;
            json!({"type": "response.completed", "response": {"usage": usage}})
        };
        let events =
            futures::stream::iter([json!({"type": "response.created"})]).chain(futures::stream::once(end));
        let lines = events.map(|event| Ok::<_, String>(format!("data: {event}\n\n")));
        ([("content-type", "text/event-stream")], Body::from_stream(lines))
    };
    world.use_upstreams(&upstreams_at(&serve(Router::new().fallback(answer)).await), "key", &[]).await;
    let sandbox = world.working_on(Provider::OpenAI, Default::default()).await;
    drop(
        world
            .model_request(&sandbox, &streamed_request(Provider::OpenAI, "any", "Hello"))
            .send()
            .await
            .unwrap(),
    );
    tokio::time::sleep(Duration::from_millis(300)).await;
    has_left.notify_one();
    eventually_equal("10 90000", async || world.database.read("SELECT input, output FROM model_usage").await)
        .await;
}

#[tokio::test]
async fn a_response_is_priced_by_the_tier_that_served_it_or_else_by_the_one_that_was_asked_for() {
    let (mut world, recorder) = (World::new().await, Recorder::start().await);
    world.use_upstreams(&upstreams_at(&recorder.url), "key", &[]).await;
    for (asked, served, priced_as) in [
        ("priority", json!("priority"), "any:fast"),
        ("priority", json!("default"), "any"),
        ("priority", Value::Null, "any:fast"),
        ("auto", json!("priority"), "any:fast"),
        ("auto", json!("ultrafast"), "any:fast"),
        ("auto", Value::Null, "any"),
    ] {
        let sandbox = world.working_on(Provider::OpenAI, Default::default()).await;
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        recorder.answer.lock().unwrap().1 = json!({"service_tier": served, "usage": usage}).to_string();
        let mut request = streamed_request(Provider::OpenAI, "any", "Hello");
        request.1["service_tier"] = json!(asked);
        send(world.model_request(&sandbox, &request)).await;
        let model = format!("SELECT model FROM model_usage WHERE session_id = '{}'", sandbox.session);
        assert_eq!(world.database.read(&model).await, priced_as, "{asked} served as {served}");
    }
}

#[tokio::test]
async fn an_estimate_counts_all_of_a_requests_text_and_only_part_of_an_image() {
    let (mut world, recorder) = (World::new().await, Recorder::start().await);
    world.use_upstreams(&upstreams_at(&recorder.url), "key", &[]).await;
    let data = format!("data:image/png;base64,{}", "A".repeat(300_000));
    for (content, thousands) in [
        (json!({"type": "input_image", "image_url": data}), "10"),
        (json!({"type": "input_text", "text": data}), "100"),
    ] {
        let sandbox = world.working_on(Provider::OpenAI, Default::default()).await;
        let mut request = streamed_request(Provider::OpenAI, "any", "Hello");
        request.1["input"] = json!([{"role": "user", "content": [content]}]);
        send(world.model_request(&sandbox, &request)).await;
        let input = format!("SELECT input / 1000 FROM model_usage WHERE session_id = '{}'", sandbox.session);
        assert_eq!(world.database.read(&input).await, thousands);
    }
}

#[tokio::test]
async fn a_gateway_from_before_upstreams_serves_only_the_default_one() {
    let world = World::new().await;
    world.working_on(Provider::Anthropic, Default::default()).await;
    let ask = "SELECT gateway_model_access(agent_token_hash, '{}')::text FROM sandboxes";
    assert_contains(world.database.read(ask).await, "this gateway is too old");
    world.database.read("UPDATE sandboxes SET settings = settings - 'agents'").await;
    assert_contains(world.database.read(ask).await, "\"Ok\"");
}

#[tokio::test]
async fn the_doctor_checks_each_upstream_without_a_request_that_costs() {
    let mut world = World::new().await;
    world.use_upstreams(&upstreams_at(&setting("MODEL_URL")), &setting("MODEL_KEY"), &[]).await;
    let lines = checkup(&world, "gateway").await;
    assert_contains(&lines, "WARN  model key: the gateway lacks the model key");
    for provider in PROVIDERS {
        assert_contains(&lines, &format!("ok    upstream {}: the model API accepts", name_of(provider)));
        world.set_upstream_secret(provider, "key", "wrong");
    }
    let lines = checkup(&world, "gateway").await;
    for name in PROVIDERS.map(name_of) {
        let (start, remedy) =
            (format!("FAIL  upstream {name}"), format!("model.upstreams.{name}.secretName"));
        assert!(
            lines.lines().any(|line| line.starts_with(&start) && line.contains(&remedy)),
            "{name} in {lines}"
        );
    }
}
