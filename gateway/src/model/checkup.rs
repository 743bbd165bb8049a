//! Checks an upstream for `hangar-operator doctor`, with requests that cost nothing.

use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use hangar_domain::checkup::Finding;
use hangar_domain::upstream::Provider;
use serde_json::{Value, json};

use super::operation::Operation;
use super::upstream::{Upstream, error_message, secrets_in};
use crate::Gateway;
use crate::refusal::Refusal;

const TIMEOUT: Duration = Duration::from_secs(20);
/// Counting tokens is free, and needs the name of any current model.
const ANY_MODEL: &str = "claude-haiku-5-5";
/// The model that Claude Code uses for its own small requests on Bedrock and on Vertex AI.
const BEDROCK_MODEL: &str = "claude-haiku-4-5-20251001-v1:0";
const VERTEX_MODEL: &str = "claude-haiku-4-5@20251001";

struct Answer {
    status: StatusCode,
    words: String,
    /// True if the answer shows that the credential was accepted.
    is_accepted: bool,
}

pub async fn examine(gateway: &Gateway, upstream: &Upstream) -> Finding {
    let (subject, values) = match upstream.is_default() {
        true => ("model key".into(), "model".into()),
        false => (format!("upstream {}", upstream.name), format!("model.upstreams.{}", upstream.name)),
    };
    let (subject, values): (&String, &String) = (&subject, &values);
    let new_key = format!("put a working key in the Secret that {values}.secretName names");
    let (credential, refused, address) = match upstream.provider() {
        Provider::Anthropic => (
            "it",
            format!("{new_key}, and check {values}.authHeader"),
            "a Messages API's address, without /v1",
        ),
        Provider::OpenAI => {
            ("its key", format!("{new_key}, and check {values}.authHeader"), "a Responses API's address")
        }
        Provider::Bedrock => (
            "its credential",
            format!(
                "check {values}.secretName or the pod's role, which needs bedrock:InvokeModel and bedrock:InvokeModelWithResponseStream"
            ),
            "Bedrock's runtime endpoint",
        ),
        Provider::Vertex => (
            "its credential",
            format!(
                "check {values}.secretName or the pod's identity, which needs the role roles/aiplatform.user in the project"
            ),
            "Vertex AI's endpoint, and check its project and region",
        ),
    };
    let Answer { status, words, is_accepted } = match probe(gateway, upstream).await {
        Ok(answer) => answer,
        Err(Refusal { status: StatusCode::BAD_GATEWAY, message }) => {
            return Finding::failed(
                subject,
                message,
                &format!("check {values}.url, gateway.proxy and gateway.caConfigMap"),
            );
        }
        Err(refusal) if upstream.is_default() && gateway.upstreams.len() > 1 => {
            return Finding::warning(
                subject,
                refusal,
                &format!("have every SandboxClass name another upstream, or {new_key}"),
            );
        }
        Err(refusal) => {
            return Finding::failed(
                subject,
                refusal,
                if upstream.is_default() { &new_key } else { &refused },
            );
        }
    };
    let found = format!("the model API answered {status}: {words}");
    match status.as_u16() {
        401 | 403 => Finding::failed(subject, found, &refused),
        400 | 402 | 429
            if status == 402
                || ["credit", "usage limits", "current quota"].iter().any(|sign| words.contains(sign)) =>
        {
            Finding::failed(subject, found, "add credit, or raise the limit, at the provider")
        }
        _ if is_accepted => Finding::passed(subject, format!("the model API accepts {credential}")),
        200..400 | 404 | 405 => Finding::failed(subject, found, &format!("set {values}.url to {address}")),
        _ => Finding::warning(
            subject,
            format!("it could not be tested, since {found}"),
            &format!("check {values}.url, or run a turn"),
        ),
    }
}

async fn probe(gateway: &Gateway, upstream: &Upstream) -> Result<Answer, Refusal> {
    let hello = |model| json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});
    let send = async |operation, body| ask(gateway, upstream, operation, body).await;
    match upstream.provider() {
        Provider::Anthropic => match send(Operation::CountTokens, hello(ANY_MODEL)).await? {
            // Some model gateways cannot count tokens. An empty request costs nothing, and shows if the API is there.
            Answer { status: StatusCode::NOT_FOUND, .. } => send(Operation::Messages, json!({})).await,
            answer => Ok(answer),
        },
        Provider::Vertex => send(Operation::VertexCountTokens, hello(VERTEX_MODEL)).await,
        Provider::Bedrock => {
            send(Operation::BedrockInvoke { id: BEDROCK_MODEL.into(), is_stream: true }, json!({})).await
        }
        Provider::OpenAI => send(Operation::Responses, json!({})).await,
    }
}

async fn ask(
    gateway: &Gateway,
    upstream: &Upstream,
    operation: Operation,
    body: Value,
) -> Result<Answer, Refusal> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    let headers = super::headers::for_upstream(upstream.provider(), &headers);
    let mut request = upstream.request(&operation, None, headers, body.to_string().into()).await?;
    *request.timeout_mut() = Some(TIMEOUT);
    let secrets = secrets_in(&request);
    let response =
        gateway.http.execute(request).await.map_err(|error| Refusal::unreachable("the model API", error))?;
    let (status, body) = (response.status(), response.bytes().await.unwrap_or_default());
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_accepted = match operation {
        Operation::CountTokens | Operation::VertexCountTokens => {
            status.is_success() && answer["input_tokens"].is_u64()
        }
        Operation::Messages => false,
        // These providers look at a request's body only after they have accepted its credential.
        _ => matches!(status.as_u16(), 400 | 422) && answer.is_object(),
    };
    Ok(Answer { status, words: error_message(&body, &secrets), is_accepted })
}
