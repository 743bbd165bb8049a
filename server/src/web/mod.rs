//! The port that people reach. Its routes and their OpenAPI description come from one list.

mod dispatches;
mod records;
mod sessions;
mod sign_in;

use axum::extract::State;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use hangar_store::app::AppStore;
use tower_http::csrf::CsrfLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::problem::Problem;

#[derive(OpenApi)]
#[openapi(info(
    title = "Hangar",
    description = "Sign in for a cookie. Errors are application/problem+json."
))]
struct Description;

#[derive(Clone)]
pub struct Web {
    pub store: AppStore,
    pub trusted_login: bool,
}

pub fn routes(web: Web) -> Router {
    let (api, description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(sign_in::login))
        .routes(routes!(sign_in::logout))
        .routes(routes!(sign_in::me))
        .routes(routes!(sessions::open))
        .routes(routes!(sessions::read, sessions::close))
        .routes(routes!(dispatches::queue))
        .routes(routes!(dispatches::read))
        .routes(routes!(dispatches::cancel))
        .routes(routes!(dispatches::console))
        .routes(routes!(records::branches))
        .routes(routes!(records::audit))
        .split_for_parts();
    let cross_site = |_| Problem::new("CrossSite", "another site may not send this request").into_response();
    api.route("/", get(home))
        .route("/api/openapi.json", get(Json(description)))
        .fallback(async || Problem::no_such("route"))
        .method_not_allowed_fallback(async || {
            Problem::new("MethodNotAllowed", "this route takes another method")
        })
        .layer(CsrfLayer::new().with_rejection_response(cross_site))
        .with_state(web)
}

async fn home(State(web): State<Web>) -> impl IntoResponse {
    let warning =
        "<p><strong>Trusted login is on:</strong> whoever reaches this address can sign in as anyone.</p>";
    let page =
        include_str!("index.html").replace("<!-- warning -->", if web.trusted_login { warning } else { "" });
    ([(CONTENT_SECURITY_POLICY, "default-src 'none'")], Html(page))
}
