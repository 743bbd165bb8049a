//! Sends a signed webhook with GitHub's headers, as a forge does.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;

pub async fn send(url: &str, secret: &str, kind: &str, body: String) -> (u16, Value) {
    let signature = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&body).finalize();
    let request = reqwest::Client::new()
        .post(url)
        .header("x-github-event", kind)
        .header("x-github-delivery", crate::unique("delivery"));
    let request =
        request.header("x-hub-signature-256", format!("sha256={}", hex::encode(signature.into_bytes())));
    let response = request.body(body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}
