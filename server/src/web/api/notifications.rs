//! Routes for a person's choice of direct messages in Slack.

use axum::Json;
use axum::extract::State;
use hangar_domain::api::Notifications;
use hangar_domain::reason::Reason;

use crate::problem::{Body, Problem, Reply};
use crate::web::Web;
use crate::web::auth::SignedIn;

/// Get which events you are sent as a direct message in Slack.
#[utoipa::path(get, path = "/api/me/notifications", operation_id = "get_notifications", responses((status = 200, body = Notifications)))]
pub async fn read(SignedIn(person): SignedIn) -> Reply<Notifications> {
    Ok(Json(person.notifications().await?))
}

/// Choose which events you are sent as a direct message in Slack.
#[utoipa::path(put, path = "/api/me/notifications", operation_id = "choose_notifications", request_body = Notifications,
    responses((status = 200, body = Notifications)))]
pub async fn choose(
    State(web): State<Web>,
    SignedIn(person): SignedIn,
    Body(wanted): Body<Notifications>,
) -> Reply<Notifications> {
    if web.slack_signing_secret.is_none() && wanted != Notifications::default() {
        return Err(Problem::new(Reason::SlackNotConfigured, "this install is not connected to Slack"));
    }
    person.choose_notifications(&wanted).await?;
    Ok(Json(wanted))
}
