//! The companion API. Every call can be repeated safely, since companions retry.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use axum_extra::headers::authorization::Bearer;
use axum_extra::headers::{Authorization, HeaderMapExt};
use hangar_domain::companion::{
    Assignment, Attach, CLAIM_WAIT_SECONDS, ConsoleEvent, EventBatch, EventReceipt, Finish, Grant, Hello,
    Join, MAX_CHECKPOINT_BYTES, MAX_EVENT_BYTES, MAX_EVENTS_PER_BATCH, OutsideChange, Rotate, Sessions, Turn,
    Welcome,
};
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::scrub::scrub;
use hangar_domain::text::tail;
use hangar_domain::token::{CompanionToken, TokenHash};
use hangar_service::Service;
use hangar_store::app::AppStore;
use tokio::time::{Instant, sleep_until};

use crate::problem::{Body, Path, Problem, Reply};
use crate::wakeups::Wakeups;

/// A full batch, even if JSON spells every byte of it as `\u0000`.
const MAX_BODY_BYTES: usize = 7 * MAX_EVENT_BYTES * MAX_EVENTS_PER_BATCH;

#[derive(Clone)]
pub struct Api {
    pub store: AppStore,
    pub wakeups: Arc<Wakeups>,
    pub service: Service,
    /// It is served on the web port, for companions on people's own machines.
    pub outside: bool,
}

pub fn table() -> Vec<(&'static str, MethodRouter<Api>)> {
    vec![
        ("/companion/v1/hello", post(hello)),
        ("/companion/v1/sessions", post(sessions)),
        ("/companion/v1/attach", post(attach)),
        ("/companion/v1/rotate", post(rotate)),
        ("/companion/v1/join", post(join)),
        ("/companion/v1/check-base", post(check_base)),
        ("/companion/v1/setup", post(show_setup)),
        ("/companion/v1/checkpoint/load", post(load_checkpoint)),
        (
            "/companion/v1/checkpoint/save",
            post(save_checkpoint).layer(DefaultBodyLimit::max(MAX_CHECKPOINT_BYTES)),
        ),
        ("/companion/v1/hold-work", post(hold_work)),
        ("/companion/v1/fail", post(fail)),
        ("/companion/v1/claim", post(claim)),
        ("/companion/v1/dispatches/{id}/events", post(add_events)),
        ("/companion/v1/dispatches/{id}/outside-change", post(note_change)),
        ("/companion/v1/dispatches/{id}/grant", post(grant)),
        ("/companion/v1/dispatches/{id}/finish", post(finish)),
    ]
}

pub fn routes(api: Api) -> Router {
    let routes =
        table().into_iter().fold(Router::new(), |router, (path, handler)| router.route(path, handler));
    routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(api)
}

/// The holder of a live companion token.
struct Companion {
    token: TokenHash,
    /// The id under which its news is announced.
    topic: String,
}

fn revoked() -> Problem {
    Problem::new("Revoked", "this token is unknown or revoked, or its sandbox has ended")
}

impl FromRequestParts<Api> for Companion {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let bearer: Authorization<Bearer> = parts.headers.typed_get().ok_or_else(revoked)?;
        let token = CompanionToken::from(bearer.token()).hash();
        let topic = api.store.companion_caller(&token, api.outside).await?.ok_or_else(revoked)?;
        hangar_service::concerns(Some(SessionId(topic)), dispatch_in(parts));
        Ok(Self { token, topic: topic.to_string() })
    }
}

fn dispatch_in(request: &Parts) -> Option<DispatchId> {
    request.uri.path().split('/').find_map(|segment| segment.parse().ok()).map(DispatchId)
}

impl Api {
    /// Looks again at each hint, until there is news or the wait is over. The companion's next call is then
    /// the poll behind a lost hint.
    async fn long_poll<T, Look: Future<Output = Result<T, Problem>>>(
        &self,
        caller: &Companion,
        look: impl Fn() -> Look,
        is_news: impl Fn(&T) -> bool,
    ) -> Reply<T> {
        let deadline = Instant::now() + Duration::from_secs(CLAIM_WAIT_SECONDS);
        let mut wakeup = self.wakeups.subscribe(&caller.topic);
        loop {
            let found = look().await?;
            if is_news(&found) {
                return Ok(Json(found));
            }
            self.store.companion_caller(&caller.token, self.outside).await?.ok_or_else(revoked)?;
            tokio::select! {
                _ = wakeup.changed() => {}
                () = sleep_until(deadline) => return Ok(Json(found)),
                () = self.service.shutdown.cancelled() => return Ok(Json(found)),
            }
        }
    }
}

