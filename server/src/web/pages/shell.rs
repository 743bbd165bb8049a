//! What surrounds every page, and the two pages that stand in for others: signing in, and an error.

use askama::Template;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use hangar_domain::api::Identity;
use hangar_store::app::{Overview, Person};

use super::view;
use crate::problem::Problem;
use crate::web::Web;
use crate::web::auth::{SignedIn, local_path};

pub type Shown = Result<Html<String>, Problem>;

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
    pub async fn around(&self, person: &Person, title: &str, main: impl Template) -> Shown {
        let (main, overview) = (main.render()?, person.overview().await?);
        let (trusted_login, path) = (self.trusted_login, self.uri.path());
        Ok(Html(App { title, trusted_login, path, me: person.identity(), overview, main }.render()?))
    }

    /// This page's address, with the same filters, from a cursor on.
    pub fn next_page(&self, cursor: &Option<String>) -> Option<String> {
        let pairs = url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(pairs.filter(|(name, _)| name != "cursor"))
            .append_pair("cursor", cursor.as_ref()?);
        Some(format!("?{}", query.finish()))
    }
}

#[derive(Template)]
#[template(path = "shell/overview.html")]
struct Sidebar {
    overview: Overview,
}

pub async fn overview(SignedIn(person): SignedIn) -> Shown {
    Ok(Html(Sidebar { overview: person.overview().await? }.render()?))
}

#[derive(Template)]
#[template(path = "shell/door.html")]
struct Door<'a> {
    title: &'a str,
    trusted_login: bool,
    has_provider: bool,
    next: &'a str,
    /// With none, it is the sign-in page.
    problem: Option<&'a Problem>,
}

/// Where a person and not a program is asking, shows a problem as a page. One that needs a sign-in gives the
/// sign-in page, at its own address.
pub async fn explain_problems(State(web): State<Web>, request: Request, next: Next) -> Response {
    let uri = request.uri().clone();
    let response = next.run(request).await;
    let for_people = !["/api/", "/parts/"].iter().any(|prefix| uri.path().starts_with(prefix));
    let Some(problem) = response.extensions().get::<Problem>().filter(|_| for_people) else {
        return response;
    };
    let problem = Some(problem).filter(|_| response.status() != StatusCode::UNAUTHORIZED);
    let door = Door {
        title: problem.map_or("Sign in", |problem| problem.title),
        trusted_login: web.trusted_login,
        has_provider: web.provider.is_some(),
        next: local_path(uri.path_and_query().map_or("/", |target| target.as_str())),
        problem,
    };
    let Ok(page) = door.render() else { return response };
    let (mut head, _) = response.into_parts();
    head.headers.remove("content-type");
    head.headers.remove("content-length");
    if uri.path() == "/" && head.status == StatusCode::UNAUTHORIZED {
        head.status = StatusCode::OK;
    }
    (head, Html(page)).into_response()
}
