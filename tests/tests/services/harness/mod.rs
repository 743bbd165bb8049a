//! The service tests' harness: a Hangar install without Kubernetes. The server and the gateway run as real processes,
//! and the test itself does the work of the operator and the companion.

pub mod backend;
pub mod conditional;
pub mod database;
pub mod github;
pub mod gitlab;
pub mod openapi;
pub mod program;
mod sandbox;
pub mod tls;
pub mod upstreams;

use backend::Backend;
use database::Database;
use hangar_domain::outcome::Cause;
use hangar_store::operator::{AccessList, NewSession, OperatorStore, RepositoryRow, ResourceKey, SessionRow};
use hangar_tests::shell::Shell;
use hangar_tests::web::Caller;
use hangar_tests::{gitea, setting, unique};
use program::Program;
pub use sandbox::{Sandbox, ZERO, commands};
use serde_json::json;
use tempfile::TempDir;

/// The environment variable and value that turn on trusted login, which needs only an email address.
pub const TRUSTED: (&str, &str) = ("HANGAR_TRUSTED_LOGIN", "anyone-can-sign-in-as-anyone");

/// The webhook secret of the credential `acme`.
pub const SECRET: &str = "webhook-secret";

/// Which git server hosts the test's repository.
#[derive(Clone, Copy, Debug)]
pub enum Forge {
    /// `git http-backend` behind the harness's own web server, which a test can pause or make fail.
    HttpBackend,
    /// The test stack's real Gitea.
    Gitea,
}

/// One test's private install: a database, a server, a gateway, and a repository named `app` on a forge.
pub struct World {
    pub database: Database,
    /// The operator's connection to the database, through which the test acts as the operator.
    pub operator: OperatorStore,
    pub backend: Backend,
    pub server: Program,
    pub gateway: Program,
    /// A developer's clone of `app`, which reaches the forge directly instead of through the gateway.
    pub laptop: Shell,
    /// The settings with which the Repository `app` was first stored.
    pub app: RepositoryRow,
    /// The folder from which the gateway reads the forge credential and the model key.
    pub secrets: TempDir,
}

impl World {
    pub async fn new() -> Self {
        Self::on(Forge::HttpBackend).await
    }

    /// Starts an install whose repository is on `forge` and has two commits on `main`.
    pub async fn on(forge: Forge) -> Self {
        let world = Self::empty(forge, "sha1").await;
        world.laptop.run("commit first; commit second; git push -q origin main").await;
        world
    }

    /// Starts an install whose repository has no commits. `object_format` is `sha1` or `sha256`.
    pub async fn empty(forge: Forge, object_format: &str) -> Self {
        let (database, backend, secrets) =
            (Database::new().await, Backend::start().await, TempDir::new().unwrap());
        let (url, token) = match forge {
            Forge::HttpBackend => {
                (backend.create_repository("app", object_format).await, backend::TOKEN.into())
            }
            Forge::Gitea => {
                (gitea::create_repository(&unique("app"), object_format).await, setting("FORGE_TOKEN"))
            }
        };
        let laptop = Shell::with_password(&token);
        laptop
            .run(&format!("git init -q --object-format {object_format}; git remote add origin {url}"))
            .await;
        let app = RepositoryRow {
            name: "app".into(),
            url: url.parse().unwrap(),
            credential: "acme".into(),
            default_branch: "main".parse().unwrap(),
            protected_branches: vec!["release/*".into(), "hangar/keep_?".into()],
            members_name_branches: true,
            also_read: vec!["library".into()],
            setup: None,
            clone_filter: None,
            sparse_paths: Vec::new(),
            access: None,
            forge: hangar_domain::forge::Forge::Plain,
            direct: false,
            check_script: None,
            check_tries: 3,
            issue_label: None,
            scan: Default::default(),
            dispatch_budget: None,
            daily_budget: None,
            all_project_settings: false,
            follow_reviews: false,
            fix_checks: 0,
            forge_tools: false,
            protected_paths: Vec::new(),
            start_script: None,
            cache_key_files: None,
            self_service: false,
            slack_channels: Vec::new(),
            slack_default_in: Vec::new(),
            mentions: vec![hangar_domain::agent::Mention::Claude],
        };
        let (server, gateway) =
            tokio::join!(start_server(&database), start_gateway(&database, &secrets, &url, &[]));
        let operator = OperatorStore::connect(&database.url("hangar_operator")).await.unwrap();
        operator.put_repository(&app).await.unwrap();
        let world = Self { database, operator, backend, server, gateway, laptop, app, secrets };
        world.set_secret(&format!("{token}\n"));
        world
    }

    /// Writes the secret of the forge credential `acme`, which running gateways pick up without a restart.
    pub fn set_secret(&self, secret: &str) {
        std::fs::create_dir_all(self.secrets.path().join("acme")).unwrap();
        std::fs::write(self.secrets.path().join("acme/secret"), secret).unwrap();
    }

