//! A small forge: a web server in front of the real `git http-backend`. It checks credentials, and a test can make it
//! pause or fail in the middle of a push.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::serve::ListenerExt;
use axum_extra::headers::authorization::Basic;
use axum_extra::headers::{Authorization, HeaderMapExt};
use futures::StreamExt;
use hangar_tests::eventually;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

/// The password that a new backend accepts, for fetching from and pushing to every repository.
pub const TOKEN: &str = "forge-token";

#[derive(Clone)]
pub struct Backend {
    pub url: String,
    root: Arc<TempDir>,
    /// Maps each accepted password to the path prefix that it gives access to, and to whether it may push.
    pub passwords: Arc<Mutex<HashMap<String, (String, bool)>>>,
    /// A failure to inject into the next push.
    pub mishap: Arc<Mutex<Option<Mishap>>>,
}

/// Makes the backend answer a push with a 504, as a forge's reverse proxy does on a timeout. The variant says whether
/// the push is applied first.
#[derive(Clone, Copy)]
pub enum Mishap {
    BeforeApplying,
    AfterApplying,
}

/// Serves `routes` on a free loopback port until the test's runtime ends, and returns the base URL.
pub async fn serve(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

impl Backend {
    pub async fn start() -> Self {
        let passwords = Arc::new(Mutex::new([(TOKEN.into(), ("/".into(), true))].into()));
        let backend = Self {
            url: String::new(),
            root: Arc::new(TempDir::new().unwrap()),
            passwords,
            mishap: Arc::default(),
        };
        Self { url: serve(Router::new().fallback(handle).with_state(backend.clone())).await, ..backend }
    }

    /// The folder of a bare repository.
    pub fn folder(&self, name: &str) -> PathBuf {
        self.root.path().join(format!("acme/{name}.git"))
    }

    /// The commit that a branch of `app` points at.
    pub fn tip(&self, branch: &str) -> Option<String> {
        Some(std::fs::read_to_string(self.folder("app").join("refs/heads").join(branch)).ok()?.trim().into())
    }

    /// Creates an empty repository, and returns its URL.
    pub async fn create_repository(&self, name: &str, object_format: &str) -> String {
        let arguments = ["init", "-q", "--bare", "-b", "main", "--object-format", object_format];
        assert!(Command::new("git").args(arguments).arg(self.folder(name)).status().await.unwrap().success());
        let offers = "[uploadpack]\nallowFilter = true\n[receive]\nadvertisePushOptions = true\ncertNonceSeed = x\nkeepAlive = 1\nautogc = false\n";
        let config = self.folder(name).join("config");
        std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + offers).unwrap();
        format!("{}/acme/{name}.git", self.url)
    }

    /// Installs a shell script as one of a repository's git hooks.
    pub fn hook(&self, repository: &str, name: &str, script: &str) {
        let path = self.folder(repository).join("hooks").join(name);
        // A child process writes the file. If this process had it open for writing, another test's fork could inherit
        // the descriptor, and running the hook would fail with "text file busy".
        let write = r#"mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1""#;
        assert!(
            std::process::Command::new("sh")
                .args(["-ec", write, "-"])
                .arg(path)
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
    }

    /// Makes the next push to `app` wait at one step until [`Self::resume`] is called. The steps, in order, are:
    /// `listing` (before the refs are advertised), `receiving` (before the request's body is read), `checking` (in the
    /// pre-receive hook) and `reporting` (after the refs are updated, and before the client is told).
    pub fn pause_at(&self, step: &str) {
        self.hook("app", "pre-receive", &self.wait_script("checking"));
        self.hook(
            "app",
            "reference-transaction",
            &format!("[ $1 = committed ] || exit 0\n{}", self.wait_script("reporting")),
        );
        std::fs::write(self.root.path().join(step), "").unwrap();
    }

    /// A shell script that blocks until [`Self::resume`] is called, if a pause was requested at `step`.
    fn wait_script(&self, step: &str) -> String {
        let root = self.root.path().display();
        format!(
            "[ -e {root}/{step} ] || exit 0; mv {root}/{step} {root}/paused; while [ -e {root}/paused ]; do sleep 0.05; done"
        )
    }

    /// Waits until a push has reached the step given to [`Self::pause_at`].
    pub async fn paused(&self) {
        eventually(async || {
            std::fs::read(self.root.path().join("paused")).map_err(|_| "no push has paused".into())
        })
        .await;
    }

    pub fn resume(&self) {
        std::fs::remove_file(self.root.path().join("paused")).unwrap();
    }

    async fn wait_if_pause_requested(&self, step: &str) {
        if self.root.path().join(step).exists() {
            Command::new("sh").args(["-c", &self.wait_script(step)]).status().await.unwrap();
        }
    }
}

async fn handle(State(backend): State<Backend>, request: Request) -> Response {
    let (uri, pushing) = (request.uri().clone(), request.uri().to_string().contains("receive-pack"));
    if uri.path().starts_with("/acme/renamed") {
        return Redirect::permanent(&format!(
            "http://forge.invalid{}",
            uri.to_string().replace("renamed", "new")
        ))
        .into_response();
    }
    let login: Option<Authorization<Basic>> = request.headers().typed_get();
    let password = login.as_ref().map(Authorization::password).unwrap_or_default();
    let grant = backend.passwords.lock().unwrap().get(password).cloned();
    if !grant.is_some_and(|(prefix, may_push)| uri.path().starts_with(&prefix) && (may_push || !pushing)) {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response();
    }
    // The work runs in its own task so that, as on a real forge, it continues if the client disconnects.
    tokio::spawn(async move {
        if pushing {
            backend
                .wait_if_pause_requested(if uri.query().is_some() { "listing" } else { "receiving" })
                .await;
        }
        let mishap = backend.mishap.lock().unwrap().take_if(|_| pushing && uri.query().is_none());
        match mishap {
            None => return cgi(&backend, request).await,
            Some(Mishap::BeforeApplying) => {}
            Some(Mishap::AfterApplying) => {
                drop(axum::body::to_bytes(cgi(&backend, request).await.into_body(), usize::MAX).await)
            }
        }
        (StatusCode::GATEWAY_TIMEOUT, "upstream timed out").into_response()
    })
    .await
    .unwrap()
}

/// Runs `git http-backend` as a CGI program for one request, and streams its response.
async fn cgi(backend: &Backend, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let headers = [
        ("CONTENT_TYPE", "content-type"),
        ("HTTP_CONTENT_ENCODING", "content-encoding"),
        ("HTTP_GIT_PROTOCOL", "git-protocol"),
    ];
    let mut command = Command::new("git");
    command
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", backend.root.path())
        .env("PATH_INFO", parts.uri.path());
    command.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "hangar"),
        ("REQUEST_METHOD", parts.method.as_str()),
    ]);
    command.env("QUERY_STRING", parts.uri.query().unwrap_or_default());
    command.envs(
        headers
            .into_iter()
            .filter_map(|(name, header)| Some((name, parts.headers.get(header)?.to_str().ok()?))),
    );
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::with_capacity(1 << 16, child.stdout.take().unwrap()));
    let feeding = tokio::spawn(async move {
        let mut chunks = body.into_data_stream();
        while let Some(Ok(chunk)) = chunks.next().await
            && input.write_all(&chunk).await.is_ok()
        {}
    });
    // Read a whole push before answering. The benchmarks put nginx in front of this server, and nginx stops sending a
    // request's body once it has the response's headers.
    if parts.uri.path().ends_with("receive-pack") {
        feeding.await.unwrap();
    }

    let mut response = Response::builder();
    while let Some((name, value)) =
        (&mut output).lines().next_line().await.unwrap().as_deref().and_then(|line| line.split_once(": "))
    {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    let (to_client, chunks) = futures::channel::mpsc::unbounded::<std::io::Result<Vec<u8>>>();
    tokio::spawn(async move {
        while let Ok(chunk @ [_, ..]) = output.fill_buf().await {
            let length = chunk.len();
            to_client.unbounded_send(Ok(chunk.to_vec())).ok();
            output.consume(length);
        }
        child.wait().await
    });
    response.body(Body::from_stream(chunks)).unwrap()
}
