//! Previews: a port of a session's sandbox, served to those who may use the session, on an origin of its own.

mod headers;
mod origin;
mod tunnels;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, REFERRER_POLICY};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use futures::StreamExt;
use hangar_domain::reason::Reason;
use hangar_domain::token::{PreviewToken, TokenHash};
use hangar_service::Service;
use hangar_store::app::{AppStore, Preview};
use hyper_util::rt::TokioIo;
use origin::{Addressee, Origins};
use tokio::time::sleep;
use tunnels::Tunnels;
use url::form_urlencoded;

use crate::Config;
use crate::problem::Problem;

/// The one path of a preview's origin that is Hangar's.
const ENTRANCE: &str = "/.hangar/enter";
/// How often a WebSocket or a streamed response checks that its person still has the right.
const RECHECK_EVERY: Duration = Duration::from_secs(5);

pub struct Previews {
    store: AppStore,
    service: Service,
    origins: Origins,
    pub tunnels: Tunnels,
}

/// Middleware that serves the requests for the preview domain. They never reach Hangar's own routes.
pub async fn intercept(
    State(previews): State<Option<Arc<Previews>>>,
    request: Request,
    next: Next,
) -> Response {
    let host = headers::text(request.headers(), "host").or(request.uri().host()).unwrap_or_default();
    let answer = match previews.map(|previews| (previews.origins.addressee(host), previews)) {
        None | Some((Addressee::Hangar, _)) => return next.run(request).await,
        Some((Addressee::Nothing, _)) => Err(Problem::no_such("preview")),
        Some((Addressee::Preview(preview), previews)) => previews.serve(preview, request).await,
    };
    answer.unwrap_or_else(|problem| {
        let message = format!("Hangar: {}.\n", problem.detail);
        (problem.into_response().status(), [(CACHE_CONTROL, "no-store")], message).into_response()
    })
}

impl Previews {
    pub fn configured(
        config: &Config,
        store: &AppStore,
        service: &Service,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(domain) = &config.preview_domain else { return Ok(None) };
        let site = config.public_url.clone().context("previews need the public URL")?;
        let address = config.pod_ip.unwrap_or(config.companion_listen.ip());
        anyhow::ensure!(
            !address.is_unspecified(),
            "previews need this replica's own address, in HANGAR_POD_IP"
        );
        Ok(Some(Arc::new(Self {
            store: store.clone(),
            service: service.clone(),
            origins: Origins::new(site, domain)?,
            tunnels: Tunnels::new(SocketAddr::new(address, config.companion_listen.port())),
        })))
    }

    /// The address at which a browser trades `ticket` for a pass, and then goes on to `path`.
    pub fn entrance(&self, preview: Preview, ticket: &PreviewToken, path: &str) -> String {
        let query = [("ticket", ticket.expose()), ("path", path)];
        format!("{}{ENTRANCE}?{}", self.origins.of(preview), encoded(&query))
    }

    fn has_tls(&self) -> bool {
        self.origins.site.scheme() == "https"
    }

    fn cookie_name(&self) -> String {
        format!("{}{}", if self.has_tls() { "__Host-" } else { "" }, headers::PASS)
    }

    async fn serve(self: Arc<Self>, preview: Preview, request: Request) -> Result<Response, Problem> {
        if headers::is_from_elsewhere(request.headers(), &self.origins.of(preview))
            || request.method() == Method::CONNECT
        {
            return Err(Problem::new(Reason::CrossSite, "another page may not send this request"));
        } else if request.headers().contains_key("service-worker") {
            // A service worker would see the ticket of each later visit.
            return Err(Problem::new(Reason::NoPreview, "a preview may not install a service worker"));
        } else if request.uri().path() == ENTRANCE {
            return self.enter(preview, request.uri().query().unwrap_or_default()).await;
        }
        let cookies = CookieJar::from_headers(request.headers());
        let pass = PreviewToken::from(cookies.get(&self.cookie_name()).map_or("", Cookie::value)).hash();
        let is_visit = request.method() == Method::GET && headers::is_navigation(request.headers());
        match self.store.preview_access(preview, &pass).await? {
            Ok(sandbox) => self.forward(preview, pass, (sandbox, preview.port), request).await,
            Err(cause) if cause.reason() == Reason::NotSignedIn && is_visit => {
                let (Preview { session, port }, query) = (preview, encoded(&[("path", path_of(&request))]));
                Ok(Redirect::to(&format!("{}sessions/{session}/previews/{port}?{query}", self.origins.site))
                    .into_response())
            }
            Err(cause) => Err(cause.into()),
        }
    }

