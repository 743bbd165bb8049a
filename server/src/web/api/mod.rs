//! The JSON API. Its routes and their OpenAPI description come from one list.

mod attachments;
mod audit_export;
mod companions;
mod dispatches;
mod jobs;
mod members;
mod messages;
mod notifications;
mod pull_requests;
mod records;
mod replies;
pub mod repositories;
mod revisions;
mod rooms;
mod roster;
pub mod schedules;
mod sessions;
mod sign_in;
mod slack;
mod terminal;
mod tokens;
mod webhooks;

use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
pub use webhooks::secret_of;

use super::Web;
use super::auth::COOKIE;
use crate::problem::Problem;

const OPENAPI_PATH: &str = "/api/openapi.json";

#[derive(OpenApi)]
#[openapi(
    info(title = "Hangar", description = "Send a personal token, or sign in for a cookie."),
    components(schemas(Problem, hangar_domain::api::Presence, hangar_domain::api::Setup)),
    security(("token" = []), ("cookie" = []))
)]
struct ApiDoc;

fn router_and_spec() -> (Router<Web>, openapi::OpenApi) {
    OpenApiRouter::with_openapi(ApiDoc::openapi())
        .routes(routes!(sign_in::login))
        .routes(routes!(sign_in::logout))
        .routes(routes!(sign_in::me))
        .routes(routes!(tokens::list, tokens::create))
        .routes(routes!(tokens::revoke))
        .routes(routes!(terminal::start_login))
        .routes(routes!(terminal::approve_login))
        .routes(routes!(terminal::revoke_presented_token))
        .routes(routes!(terminal::pull_conversation))
        .routes(routes!(companions::list, companions::create))
        .routes(routes!(companions::share, companions::revoke))
        .routes(routes!(roster::list, roster::set))
        .routes(routes!(roster::remove))
        .routes(routes!(sessions::repositories, repositories::add))
        .routes(routes!(repositories::read, repositories::change, repositories::remove))
        .routes(routes!(repositories::start_trial))
        .routes(routes!(sessions::list, sessions::open))
        .routes(routes!(sessions::read, sessions::rename, sessions::close))
        .routes(routes!(sessions::continue_session))
        .routes(routes!(sessions::forge_branches))
        .routes(routes!(dispatches::list, dispatches::queue))
        .routes(routes!(sessions::diff))
        .routes(routes!(sessions::restart))
        .routes(routes!(pull_requests::open))
        .routes(routes!(pull_requests::read))
        .routes(routes!(pull_requests::mark_ready))
        .routes(routes!(pull_requests::update_branch))
        .routes(routes!(pull_requests::switch_on, pull_requests::switch_off))
        .routes(routes!(sessions::commands))
        .routes(routes!(jobs::list, jobs::submit))
        .routes(routes!(jobs::continue_as_session))
        .routes(routes!(schedules::list, schedules::create))
        .routes(routes!(schedules::read, schedules::change, schedules::delete))
        .routes(routes!(schedules::run))
        .routes(routes!(webhooks::receive))
        .routes(routes!(slack::receive))
        .routes(routes!(notifications::read, notifications::choose))
        .routes(routes!(dispatches::read))
        .routes(routes!(dispatches::cancel))
        .routes(routes!(dispatches::console))
        .routes(routes!(replies::steer))
        .routes(routes!(replies::answer))
        .routes(routes!(replies::approve))
        .routes(routes!(replies::undo))
        .routes(routes!(replies::retry))
        .routes(routes!(attachments::list, attachments::upload))
        .routes(routes!(attachments::download, attachments::remove))
        .routes(routes!(rooms::list, rooms::create))
        .routes(routes!(rooms::read, rooms::change))
        .routes(routes!(rooms::people))
        .routes(routes!(rooms::events))
        .routes(routes!(rooms::mark_read))
        .routes(routes!(rooms::typing))
        .routes(routes!(members::list, members::set))
        .routes(routes!(members::remove))
        .routes(routes!(messages::list, messages::post))
        .routes(routes!(messages::read, revisions::edit, revisions::remove))
        .routes(routes!(messages::react, messages::unreact))
        .routes(routes!(messages::search))
        .routes(routes!(records::branches))
        .routes(routes!(records::audit))
        .routes(routes!(audit_export::export))
        .routes(routes!(records::usage))
        .routes(routes!(records::budgets))
        .split_for_parts()
}

pub fn routes() -> Router<Web> {
    let (router, mut description) = router_and_spec();
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("An error").content("application/problem+json", content).build();
    for item in description.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    let components = description.components.get_or_insert_default();
    // `NewRepository` adds fields to these settings, so no body could match it if their schema forbade other fields.
    if let Some(openapi::RefOr::T(openapi::Schema::Object(settings))) =
        components.schemas.get_mut("RepositorySettings")
    {
        settings.additional_properties = None;
    }
    components.add_security_schemes_from_iter([
        ("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer))),
        ("cookie", SecurityScheme::ApiKey(ApiKey::Cookie(ApiKeyValue::new(COOKIE)))),
    ]);
    router.route(OPENAPI_PATH, get(Json(description)))
}

pub fn route_list() -> Vec<String> {
    let mut routes = vec![format!("GET {OPENAPI_PATH}")];
    for (path, item) in router_and_spec().1.paths.paths {
        let item = serde_json::json!(item);
        let methods = item.as_object().into_iter().flat_map(|fields| fields.keys());
        routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    routes
}
