//! The companion's side of previews: it lists the sandbox's ports, and opens the connections that a replica asks for.

use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use hangar_domain::ids::CallId;
use hangar_domain::preview::{Call, MAX_PORTS};

use super::{Api, Companion};
use crate::previews::Previews;
use crate::problem::{Body, Path, Problem, Reply};

/// Every session's sandbox makes this poll all the time, so it is as long as a companion's timeout of 40 seconds allows.
const CALL_WAIT: Duration = Duration::from_secs(35);

/// A companion on the web port is on a person's own machine, which has no previews.
fn previews_of(api: &Api) -> Result<&Previews, Problem> {
    api.previews.as_deref().filter(|_| !api.on_web_port).ok_or_else(|| Problem::no_such("preview"))
}

pub async fn list_ports(
    State(api): State<Api>,
    caller: Companion,
    Body(mut ports): Body<Vec<u16>>,
) -> Reply<()> {
    ports.truncate(MAX_PORTS);
    Ok(Json(api.store.list_ports(&caller.token, &ports).await?))
}

/// Long-polls for the connections to open.
pub async fn take_calls(State(api): State<Api>, caller: Companion) -> Reply<Vec<Call>> {
    previews_of(&api)?;
    let fetch = || async { Ok(api.store.take_calls(&caller.token).await?) };
    api.long_poll_for(CALL_WAIT, &caller, fetch, |calls| !calls.is_empty()).await
}

/// A request that asks for an upgrade becomes the connection. Only the sandbox that was called knows the call's id.
pub async fn answer_call(
    State(api): State<Api>,
    _: Companion,
    Path(call): Path<CallId>,
    request: Request,
) -> Result<Response, Problem> {
    let previews = previews_of(&api)?;
    let Some(protocol) = request.headers().get(UPGRADE).cloned() else {
        previews.tunnels.answer(call, None);
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    previews.tunnels.answer(call, Some(hyper::upgrade::on(request)));
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade")], [(UPGRADE, protocol)]).into_response())
}
