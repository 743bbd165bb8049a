//! The server's companion API. Every call is safe to repeat, so each is retried until it is answered.

use std::time::Duration;

use hangar_domain::companion::{
    Assignment, CLAIM_WAIT_SECONDS, EventBatch, EventReceipt, Finish, Join, OutsideChange, Turn,
};
use hangar_domain::ids::DispatchId;
use hangar_domain::outcome::Cause;
use hangar_domain::token::CompanionToken;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(CLAIM_WAIT_SECONDS + 15);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Api {
    http: reqwest::Client,
    base: String,
    token: CompanionToken,
}

#[derive(Deserialize)]
struct Problem {
    reason: String,
    detail: String,
}

impl Api {
    pub fn new(url: &Url, token: &CompanionToken) -> reqwest::Result<Self> {
        let http =
            reqwest::Client::builder().no_proxy().connect_timeout(LONGEST_PAUSE).timeout(TIMEOUT).build()?;
        Ok(Self {
            http,
            base: format!("{}/companion/v1", url.as_str().trim_end_matches('/')),
            token: token.clone(),
        })
    }

    pub async fn join(&self, isolated: bool) -> Result<Assignment, Cause> {
        self.call("join", &Join { isolated }).await
    }

    pub async fn check_base(&self) -> Result<(), Cause> {
        self.call("check-base", &()).await
    }

    pub async fn fail(&self, cause: &Cause) -> Result<(), Cause> {
        self.call("fail", cause).await
    }

    pub async fn next_turn(&self) -> Result<Turn, Cause> {
        loop {
            if let Some(turn) = self.call("claim", &()).await? {
                return Ok(turn);
            }
        }
    }

    pub async fn add_events(&self, dispatch: DispatchId, batch: &EventBatch) -> Result<EventReceipt, Cause> {
        self.call(&format!("dispatches/{dispatch}/events"), batch).await
    }

    /// Gives the brief, with the news added.
    pub async fn note_change(&self, dispatch: DispatchId, change: &OutsideChange) -> Result<String, Cause> {
        self.call(&format!("dispatches/{dispatch}/outside-change"), change).await
    }

    pub async fn finish(&self, dispatch: DispatchId, report: &Finish) -> Result<(), Cause> {
        self.call(&format!("dispatches/{dispatch}/finish"), report).await
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Cause> {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.attempt(path, body).await {
                Ok(answer) => return answer,
                Err(error) => tracing::warn!("will call the server again: {:#}", anyhow::Error::new(error)),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn attempt<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> reqwest::Result<Result<T, Cause>> {
        let request = self.http.post(format!("{}/{path}", self.base)).bearer_auth(self.token.expose());
        let response = request.json(body).send().await?;
        if response.status().is_client_error() {
            let Problem { reason, detail } = response.json().await?;
            return Ok(Err(Cause::new(&reason, detail)));
        }
        response.error_for_status()?.json().await.map(Ok)
    }
}
