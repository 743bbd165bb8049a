//! One attempt to sign in with OpenID Connect. It is kept in a cookie, so that any replica can finish it.

use hangar_domain::token::random_password;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// Ties the provider's redirect to this browser.
    pub state: String,
    /// Ties the ID token to this attempt.
    pub nonce: String,
    /// The PKCE code verifier, without which the authorization code is useless.
    pub verifier: String,
    /// The path to open after signing in.
    pub next: String,
}

impl Attempt {
    pub fn new(next: &str) -> Self {
        let [state, nonce, verifier] = std::array::from_fn(|_| random_password());
        Self { state, nonce, verifier, next: next.to_owned() }
    }

    pub fn to_cookie_value(&self) -> String {
        hex::encode(serde_json::json!(self).to_string())
    }

    pub fn from_cookie_value(value: &str) -> Option<Self> {
        serde_json::from_slice(&hex::decode(value).ok()?).ok()
    }
}
