//! The page on which a person chooses their direct messages in Slack.

use askama::Template;
use axum::extract::State;
use hangar_domain::api::{Identity, Notifications};

use super::shell::{PageResult, Shell};
use crate::web::Web;
use crate::web::auth::SignedIn;

#[derive(Template)]
#[template(path = "lobby/notifications.html")]
struct Choices<'a> {
    me: &'a Identity,
    has_slack: bool,
    chosen: Notifications,
}

pub async fn page(State(web): State<Web>, shell: Shell, SignedIn(person): SignedIn) -> PageResult {
    let (has_slack, chosen) = (web.slack_signing_secret.is_some(), person.notifications().await?);
    shell.render_page(&person, "Slack", Choices { me: person.identity(), has_slack, chosen }).await
}
