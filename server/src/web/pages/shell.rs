//! The layout around every page, and the two pages that can replace any other: the sign-in page and the error page.

use askama::Template;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use hangar_domain::api::Identity;
use hangar_store::app::{Overview, Person};

use super::view;
use crate::compute;
use crate::problem::Problem;
use crate::web::Web;
use crate::web::auth::{SignedIn, local_path};

pub type PageResult = Result<Html<String>, Problem>;

/// Extracts what a handler needs to render its page inside the common layout.
pub struct Shell {
    trusted_login: bool,
    uri: Uri,
}

impl FromRequestParts<Web> for Shell {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, web: &Web) -> Result<Self, Problem> {
        Ok(Self { trusted_login: web.trusted_login, uri: parts.uri.clone() })
    }
}

#[derive(Template)]
#[template(path = "shell/app.html")]
struct App<'a> {
    title: &'a str,
    trusted_login: bool,
    path: &'a str,
    me: &'a Identity,
    overview: Overview,
    main: String,
}

impl Shell {
    pub async fn render_page(&self, person: &Person, title: &str, main: impl Template) -> PageResult {
        let (overview, me) = (person.overview().await?, person.identity());
        let (trusted_login, path) = (self.trusted_login, self.uri.path());
        let render = move || App { title, trusted_login, path, me, overview, main: main.render()? }.render();
        Ok(Html(compute::run(render).await?))
    }

    pub fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    /// Returns the link to the next page, with the same filters as this one. Returns `None` if there is no cursor.
    pub fn next_page(&self, cursor: &Option<String>) -> Option<String> {
        Some(format!("?{}", self.filters_with("cursor", cursor.as_ref()?)))
    }

    /// Returns this page's query without its place in the list, and with the parameter `name` set to `value`.
    pub fn filters_with(&self, name: &str, value: &str) -> String {
        let pairs = url::form_urlencoded::parse(self.query().as_bytes());
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.filter(|(given, _)| given != "cursor" && given != name))
            .append_pair(name, value)
            .finish()
    }
}

#[derive(Template)]
#[template(path = "shell/overview.html")]
struct Sidebar<'a> {
    me: &'a Identity,
    overview: Overview,
}

pub async fn overview(SignedIn(person): SignedIn) -> PageResult {
    Ok(Html(Sidebar { me: person.identity(), overview: person.overview().await? }.render()?))
}

#[derive(Template)]
#[template(path = "shell/door.html")]
struct SignInOrErrorPage<'a> {
    title: &'a str,
    trusted_login: bool,
    has_provider: bool,
    next: &'a str,
    /// The error to show. `None` shows the sign-in page.
    problem: Option<&'a Problem>,
}

/// Middleware that renders a [`Problem`] as an HTML page, except on API and fragment routes. A 401 becomes the
/// sign-in page, which is served at the requested URL without a redirect.
pub async fn render_error_pages(State(web): State<Web>, request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let response = next.run(request).await;
    let is_page = !["/api/", "/parts/"].iter().any(|prefix| uri.path().starts_with(prefix));
    let Some(problem) = response.extensions().get::<Problem>().filter(|_| is_page) else {
        return response;
    };
    let problem = Some(problem).filter(|_| response.status() != StatusCode::UNAUTHORIZED);
    let template = SignInOrErrorPage {
        title: problem.map_or("Sign in", |problem| problem.title),
        trusted_login: web.trusted_login,
        has_provider: web.provider.is_some(),
        next: local_path(uri.path_and_query().map_or("/", |target| target.as_str())),
        problem,
    };
    let Ok(page) = template.render() else { return response };
    let (mut head, _) = response.into_parts();
    head.headers.remove("content-type");
    head.headers.remove("content-length");
    if uri.path() == "/" && head.status == StatusCode::UNAUTHORIZED {
        head.status = StatusCode::OK;
    }
    (head, Html(page)).into_response()
}
