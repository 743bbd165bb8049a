//! The API that companions call. Every call is safe to repeat, because companions retry.

mod conversation;
mod news;
mod previews;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use axum_extra::headers::authorization::Bearer;
use axum_extra::headers::{Authorization, HeaderMapExt};
use hangar_domain::companion::{
    Assignment, Attach, CLAIM_WAIT_SECONDS, ConsoleEvent, EventReceipt, Finish, Grant, Hello, JoinRequest,
    LateSave, MAX_CHECKPOINT_BYTES, MAX_EVENT_BYTES, MAX_EVENTS_PER_BATCH, OutsideChange, Rotate, Sessions,
    Turn, Welcome,
};
use hangar_domain::diff::BranchDiff;
use hangar_domain::ids::{DispatchId, SessionId};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::scrub::scrub;
use hangar_domain::skippable::Skippable;
use hangar_domain::text::tail;
use hangar_domain::token::{CompanionToken, TokenHash};
use hangar_service::Service;
use hangar_store::app::AppStore;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use crate::previews::Previews;
use crate::problem::{Body, Path, Problem, Reply};
use crate::wakeups::Wakeups;

/// Large enough for a full batch of events, even if JSON escapes every byte of it as `\u0000`.
const MAX_BODY_BYTES: usize = 7 * MAX_EVENT_BYTES * MAX_EVENTS_PER_BATCH;
const MAX_ABILITIES: usize = 256;
const MAX_ABILITY_BYTES: usize = 64;

#[derive(Clone)]
pub struct Api {
    pub store: AppStore,
    pub wakeups: Arc<Wakeups>,
    pub service: Service,
    /// True for the copy of this API on the web port, which serves companions on people's own machines. Sandbox pods'
    /// tokens are rejected there.
    pub on_web_port: bool,
    pub attachment_quota_bytes: u64,
    pub previews: Option<Arc<Previews>>,
}

pub fn route_table() -> Vec<(&'static str, MethodRouter<Api>)> {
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
        (
            "/companion/v1/checkpoint/final",
            post(save_final_checkpoint).layer(DefaultBodyLimit::max(MAX_CHECKPOINT_BYTES)),
        ),
        ("/companion/v1/ping", post(async |_: Companion| Json(()))),
        ("/companion/v1/notice", post(notice)),
        ("/companion/v1/diff", post(save_diff)),
        ("/companion/v1/hold-work", post(hold_work)),
        ("/companion/v1/fail", post(fail)),
        ("/companion/v1/claim", post(claim)),
        ("/companion/v1/dispatches/{id}/events", post(add_events)),
        ("/companion/v1/dispatches/{id}/news", post(news::wait)),
        ("/companion/v1/dispatches/{id}/outside-change", post(note_change)),
        ("/companion/v1/dispatches/{id}/grant", post(grant)),
        ("/companion/v1/dispatches/{id}/finish", post(finish)),
        ("/companion/v1/dispatches/{id}/saved", post(late_save)),
        ("/companion/v1/dispatches/{id}/question", post(conversation::ask)),
        ("/companion/v1/dispatches/{id}/read", post(conversation::mark_read)),
        ("/companion/v1/dispatches/{id}/files", post(conversation::put_file)),
        ("/companion/v1/attachments/{id}", post(conversation::get_file)),
        ("/companion/v1/commands", post(conversation::list_commands)),
        ("/companion/v1/previews/ports", post(previews::list_ports)),
        ("/companion/v1/previews/calls", post(previews::take_calls)),
        ("/companion/v1/previews/calls/{id}", post(previews::answer_call)),
    ]
}

pub fn routes(api: Api) -> Router {
    let routes =
        route_table().into_iter().fold(Router::new(), |router, (path, handler)| router.route(path, handler));
    routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(api)
}

/// Extracts the caller of a request that has a valid companion token.
struct Companion {
    token: TokenHash,
    /// The id that Postgres notifications for this caller carry: its session's, its pooled sandbox's, or its own.
    topic: String,
}

fn revoked() -> Problem {
    Problem::new(Reason::Revoked, "this token is unknown or revoked, or its sandbox has ended")
}

impl FromRequestParts<Api> for Companion {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let token = bearer_token(&parts.headers)?;
        let topic = api.store.companion_caller(&token, api.on_web_port).await?.ok_or_else(revoked)?;
        hangar_service::concerns(Some(SessionId(topic)), dispatch_id_in_path(parts));
        Ok(Self { token, topic: topic.to_string() })
    }
}

