//! The long poll through which a running turn hears of a cancel, of steering and of answers.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use hangar_domain::companion::{CLAIM_WAIT_SECONDS, TurnState};
use hangar_domain::ids::DispatchId;
use hangar_domain::reason::Reason;
use tokio::time::{Instant, sleep_until};

use super::{Api, bearer_token};
use crate::problem::{Body, Path, Problem, Reply};
use crate::wakeups::OUTAGE;

/// Waits until the turn's state differs from the one in the body, and returns it. The query that reads the state also
/// checks the token, so a poll that finds no news makes only that one.
pub(super) async fn wait(
    State(api): State<Api>,
    Path(dispatch): Path<DispatchId>,
    request: Request,
) -> Reply<TurnState> {
    let deadline = Instant::now() + Duration::from_secs(CLAIM_WAIT_SECONDS);
    let token = bearer_token(request.headers())?;
    hangar_service::concerns(None, Some(dispatch));
    // A companion has to notice even a short outage, since it then runs a check that failed once more.
    let (mut wakeup, mut outage) = (api.wakeups.subscribe(dispatch), api.wakeups.subscribe(OUTAGE));
    let mut state = api.store.turn_state(&token, api.on_web_port, dispatch).await??;
    let Body(seen) = Body::<TurnState>::from_request(request, &api).await?;
    while state == seen {
        tokio::select! {
            _ = wakeup.changed() => {}
            _ = outage.changed() => return Err(Problem::new(Reason::DatabaseUnavailable, "the database is not answering")),
            () = sleep_until(deadline) => break,
            () = api.service.shutdown.cancelled() => break,
        }
        state = api.store.turn_state(&token, api.on_web_port, dispatch).await??;
    }
    Ok(Json(state))
}
