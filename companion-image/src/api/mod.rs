//! A client for the server's companion API. Every call is idempotent, so calls are retried until the server answers.

pub mod console;
mod files;
pub mod inbox;
mod previews;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use hangar_domain::ability::Ability;
use hangar_domain::command::Command;
use hangar_domain::companion::{
    Assignment, Attach, CLAIM_WAIT_SECONDS, EventBatch, EventReceipt, Finish, Grant, Hello, Join,
    JoinRequest, LateSave, OutsideChange, Rotate, Sessions, Turn, TurnState, Welcome,
};
use hangar_domain::diff::BranchDiff;
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::mask::Mask;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::token::CompanionToken;
use reqwest::{ClientBuilder, RequestBuilder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(CLAIM_WAIT_SECONDS + 15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FAIL_TIMEOUT: Duration = Duration::from_secs(10);
const UNTIL_ANSWERED: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
/// A bug in the server does not go away by itself. A few retries are worthwhile, since another replica may answer.
const AFTER_A_BUG: ExponentialBuilder = UNTIL_ANSWERED.with_max_times(4);

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    base: String,
    token: CompanionToken,
    /// When a call last had to be repeated because the server or its database did not answer.
    last_outage: Rc<Cell<Option<Instant>>>,
    /// Applies to all the JSON that is sent, and so to consoles, replies, diffs and messages.
    pub mask: Mask,
}

/// The body of an error response from the server.
#[derive(Deserialize)]
struct Problem {
    reason: String,
    detail: String,
}

/// A 404 with no reason. An earlier release's server answers so for a route that it lacks, and so may a proxy.
#[derive(Debug, thiserror::Error)]
#[error("the answer was 404 Not Found")]
struct NoRoute;

impl Api {
    pub fn new(client: ClientBuilder, url: &Url, token: &CompanionToken) -> reqwest::Result<Self> {
        Ok(Self {
            http: client.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build()?,
            base: format!("{}/companion/v1", url.as_str().trim_end_matches('/')),
            token: token.clone(),
            last_outage: Rc::default(),
            mask: Mask::default(),
        })
    }

    /// Registers a local companion's process. This call is not retried, so that a wrong URL is reported at once.
    pub async fn hello(&self, hello: Hello) -> anyhow::Result<Welcome> {
        parse(&Self::attempt(self.post("hello").json(&hello)).await??).map_err(Into::into)
    }

    pub async fn sessions(&self, hello: Hello) -> Result<Sessions, Cause> {
        self.call("sessions", &hello).await
    }

    /// Starts serving a session on a local companion. Returns a client with a new token for that session alone.
    pub async fn attach(&self, session: SessionId) -> Result<Self, Cause> {
        let token = CompanionToken::generate();
        self.call::<()>("attach", &Attach { session, token: token.expose().into() }).await?;
        Ok(Self { token, ..self.clone() })
    }

    /// Replaces the pod's first token, which the agent could read in the environment of a `kubectl exec`, with one that
    /// only this process knows.
    pub async fn rotate(&self) -> Self {
        let token = CompanionToken::generate();
        // A refusal is ignored: if the rotation succeeded and its response was lost, the retry is refused too. The next
        // call shows whether the new token works.
        self.call::<()>("rotate", &Rotate { token: token.expose().into() }).await.ok();
        Self { token, ..self.clone() }
    }

    /// Declares this build's abilities and the result of the isolation check. Returns the sandbox's assignment, or
    /// `None` while the sandbox waits in a warm pool.
    pub async fn join(&self, isolated: bool) -> Result<Option<Assignment>, Cause> {
        self.call("join", &JoinRequest { join: Join { isolated }, abilities: Some(Ability::names()) }).await
    }

    pub async fn show_setup(&self, output: &str) -> Result<(), Cause> {
        self.call("setup", &output).await
    }

    /// Returns the session's checkpoint, or no bytes if it has none.
    pub async fn load_checkpoint(&self) -> Result<Bytes, Cause> {
        self.send(|| self.post("checkpoint/load")).await
    }

    pub async fn save_checkpoint(&self, content: Bytes) -> Result<(), Cause> {
        self.send(|| self.post("checkpoint/save").body(content.clone())).await.map(drop)
    }

    /// Stores the checkpoint of a sandbox whose session has closed. No other call works by then.
    pub async fn save_final_checkpoint(&self, content: Bytes) -> Result<(), Cause> {
        self.send(|| self.post("checkpoint/final").body(content.clone())).await.map(drop)
    }

    /// Posts a notice in the session's room, and adds it to the agent's next brief. A failure is only logged, since the
    /// first release's server lacks this route and the next one.
    pub async fn notify(&self, text: &str) {
        if let Err(cause) = self.call_if_known::<()>("notice", &text).await {
            tracing::warn!("a notice was not posted ({text}): {cause}");
        }
    }

    /// Stores the commands that the composer offers. A failure is only logged, since a person can still type them.
    pub async fn list_commands(&self, commands: &[Command]) {
        if let Err(cause) = self.call_if_known::<()>("commands", &commands).await {
            tracing::warn!("the commands were not listed: {cause}");
        }
    }

    pub async fn save_diff(&self, diff: &BranchDiff) -> Result<(), Cause> {
        self.call_if_known("diff", diff).await
    }

    pub async fn report_late_save(&self, dispatch: DispatchId, save: &LateSave) {
        if let Err(cause) = self.call_if_known::<()>(&format!("dispatches/{dispatch}/saved"), save).await {
            tracing::warn!("a late push was not reported: {cause}");
        }
    }

    /// Tells the server whether some work exists only on this disk. While it does, the session is not suspended.
    pub async fn hold_work(&self, holding: bool) -> Result<(), Cause> {
        self.call("hold-work", &holding).await
    }

    /// Has the server check again that no other person's sandbox has written to the base branch that was cloned.
    pub async fn check_base(&self) -> Result<(), Cause> {
        self.call("check-base", &()).await
    }

    /// Reports why this sandbox is ending, and gives up after a short time. Errors are ignored, since the server
    /// refuses the report if it ended the sandbox itself.
    pub async fn fail(&self, cause: &Cause) {
        tokio::time::timeout(FAIL_TIMEOUT, self.call::<()>("fail", cause)).await.ok();
    }

    pub async fn next_turn(&self) -> Result<Turn, Cause> {
        loop {
            if let Some(turn) = self.call("claim", &()).await? {
                return Ok(turn);
            }
        }
    }

    /// Waits until the server answers, and says whether it has been unreachable since `start`. The gateway lets nothing
    /// out during an outage of the database, so a script that failed then deserves another run.
    pub async fn had_outage_since(&self, start: Instant) -> bool {
        self.call_if_known::<()>("ping", &()).await.ok();
        self.last_outage.get().is_some_and(|outage| outage > start)
    }

    pub async fn add_events(&self, dispatch: DispatchId, batch: &EventBatch) -> Result<EventReceipt, Cause> {
        self.call(&format!("dispatches/{dispatch}/events"), batch).await
    }

    /// Waits for the turn's state to differ from `seen`, and returns it. After a while it returns the same state.
    pub async fn await_news(&self, dispatch: DispatchId, seen: TurnState) -> Result<TurnState, Cause> {
        self.call_if_known(&format!("dispatches/{dispatch}/news"), &seen).await
    }

    /// Reports that the branch was changed outside the session. Returns the turn's brief with a note about the change
    /// appended.
    pub async fn note_change(&self, dispatch: DispatchId, change: &OutsideChange) -> Result<String, Cause> {
        self.call(&format!("dispatches/{dispatch}/outside-change"), change).await
    }

    pub async fn grant(&self, dispatch: DispatchId, grant: &Grant) -> Result<(), Cause> {
        self.call(&format!("dispatches/{dispatch}/grant"), grant).await
    }

    pub async fn finish(&self, dispatch: DispatchId, report: &Finish) -> Result<(), Cause> {
        self.call(&format!("dispatches/{dispatch}/finish"), report).await
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}/{path}", self.base)).bearer_auth(self.token.expose())
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Cause> {
        let body = self.masked(body);
        parse(&self.send(|| self.post(path).json(&body)).await?)
    }

    /// Like [`Self::call`], for a route that a turn can do without. It fails at once if the server lacks the route.
    async fn call_if_known<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Cause> {
        let body = self.masked(body);
        parse(&self.send_while(|| self.post(path).json(&body), |error| !error.is::<NoRoute>()).await?)
    }

    fn masked(&self, body: &impl Serialize) -> serde_json::Value {
        let mut body = serde_json::json!(body);
        self.mask.apply(&mut body);
        body
    }

    async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Bytes, Cause> {
        self.send_while(request, |_| true).await
    }

    async fn send_while(
        &self,
        request: impl Fn() -> RequestBuilder,
        may_pass: fn(&anyhow::Error) -> bool,
    ) -> Result<Bytes, Cause> {
        let answer = || async {
            let answer =
                (|| Self::attempt(request())).retry(UNTIL_ANSWERED).when(may_pass).notify(|error, _| {
                    self.last_outage.set(Some(Instant::now()));
                    tracing::warn!("will call the server again: {error:#}");
                });
            answer.await.unwrap_or_else(|error| Err(Cause::new(Reason::CompanionExited, error)))
        };
        answer.retry(AFTER_A_BUG).when(|cause| cause.reason() == Reason::InternalError).await
    }

    /// Sends a request once. The inner error is the server's own answer: a refusal, or a bug. The outer error is any
    /// other failure, such as an unreachable database or a proxy's error page, and passes with time.
    async fn attempt(request: RequestBuilder) -> anyhow::Result<Result<Bytes, Cause>> {
        let response = request.send().await?;
        let (status, body) = (response.status(), response.bytes().await?);
        match serde_json::from_slice(&body) {
            _ if status.is_success() => Ok(Ok(body)),
            Ok(Problem { reason, detail })
                if status.is_client_error() || reason == Reason::InternalError.as_ref() =>
            {
                Ok(Err(Cause::new(&reason, detail)))
            }
            _ if status == reqwest::StatusCode::NOT_FOUND => Err(NoRoute.into()),
            _ => anyhow::bail!("the answer was {status}"),
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Cause> {
    serde_json::from_slice(body).map_err(|error| {
        Cause::new(Reason::CompanionExited, format!("the answer is not one of Hangar's: {error}"))
    })
}

/// An HTTP client for use in a sandbox. It loads no root certificates: it speaks plain HTTP within the cluster, and the
/// image may have none.
pub fn sandbox_client() -> ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}