async fn hello(State(api): State<Api>, caller: Companion, Body(hello): Body<Hello>) -> Reply<Welcome> {
    Ok(Json(api.store.hello(&caller.token, hello).await??))
}

async fn sessions(State(api): State<Api>, caller: Companion, Body(hello): Body<Hello>) -> Reply<Sessions> {
    let look = || async { Ok(api.store.local_sessions(&caller.token, hello).await??) };
    api.long_poll(&caller, look, |sessions| !sessions.wanted.is_empty()).await
}

async fn attach(State(api): State<Api>, caller: Companion, Body(attach): Body<Attach>) -> Reply<()> {
    Ok(Json(api.store.attach(&caller.token, &attach).await??))
}

async fn rotate(State(api): State<Api>, caller: Companion, Body(rotate): Body<Rotate>) -> Reply<()> {
    Ok(Json(api.store.rotate(&caller.token, &CompanionToken::from(&*rotate.token).hash()).await?))
}

/// Answers null if the sandbox is still in its pool.
async fn join(
    State(api): State<Api>,
    caller: Companion,
    Body(join): Body<Join>,
) -> Reply<Option<Assignment>> {
    api.long_poll(&caller, || async { Ok(api.store.join(&caller.token, join).await??) }, Option::is_some)
        .await
}

async fn show_setup(State(api): State<Api>, caller: Companion, Body(output): Body<String>) -> Reply<()> {
    Ok(Json(api.store.show_setup(&caller.token, tail(&scrub(&output), MAX_EVENT_BYTES).as_ref()).await?))
}

/// Answers with no bytes if there is none.
async fn load_checkpoint(State(api): State<Api>, caller: Companion) -> Result<Vec<u8>, Problem> {
    Ok(api.store.checkpoint(&caller.token).await?.unwrap_or_default())
}

async fn save_checkpoint(
    State(api): State<Api>,
    caller: Companion,
    body: Result<Bytes, BytesRejection>,
) -> Reply<()> {
    let content = body.map_err(|_| {
        Problem::new("InvalidCheckpoint", "the checkpoint was cut short, or is past the limit of 32 MiB")
    })?;
    Ok(Json(api.store.save_checkpoint(&caller.token, &content).await?))
}

async fn hold_work(State(api): State<Api>, caller: Companion, Body(holding): Body<bool>) -> Reply<()> {
    Ok(Json(api.store.hold_work(&caller.token, holding).await?))
}

async fn check_base(State(api): State<Api>, caller: Companion) -> Reply<()> {
    api.store.check_base(&caller.token).await?.map(Json).map_err(Problem::from)
}

async fn fail(State(api): State<Api>, caller: Companion, Body(cause): Body<Cause>) -> Reply<()> {
    let cause = Cause::new(&cause.reason, scrub(&cause.message));
    Ok(Json(api.store.fail_sandbox(&caller.token, &cause).await?))
}

/// Answers null if no turn comes in time.
async fn claim(State(api): State<Api>, caller: Companion) -> Reply<Option<Turn>> {
    api.long_poll(&caller, || async { Ok(api.store.claim(&caller.token).await?) }, Option::is_some).await
}

async fn add_events(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(mut batch): Body<EventBatch>,
) -> Reply<EventReceipt> {
    batch.events.iter_mut().for_each(ConsoleEvent::scrub);
    api.store.add_events(&caller.token, dispatch, &batch).await?.map(Json).map_err(Problem::from)
}

async fn note_change(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(change): Body<OutsideChange>,
) -> Reply<String> {
    api.store.note_change(&caller.token, dispatch, &change).await?.map(Json).map_err(Problem::from)
}

async fn grant(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(grant): Body<Grant>,
) -> Reply<()> {
    Ok(Json(api.store.grant(&caller.token, dispatch, &grant).await??))
}

async fn finish(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(mut report): Body<Finish>,
) -> Reply<()> {
    report.scrub();
    api.store.finish(&caller.token, dispatch, &report).await?.map(Json).map_err(Problem::from)
}