    async fn enter(&self, preview: Preview, query: &str) -> Result<Response, Problem> {
        let field = |name: &str| {
            form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).unwrap_or_default().1
        };
        let (ticket, pass) = (PreviewToken::from(&*field("ticket")), PreviewToken::generate());
        if !self.store.redeem_preview_ticket(preview, &ticket.hash(), &pass.hash()).await? {
            return Err(Problem::new(
                Reason::NotSignedIn,
                "this link has been used; open the preview from its room",
            ));
        }
        let cookie = Cookie::build((self.cookie_name(), pass.expose().to_owned()))
            .path("/")
            .http_only(true)
            .secure(self.has_tls())
            .same_site(SameSite::Lax);
        let origin = self.origins.of(preview);
        let target = url::Url::parse(&format!("{origin}/{}", field("path").trim_start_matches('/')))
            .map_or(origin, Into::into);
        let private = [(CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer")];
        Ok((CookieJar::new().add(cookie), private, Redirect::to(&target)).into_response())
    }

    async fn forward(
        self: Arc<Self>,
        preview: Preview,
        pass: TokenHash,
        destination: tunnels::Destination,
        mut request: Request,
    ) -> Result<Response, Problem> {
        let browser = hyper::upgrade::on(&mut request);
        *request.uri_mut() = path_of(&request).parse().unwrap_or_default();
        *request.version_mut() = axum::http::Version::HTTP_11;
        headers::for_sandbox(request.headers_mut(), preview.port);
        let mut connection = self.tunnels.connect(&self.store, destination).await?;
        let mut ended = Box::pin(self.clone().until_ended(preview, pass));
        let mut response = tokio::select! {
            response = connection.send_request(request) => response.map_err(|_| tunnels::unanswered(preview.port))?,
            () = &mut ended => return Err(tunnels::unanswered(preview.port)),
        };
        self.tunnels.give_back(destination, connection);
        headers::for_browser(response.headers_mut(), preview.port, &self.origins.of(preview));
        *response.version_mut() = axum::http::Version::HTTP_11;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(
                response.map(|body| Body::from_stream(Body::new(body).into_data_stream().take_until(ended)))
            );
        }
        let sandbox = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let Ok((browser, sandbox)) = tokio::try_join!(browser, sandbox) else { return };
            let (mut browser, mut sandbox) = (TokioIo::new(browser), TokioIo::new(sandbox));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut browser, &mut sandbox) => {}
                () = ended => {}
            }
        });
        Ok(response.map(|_| Body::empty()))
    }

    /// Ends when the pass no longer reaches the sandbox, when that cannot be told, or when this replica shuts down.
    async fn until_ended(self: Arc<Self>, preview: Preview, pass: TokenHash) {
        let checking = async {
            sleep(RECHECK_EVERY).await;
            while matches!(self.store.preview_access(preview, &pass).await, Ok(Ok(_))) {
                sleep(RECHECK_EVERY).await;
            }
        };
        self.service.shutdown.run_until_cancelled(checking).await;
    }
}

fn path_of(request: &Request) -> &str {
    request.uri().path_and_query().map_or("/", |path| path.as_str())
}

fn encoded(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}
