//! An extractor for the room in a request's path, which checks that the caller may read it.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use hangar_domain::api::Room;
use hangar_domain::ids::RoomId;
use hangar_store::app::Person;
use serde::Deserialize;

use super::Web;
use super::auth::SignedIn;
use crate::problem::{Path, Problem};

pub struct InRoom(pub Person, pub Room);

#[derive(Deserialize)]
struct RoomPath {
    id: RoomId,
}

impl FromRequestParts<Web> for InRoom {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        let SignedIn(person) = SignedIn::from_request_parts(parts, web).await?;
        let Path(RoomPath { id }) = Path::from_request_parts(parts, web).await?;
        let room =
            person.room(id).await?.ok_or_else(|| Problem::no_such("room, or it is not open to you"))?;
        Ok(Self(person, room))
    }
}
