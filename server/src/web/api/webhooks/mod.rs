//! Receives webhooks from a forge. A signature proves only that the forge sent the webhook. The gateway later asks
//! the forge whether the sender may start a job, and what has happened on a pull request.

mod gitlab;
mod payload;
#[cfg(test)]
mod properties;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use hangar_domain::commit::CommitId;
use hangar_domain::forge::Trigger;
use hangar_domain::reason::Reason;
use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::compute;
use crate::problem::{Path, Problem};
use crate::web::Web;
use crate::web::limits::normalise_name;

/// Far larger than any event about an issue. The event for a large push may exceed it, but a push never starts a job.
const MAX_BYTES: usize = 5 * 1024 * 1024;

#[derive(Serialize, ToSchema)]
pub struct Receipt {
    /// Why the webhook was ignored. Null if it was queued for the gateway to process.
    ignored: Option<String>,
}

/// What a webhook says, whichever forge sent it.
struct Webhook {
    /// The pull requests that it is about, by their numbers or by their head commit.
    pulls: Vec<i64>,
    head: Option<String>,
    /// `Err` says why it asks for no job.
    trigger: Result<Trigger, &'static str>,
}

/// Receive a webhook from GitHub, GitLab or Gitea.
///
/// It must be signed with the webhook secret of the forge credential that the path names. GitLab sends that secret
/// itself, in `X-Gitlab-Token`.
#[utoipa::path(post, path = "/api/webhooks/{credential}", operation_id = "receive_webhook", security(()),
    params(("credential" = String, Path), ("X-Hub-Signature-256" = Option<String>, Header),
        ("X-GitHub-Event" = Option<String>, Header), ("X-Gitlab-Token" = Option<String>, Header)),
    request_body = Object, responses((status = 202, body = Receipt)))]
pub async fn receive(
    State(web): State<Web>,
    Path(credential): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Receipt>), Problem> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let unsigned = || {
        Problem::new(Reason::BadSignature, "the webhook is not signed with this credential's webhook secret")
    };
    let secret = secret_of(&web, &credential).await.ok_or_else(unsigned)?;
    let body = axum::body::to_bytes(body, MAX_BYTES).await;
    let body = body.map_err(|_| Problem::new(Reason::WebhookTooLarge, "a webhook is limited to 5 MiB"))?;
    // For a form-encoded webhook, Gitea signs only the `payload` field, while GitHub signs the whole body.
    let field = url::form_urlencoded::parse(&body).next().filter(|(name, _)| name == "payload");
    let json = field.as_ref().map_or(&*body, |(_, value)| value.as_bytes());
    // Comparing digests takes the same time however much of a guess is right.
    let is_gitlab = Sha256::digest(header("x-gitlab-token")) == Sha256::digest(&secret);
    if !is_gitlab
        && ![&*body, json].iter().any(|signed| is_signed(signed, &secret, header("x-hub-signature-256")))
    {
        return Err(unsigned());
    }
    let event: Value = serde_json::from_slice(json)
        .map_err(|error| Problem::new(Reason::InvalidRequest, format!("the webhook is not JSON: {error}")))?;
    let path = normalise_name(if is_gitlab { gitlab::path(&event) } else { payload::path(&event) });
    let mentions = web.store.forge_mentions(&credential, &path).await?;
    let Webhook { pulls, head, trigger } = compute::run(|| match is_gitlab {
        true => gitlab::read(&event, &mentions),
        false => payload::read(header("x-github-event"), &event, &mentions),
    })
    .await;
    let head = head.filter(|head| head.parse::<CommitId>().is_ok());
    let decides_reviews = match pulls.is_empty() && head.is_none() {
        true => None,
        false => web.store.note_activity(&credential, &path, &pulls, head.as_deref()).await?,
    };
    let ignored = match trigger {
        Ok(trigger) if decides_reviews != Some(true) => {
            web.store.note_trigger(&credential, &path, &trigger).await?
        }
        other => other.err().map(Into::into),
    };
    let ignored = ignored.filter(|_| decides_reviews.is_none());
    Ok((StatusCode::ACCEPTED, Json(Receipt { ignored })))
}

pub async fn secret_of(web: &Web, credential: &str) -> Option<String> {
    credential
        .bytes()
        .all(|letter| letter.is_ascii_alphanumeric() || b"-_".contains(&letter))
        .then_some(())?;
    let secret = tokio::fs::read_to_string(web.webhook_secrets.join(credential)).await.ok()?;
    Some(secret.trim().to_owned()).filter(|secret| !secret.is_empty())
}

fn is_signed(body: &[u8], secret: &str, signature: &str) -> bool {
    let signature =
        signature.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok()).unwrap_or_default();
    Hmac::<Sha256>::new_from_slice(secret.as_bytes())
        .is_ok_and(|mac| mac.chain_update(body).verify_slice(&signature).is_ok())
}
