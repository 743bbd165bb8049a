//! Authenticates to Vertex AI: with a service account's key, or with the pod's workload identity.

use std::path::PathBuf;

use google_cloud_auth::credentials::service_account::AccessSpecifier;
use google_cloud_auth::credentials::{AccessTokenCredentials, mds, service_account};
use tokio::sync::Mutex;

use super::{read_key, unusable};
use crate::refusal::Refusal;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub struct Login {
    /// The folder with the Secret's file, if there is a Secret.
    secret: Option<PathBuf>,
    /// The source of tokens, which renews them by itself, and the key that it was made from.
    source: Mutex<Option<(Option<String>, AccessTokenCredentials)>>,
}

impl Login {
    pub fn new(secret: Option<PathBuf>) -> Self {
        Self { secret, source: Mutex::default() }
    }

    pub async fn token(&self) -> Result<String, Refusal> {
        let key = match &self.secret {
            Some(folder) => Some(read_key(&folder.join("key"), "the service account's key").await?),
            None => None,
        };
        let source = match &mut *self.source.lock().await {
            Some((made_from, source)) if *made_from == key => source.clone(),
            stale => stale.insert((key.clone(), source_of_tokens(key.as_deref())?)).1.clone(),
        };
        let (is_transient, why) =
            match tokio::time::timeout(crate::CONNECT_TIMEOUT, source.access_token()).await {
                Ok(Ok(token)) => return Ok(token.token),
                Ok(Err(error)) => (error.is_transient(), anyhow::Error::new(error).root_cause().to_string()),
                Err(_) => (true, "it took too long".into()),
            };
        // The source would go on giving the same error.
        self.forget().await;
        let whose = if key.is_some() { "the service account's key" } else { "the pod's workload identity" };
        let message = format!("the gateway got no Google token for {whose}: {why}");
        Err(if is_transient { Refusal::bad_gateway(message) } else { unusable(message) })
    }

    pub async fn forget(&self) {
        self.source.lock().await.take();
    }
}

fn source_of_tokens(key: Option<&str>) -> Result<AccessTokenCredentials, Refusal> {
    let Some(key) = key else {
        return mds::Builder::default()
            .with_scopes([SCOPE])
            .build_access_token_credentials()
            .map_err(unusable);
    };
    // A parser's own message could quote the key.
    let malformed = || unusable("the upstream's Secret does not hold a service account's key as JSON");
    service_account::Builder::new(serde_json::from_str(key).map_err(|_| malformed())?)
        .with_access_specifier(AccessSpecifier::from_scopes([SCOPE]))
        .build_access_token_credentials()
        .map_err(|_| malformed())
}