/// Extracts the token of a sandbox whose session was closed in the middle of a turn. For a minute, that token is still
/// good for one checkpoint.
struct FinalSaver(TokenHash);

impl FromRequestParts<Api> for FinalSaver {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let token = bearer_token(&parts.headers).ok().filter(|_| !api.on_web_port).ok_or_else(revoked)?;
        let session = api.store.final_saver(&token).await?.ok_or_else(revoked)?;
        hangar_service::concerns(Some(SessionId(session)), None);
        Ok(Self(token))
    }
}

fn bearer_token(headers: &HeaderMap) -> Result<TokenHash, Problem> {
    let bearer: Authorization<Bearer> = headers.typed_get().ok_or_else(revoked)?;
    Ok(CompanionToken::from(bearer.token()).hash())
}

fn dispatch_id_in_path(request: &Parts) -> Option<DispatchId> {
    request.uri.path().split('/').find_map(|segment| segment.parse().ok()).map(DispatchId)
}

impl Api {
    /// Runs `fetch`, and runs it again on each notification, until its result is ready or the wait times out. If a
    /// notification is lost, the companion's next call finds the result.
    async fn long_poll<T, Fetch: Future<Output = Result<T, Problem>>>(
        &self,
        caller: &Companion,
        fetch: impl Fn() -> Fetch,
        is_ready: impl Fn(&T) -> bool,
    ) -> Reply<T> {
        self.long_poll_for(Duration::from_secs(CLAIM_WAIT_SECONDS), caller, fetch, is_ready).await
    }

    async fn long_poll_for<T, Fetch: Future<Output = Result<T, Problem>>>(
        &self,
        wait: Duration,
        caller: &Companion,
        fetch: impl Fn() -> Fetch,
        is_ready: impl Fn(&T) -> bool,
    ) -> Reply<T> {
        let deadline = Instant::now() + wait;
        let mut wakeup = self.wakeups.subscribe(&caller.topic);
        let mut found = fetch().await?;
        while !is_ready(&found) {
            tokio::select! {
                _ = wakeup.changed() => {}
                () = sleep_until(deadline) => break,
                () = self.service.shutdown.cancelled() => break,
            }
            found = fetch().await?;
            // The notification may have been for the end of the caller's sandbox.
            if !is_ready(&found) {
                self.store.companion_caller(&caller.token, self.on_web_port).await?.ok_or_else(revoked)?;
            }
        }
        Ok(Json(found))
    }
}

/// Registers a local companion's process, which replaces any earlier process with the same token.
async fn hello(State(api): State<Api>, caller: Companion, Body(hello): Body<Hello>) -> Reply<Welcome> {
    Ok(Json(api.store.hello(&caller.token, hello).await??))
}

/// Lists a local companion's sessions. Long-polls until one of them needs to be attached.
async fn sessions(State(api): State<Api>, caller: Companion, Body(hello): Body<Hello>) -> Reply<Sessions> {
    let fetch = || async { Ok(api.store.local_sessions(&caller.token, hello).await??) };
    api.long_poll(&caller, fetch, |sessions| !sessions.wanted.is_empty()).await
}

async fn attach(State(api): State<Api>, caller: Companion, Body(attach): Body<Attach>) -> Reply<()> {
    Ok(Json(api.store.attach(&caller.token, &attach).await??))
}

async fn rotate(State(api): State<Api>, caller: Companion, Body(rotate): Body<Rotate>) -> Reply<()> {
    Ok(Json(api.store.rotate(&caller.token, &CompanionToken::from(&*rotate.token).hash()).await?))
}

/// Long-polls for the sandbox's assignment. Returns null if the sandbox is still in its warm pool.
async fn join(
    State(api): State<Api>,
    caller: Companion,
    Body(request): Body<JoinRequest>,
) -> Reply<Option<Assignment>> {
    if let Some(names) = &request.abilities
        && (names.len() > MAX_ABILITIES || !names.iter().all(|name| is_ability_name(name)))
    {
        let message =
            "a companion declares at most 256 abilities, each of up to 64 letters, digits and hyphens";
        return Err(Problem::new(Reason::InvalidRequest, message));
    }
    let fetch = || async { Ok(api.store.join_declaring(&caller.token, &request).await??) };
    let Json(assignment) = api.long_poll(&caller, fetch, Option::is_some).await?;
    let has_previews = api.previews.is_some() && !api.on_web_port;
    Ok(Json(
        assignment.map(|found| Assignment { has_previews: has_previews && found.job.is_none(), ..found }),
    ))
}

