//! The link that leads from a room into a preview.

use axum::extract::State;
use axum::response::Redirect;
use hangar_domain::ids::SessionId;
use hangar_domain::reason::Reason;
use hangar_domain::token::PreviewToken;
use hangar_store::app::Preview;
use serde::Deserialize;

use crate::problem::{Path, Problem, Query};
use crate::web::Web;
use crate::web::auth::SignedIn;

#[derive(Deserialize)]
pub struct Destination {
    #[serde(default)]
    path: String,
}

pub async fn open(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Path((session, port)): Path<(SessionId, u16)>,
    Query(Destination { path }): Query<Destination>,
) -> Result<Redirect, Problem> {
    let off = || {
        Problem::new(
            Reason::NoPreview,
            "previews are off; server.previewDomain in the chart's values turns them on",
        )
    };
    let (previews, preview, ticket) =
        (web.previews.clone().ok_or_else(off)?, Preview { session, port }, PreviewToken::generate());
    web.count_message(&person).await?;
    person.issue_preview_ticket(preview, &ticket.hash()).await??;
    Ok(Redirect::to(&previews.entrance(preview, &ticket, &path)))
}
