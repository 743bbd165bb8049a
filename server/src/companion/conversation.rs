//! The routes through which a companion talks with people during a turn: questions, the inbox, files and commands.

use axum::Json;
use axum::extract::State;
use hangar_domain::command::{Command, clean_list};
use hangar_domain::ids::{AttachmentId, DispatchId};
use hangar_domain::inbox::Question;
use serde::Deserialize;

use super::{Api, Companion};
use crate::attachments::{self, Upload};
use crate::problem::{Body, Path, Problem, Query, Reply};

/// Shows the agent's question to people. A null says that the agent has stopped waiting.
pub(super) async fn ask(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(mut question): Body<Option<Question>>,
) -> Reply<()> {
    question.iter_mut().for_each(Question::scrub);
    Ok(Json(api.store.ask(&caller.token, dispatch, question.as_ref()).await??))
}

/// Records that the agent has read the inbox's item with this number.
pub(super) async fn mark_read(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Body(number): Body<i32>,
) -> Reply<()> {
    Ok(Json(api.store.mark_read(&caller.token, dispatch, number).await?))
}

#[derive(Deserialize)]
pub(super) struct NewFile {
    /// The companion chooses the id, so that a repeated upload is stored once.
    id: AttachmentId,
    name: String,
}

/// Posts a file from the agent in the room.
pub(super) async fn put_file(
    State(api): State<Api>,
    caller: Companion,
    Path(dispatch): Path<DispatchId>,
    Query(file): Query<NewFile>,
    body: axum::body::Body,
) -> Reply<()> {
    let name = hangar_domain::scrub::scrub(&file.name);
    let upload = Upload { id: file.id, name: &name, quota_bytes: api.attachment_quota_bytes, body };
    let (store, token) = (&api.store, &caller.token);
    let put =
        |chunk, bytes: Vec<u8>| async move { Ok(store.put_chunk(token, dispatch, &chunk, &bytes).await??) };
    attachments::receive(upload, put).await.map(|_| Json(()))
}

pub(super) async fn get_file(
    State(api): State<Api>,
    caller: Companion,
    Path(id): Path<AttachmentId>,
) -> Result<axum::body::Body, Problem> {
    api.store.chunk(&caller.token, id, 0).await?.ok_or_else(|| Problem::no_such("attachment"))?;
    Ok(attachments::send(move |number| {
        let (store, token) = (api.store.clone(), caller.token.clone());
        async move { store.chunk(&token, id, number).await }
    }))
}

pub(super) async fn list_commands(
    State(api): State<Api>,
    caller: Companion,
    Body(commands): Body<Vec<Command>>,
) -> Reply<()> {
    Ok(Json(api.store.list_commands(&caller.token, &clean_list(commands)).await?))
}