    /// Starts another gateway replica on the same database. `env` adds to or overrides the usual settings.
    pub async fn another_gateway(&self, env: &[(&str, String)]) -> Program {
        start_gateway(&self.database, &self.secrets, self.app.url.as_str(), env).await
    }

    /// Starts another server replica on the same database. `env` adds to or overrides the usual settings.
    pub async fn another_server(&self, env: &[(&str, String)]) -> Program {
        let usual = [("HANGAR_DATABASE_URL", self.database.url("hangar_app")), (TRUSTED.0, TRUSTED.1.into())];
        Program::start("hangar-server", &[&usual, env].concat()).await
    }

    /// Restarts the services so that they take webhooks, and find the forge's API at `api` if that is given.
    pub async fn use_forge_api(&mut self, api: Option<&str>) {
        let prefix = self.app.url.as_str().rsplit_once('/').unwrap().0;
        let credentials = json!({"acme": {"urlPrefix": prefix, "apiUrl": api.map(|api| format!("{api}/"))}});
        let secrets = self.secrets.path().join("webhooks");
        std::fs::create_dir_all(&secrets).unwrap();
        std::fs::write(secrets.join("acme"), format!("{SECRET}\r\n")).unwrap();
        let for_gateway = [
            ("HANGAR_CREDENTIALS", credentials.to_string()),
            ("HANGAR_PUBLIC_URL", "https://hangar.example.com".into()),
        ];
        let for_server = [("HANGAR_WEBHOOK_SECRETS_DIR", secrets.display().to_string())];
        (self.gateway, self.server) =
            tokio::join!(self.another_gateway(&for_gateway), self.another_server(&for_server));
    }

    /// Stores a Repository called `name`, with the settings of `app` and this access list.
    pub async fn restrict(&self, name: &str, people: &[&str], groups: &[&str]) {
        let people = people.iter().map(|email| email.parse().unwrap()).collect();
        let access =
            Some(AccessList { people, groups: groups.iter().map(|group| (*group).into()).collect() });
        self.operator
            .put_repository(&RepositoryRow { name: name.into(), access, ..self.app.clone() })
            .await
            .unwrap();
    }

    /// Signs a person in to the web API.
    pub async fn caller(&self, email: &str) -> Caller {
        Caller::sign_in(&self.server.url(8080), email).await
    }

    /// Opens a session on `app`, as the operator does for a Session resource. `Err` is the reason for a refusal.
    ///
    /// An empty `person` opens a session with no person, and an empty `branch` lets Hangar generate the name.
    pub async fn open(&self, person: &str, branch: &str) -> Result<SessionRow, Cause> {
        let resource = ResourceKey { name: unique("session"), uid: unique("uid") };
        let session = NewSession {
            repository: "app".into(),
            person: person.parse().ok(),
            branch: branch.parse().ok(),
            base_branch: None,
            take_branch: false,
            companion: None,
            choice: Default::default(),
        };
        self.operator.register_session(&resource, &session).await.unwrap();
        let row = self.operator.session(&resource.uid).await.unwrap().unwrap();
        row.cause.clone().map_or(Ok(row), Err)
    }

    /// The commit that a branch points at on the forge, or `None` if the branch does not exist.
    pub async fn tip(&self, branch: &str) -> Option<String> {
        let listed = self.laptop.run("git ls-remote origin").await;
        listed.lines().find_map(|line| Some(line.strip_suffix(&format!("\trefs/heads/{branch}"))?.to_owned()))
    }

    /// The creator records, one `BRANCH EMAIL` line each, sorted by branch.
    pub async fn records(&self) -> String {
        self.database.read("SELECT branch, email_of(person_id) FROM creator_records ORDER BY branch").await
    }
}

pub async fn start_server(database: &Database) -> Program {
    Program::start(
        "hangar-server",
        &[("HANGAR_DATABASE_URL", database.url("hangar_app")), (TRUSTED.0, TRUSTED.1.into())],
    )
    .await
}

async fn start_gateway(database: &Database, secrets: &TempDir, url: &str, env: &[(&str, String)]) -> Program {
    let usual = [
        ("HANGAR_DATABASE_URL", database.url("hangar_gateway")),
        ("HANGAR_CREDENTIALS", json!({"acme": {"urlPrefix": url.rsplit_once('/').unwrap().0}}).to_string()),
        ("HANGAR_CREDENTIALS_DIR", secrets.path().display().to_string()),
        ("HANGAR_MODEL_URL", setting("MODEL_URL")),
        ("HANGAR_MODEL_KEY_FILE", secrets.path().join("model").display().to_string()),
        ("HANGAR_SETTLE_AFTER_SECONDS", "3".into()),
    ];
    Program::start("hangar-gateway", &[&usual, env].concat()).await
}
