//! The companion API. Every call can be repeated safely, since companions retry.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use axum_extra::headers::authorization::Bearer;
use axum_extra::headers::{Authorization, HeaderMapExt};
use hangar_domain::companion::{
    Assignment, CLAIM_WAIT_SECONDS, ConsoleEvent, EventBatch, EventReceipt, Finish, Join, MAX_EVENT_BYTES,
    MAX_EVENTS_PER_BATCH, OutsideChange, Turn,
};
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::scrub::scrub;
use hangar_domain::token::{CompanionToken, TokenHash};
use hangar_service::Service;
use hangar_store::app::AppStore;
use tokio::time::{Instant, sleep_until};

use crate::problem::{Body, Path, Problem, Reply};
use crate::wakeups::Wakeups;

/// A full batch, even if JSON spells every byte of it as `\u0000`.
const MAX_BODY_BYTES: usize = 7 * MAX_EVENT_BYTES * MAX_EVENTS_PER_BATCH;

#[derive(Clone)]
struct Api {
    store: AppStore,
    wakeups: Arc<Wakeups>,
    service: Service,
}

pub fn routes(store: AppStore, wakeups: Arc<Wakeups>, service: &Service) -> Router {
    let api = Api { store, wakeups, service: service.clone() };
    Router::new()
        .route("/companion/v1/join", post(join))
        .route("/companion/v1/check-base", post(check_base))
        .route("/companion/v1/fail", post(fail))
        .route("/companion/v1/claim", post(claim))
        .route("/companion/v1/dispatches/{id}/events", post(add_events))
        .route("/companion/v1/dispatches/{id}/outside-change", post(note_change))
        .route("/companion/v1/dispatches/{id}/finish", post(finish))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(api)
}

/// The holder of a live sandbox's companion token.
struct Companion {
    token: TokenHash,
    session: SessionId,
}

impl FromRequestParts<Api> for Companion {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let revoked = || Problem::new("Revoked", "this token is unknown, or its sandbox has ended");
        let bearer: Authorization<Bearer> = parts.headers.typed_get().ok_or_else(revoked)?;
        let token = CompanionToken::from(bearer.token()).hash();
        let session = api.store.companion_session(&token).await?.ok_or_else(revoked)?;
        Ok(Self { token, session })
    }
}

async fn join(State(api): State<Api>, caller: Companion, Body(join): Body<Join>) -> Reply<Assignment> {
    api.store.join(&caller.token, join).await?.map(Json).map_err(Problem::from)
}

async fn check_base(State(api): State<Api>, caller: Companion) -> Reply<()> {
    api.store.check_base(&caller.token).await?.map(Json).map_err(Problem::from)
}

async fn fail(State(api): State<Api>, caller: Companion, Body(cause): Body<Cause>) -> Reply<()> {
    let cause = Cause::new(&cause.reason, scrub(&cause.message));
    Ok(Json(api.store.fail_sandbox(&caller.token, &cause).await?))
}

/// Answers null if no turn comes in time. The next claim is then the poll behind a lost hint.
async fn claim(State(api): State<Api>, caller: Companion) -> Reply<Option<Turn>> {
    let deadline = Instant::now() + Duration::from_secs(CLAIM_WAIT_SECONDS);
    let mut wakeup = api.wakeups.subscribe(caller.session);
    loop {
        let turn = api.store.claim(&caller.token).await?;
        // A revoked companion is sent away at once, to be told so when it calls again.
        if turn.is_some() || api.store.companion_session(&caller.token).await?.is_none() {
            return Ok(Json(turn));
        }
        tokio::select! {
            _ = wakeup.changed() => {}
            () = sleep_until(deadline) => return Ok(Json(None)),
            () = api.service.shutdown.cancelled() => return Ok(Json(None)),
        }
    }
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

async fn finish(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(mut report): Body<Finish>,
) -> Reply<()> {
    report.scrub();
    api.store.finish(&caller.token, dispatch, &report).await?.map(Json).map_err(Problem::from)
}
