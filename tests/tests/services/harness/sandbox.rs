//! A simulated sandbox with no pod. The test holds both the companion's token and the agent's, and acts as either.

use hangar_domain::companion::SandboxSettings;
use hangar_domain::ids::{SandboxId, SessionId};
use hangar_domain::token::{CompanionToken, GrantToken};
use hangar_store::operator::{Destination, NewSandbox};
use hangar_tests::shell::Shell;
use serde_json::{Value, json};

use super::World;
use super::program::Program;

/// The all-zero object id, which in a push means that the ref does not exist.
pub const ZERO: &str = "0000000000000000000000000000000000000000";

pub struct Sandbox {
    pub session: SessionId,
    pub token: CompanionToken,
    /// The agent's shell, in which git sends the agent's token.
    pub shell: Shell,
    pub http: reqwest::Client,
    companion_api: String,
}

impl World {
    /// Records a sandbox for the session, as the operator does before it creates a pod. The sandbox has not joined yet.
    pub async fn launch(&self, session: SessionId, settings: &SandboxSettings) -> Sandbox {
        let (token, destination) = (CompanionToken::generate(), Destination::Session(session));
        let sandbox =
            NewSandbox { id: SandboxId::random(), destination, pod_name: "pod", token: &token, settings };
        assert!(self.operator.add_sandbox(&sandbox).await.unwrap());
        let shell = Shell::new(&format!("Bearer {}", token.agent_token().expose()));
        Sandbox { session, token, shell, http: reqwest::Client::new(), companion_api: self.server.url(8081) }
    }

    /// Opens a session, and returns its sandbox after it has joined. Nothing is cloned yet.
    pub async fn joined(&self, person: &str, branch: &str) -> Sandbox {
        let sandbox =
            self.launch(self.open(person, branch).await.unwrap().id, &SandboxSettings::default()).await;
        assert_eq!(sandbox.call("join", json!({"isolated": true})).await.0, 200);
        sandbox
    }

    /// Starts a sandbox for a submitted job: it joins, claims the job and clones `app`.
    pub async fn start_job(&self, id: &str) -> Sandbox {
        let sandbox = self.launch(SessionId(id.parse().unwrap()), &SandboxSettings::default()).await;
        assert_eq!(sandbox.call("join", json!({"isolated": true})).await.0, 200);
        assert_eq!(sandbox.call("claim", Value::Null).await.1["id"], id);
        sandbox.shell.run(&format!("git clone -q {} .", self.gateway.git("app"))).await;
        sandbox
    }

    /// Like [`Self::joined`], but also clones `app` and checks out the session's branch.
    pub async fn sandbox(&self, person: &str, branch: &str) -> Sandbox {
        let sandbox = self.joined(person, branch).await;
        sandbox
            .shell
            .run(&format!("git clone -q {} .; git checkout -qB {branch}", self.gateway.git("app")))
            .await;
        sandbox
    }
}

impl Program {
    /// The URL of a repository on this gateway.
    pub fn git(&self, repository: &str) -> String {
        format!("{}/git/{repository}.git", self.url(8080))
    }
}

impl Sandbox {
    /// Posts to the companion API with the companion's token, and returns the status and the body.
    pub async fn call(&self, path: &str, body: Value) -> (u16, Value) {
        let request = self.http.post(format!("{}/companion/v1/{path}", self.companion_api));
        let response = request.bearer_auth(self.token.expose()).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Claims the next turn, posts its console events, and finishes it with `reply`. Returns the claimed turn.
    pub async fn answer(&self, events: Value, reply: &str) -> Value {
        let (_, turn) = self.call("claim", Value::Null).await;
        let path = format!("dispatches/{}", turn["id"].as_str().unwrap());
        assert_eq!(
            self.call(&format!("{path}/events"), json!({"first_number": 0, "events": events})).await.0,
            200
        );
        let report =
            json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": ""}, "reply": reply});
        assert_eq!(self.call(&format!("{path}/finish"), report).await.0, 200);
        turn
    }

    /// Claims the next turn, and reports that it failed.
    pub async fn fail_turn(&self) {
        let (_, turn) = self.call("claim", Value::Null).await;
        let report = json!({"phase": "Failed", "cause": {"reason": "AgentError", "message": "overloaded"}});
        let path = format!("dispatches/{}/finish", turn["id"].as_str().unwrap());
        assert_eq!(self.call(&path, report).await.0, 200);
    }

    /// Registers a delivery grant to move the job's branch from `old` to HEAD. Returns the start of a git command that
    /// authenticates with that grant.
    pub async fn granted_git(&self, old: &str) -> String {
        let (token, new) = (GrantToken::generate(), self.shell.run("git rev-parse HEAD").await);
        let grant = json!({"token": token.expose(), "old": old, "new": new});
        assert_eq!(self.call(&format!("dispatches/{}/grant", self.session), grant).await, (200, Value::Null));
        format!("git -c http.extraHeader= -c 'http.extraHeader=Authorization: Bearer {}'", token.expose())
    }

    /// Pushes one commit and finishes the job, as the job's companion would.
    pub async fn deliver(&self, branch: &str, reply: &str) {
        let old = self
            .shell
            .attempt(&format!("git checkout -q {branch}; git rev-parse HEAD"))
            .await
            .unwrap_or(ZERO.into());
        let commit = self.shell.run("commit work; git rev-parse HEAD").await;
        self.shell
            .run(&format!("{} push -q origin HEAD:refs/heads/{branch}", self.granted_git(&old).await))
            .await;
        let report = json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": "the check passed"}, "reply": reply, "commit": commit});
        assert_eq!(self.call(&format!("dispatches/{}/finish", self.session), report).await.0, 200);
    }

    /// Builds a request that carries the agent's token.
    pub fn request(&self, method: reqwest::Method, url: String) -> reqwest::RequestBuilder {
        self.http.request(method, url).bearer_auth(self.token.agent_token().expose())
    }

    /// Builds a `git-receive-pack` request for `app`, with the agent's token.
    pub fn receive_pack(&self, gateway: &Program, body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        self.request(reqwest::Method::POST, format!("{}/git-receive-pack", gateway.git("app"))).body(body)
    }

    /// Sends a hand-built push, such as one that the git client would never send, and returns the response's body.
    pub async fn raw_push(&self, gateway: &Program, body: Vec<u8>) -> String {
        self.receive_pack(gateway, body).send().await.unwrap().text().await.unwrap()
    }

    /// Builds the body of a push: the commands in `lines`, then a pack of what HEAD has and `origin/main` lacks.
    pub async fn push_body(&self, lines: &[String]) -> Vec<u8> {
        self.shell
            .run("printf 'HEAD\\n^origin/main\\n' | git pack-objects -q --revs --stdout >../pack")
            .await;
        [commands(lines), std::fs::read(self.shell.folder().join("../pack")).unwrap()].concat()
    }
}

/// Encodes a push's commands as pkt-lines. The first line also requests the `report-status` capability.
pub fn commands(lines: &[String]) -> Vec<u8> {
    let asks = std::iter::once("\0report-status").chain(std::iter::repeat(""));
    let packets =
        lines.iter().zip(asks).map(|(line, asks)| format!("{:04x}{line}{asks}", 4 + line.len() + asks.len()));
    (packets.collect::<String>() + "0000").into_bytes()
}