/// Any well-formed name is accepted, since the companion may be newer than this server.
fn is_ability_name(name: &str) -> bool {
    name.len() <= MAX_ABILITY_BYTES && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Stores the latest output of the Repository's setup script, for the room to show.
async fn show_setup(State(api): State<Api>, caller: Companion, Body(output): Body<String>) -> Reply<()> {
    Ok(Json(api.store.show_setup(&caller.token, tail(&scrub(&output), MAX_EVENT_BYTES).as_ref()).await?))
}

/// Returns the session's checkpoint, or an empty body if it has none.
async fn load_checkpoint(State(api): State<Api>, caller: Companion) -> Result<Vec<u8>, Problem> {
    Ok(api.store.checkpoint(&caller.token).await?.unwrap_or_default())
}

async fn save_checkpoint(
    State(api): State<Api>,
    caller: Companion,
    body: Result<Bytes, BytesRejection>,
) -> Reply<()> {
    Ok(Json(api.store.save_checkpoint(&caller.token, &body.map_err(invalid_checkpoint)?).await?))
}

async fn save_final_checkpoint(
    State(api): State<Api>,
    FinalSaver(token): FinalSaver,
    body: Result<Bytes, BytesRejection>,
) -> Reply<()> {
    Ok(Json(api.store.save_final_checkpoint(&token, &body.map_err(invalid_checkpoint)?).await?))
}

fn invalid_checkpoint(_: BytesRejection) -> Problem {
    Problem::new(Reason::InvalidCheckpoint, "the checkpoint was cut short, or is past the limit of 32 MiB")
}

async fn notice(State(api): State<Api>, caller: Companion, Body(text): Body<String>) -> Reply<()> {
    Ok(Json(api.store.notice(&caller.token, &text).await?))
}

async fn save_diff(State(api): State<Api>, caller: Companion, Body(mut diff): Body<BranchDiff>) -> Reply<()> {
    diff.fit();
    crate::compute::run(|| diff.scrub()).await;
    Ok(Json(api.store.save_diff(&caller.token, &diff).await?))
}

async fn late_save(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(mut save): Body<LateSave>,
) -> Reply<()> {
    save.scrub();
    Ok(Json(api.store.late_save(&caller.token, dispatch, &save).await?))
}

/// Records whether some work exists only on the sandbox's disk. Such a sandbox is not suspended.
async fn hold_work(State(api): State<Api>, caller: Companion, Body(holding): Body<bool>) -> Reply<()> {
    Ok(Json(api.store.hold_work(&caller.token, holding).await?))
}

/// Checks again that the session may start from its base branch, which nothing has reserved since the session opened.
async fn check_base(State(api): State<Api>, caller: Companion) -> Reply<()> {
    api.store.check_base(&caller.token).await?.map(Json).map_err(Problem::from)
}

async fn fail(State(api): State<Api>, caller: Companion, Body(cause): Body<Cause>) -> Reply<()> {
    let cause = cause.with_message(scrub(&cause.message));
    Ok(Json(api.store.fail_sandbox(&caller.token, &cause).await?))
}

/// Long-polls for the next turn and claims it. Returns null if none arrives in time.
async fn claim(State(api): State<Api>, caller: Companion) -> Reply<Option<Turn>> {
    api.long_poll(&caller, || async { Ok(api.store.claim(&caller.token).await?) }, Option::is_some).await
}

/// An [`EventBatch`](hangar_domain::companion::EventBatch) from a companion that may be newer than this server.
#[derive(Deserialize)]
struct ReceivedBatch {
    first_number: u32,
    events: Vec<Skippable<ConsoleEvent>>,
}

/// Stores console events. One of an unknown kind is dropped, because this server could not scrub it of secrets.
async fn add_events(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(batch): Body<ReceivedBatch>,
) -> Reply<EventReceipt> {
    let mut events: Vec<_> = batch.events.into_iter().map(|event| event.0).collect();
    events.iter_mut().flatten().for_each(ConsoleEvent::scrub);
    Ok(Json(api.store.add_events_with_gaps(&caller.token, dispatch, batch.first_number, &events).await??))
}

/// Records an outside change to the session's branch. Returns the turn's brief, with a note about the change added.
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
