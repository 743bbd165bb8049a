//! Tests how Hangar follows pull requests. `every_forge` runs one suite against all three forges. The other files test
//! the rules, which are the same for each.

mod every_forge;
mod gitlab;
mod host;
mod merges;
mod polling;
mod removals;
mod rights;

use hangar_domain::forge::Forge;
use hangar_domain::ids::SessionId;
use hangar_store::operator::RepositoryRow;
use hangar_tests::web::{Caller, text};
use hangar_tests::{MEMBER1, eventually_equal, gitea};
use host::Host;
use reqwest::Method;
use serde_json::{Value, json};

use crate::github::wait_for_forge_tasks;
use crate::harness::github::GitHub;
use crate::harness::gitlab::{GitLab, PROJECT};
use crate::harness::{self, Sandbox, World};

/// A repository on a forge, with follow-ups on. It has a user who may push and one who may only read.
struct Project {
    world: World,
    host: Host,
    member: Caller,
    writer: String,
    reader: String,
}

impl Project {
    async fn on(forge: Forge) -> Self {
        let mut world = World::on(if forge == Forge::Gitea {
            harness::Forge::Gitea
        } else {
            harness::Forge::HttpBackend
        })
        .await;
        let (mut writer, mut reader) = ("writer".to_owned(), "reader".to_owned());
        let (host, api) = match forge {
            Forge::GitHub => {
                let (github, api) = GitHub::start(&world.backend).await;
                github.records().permissions.extend([(writer.clone(), "write"), (reader.clone(), "read")]);
                (Host::GitHub(github), Some(api))
            }
            Forge::GitLab => {
                let (gitlab, site) = GitLab::start(&world.backend).await;
                world.app.url = format!("{}/{PROJECT}.git", world.backend.url).parse().unwrap();
                (Host::GitLab(gitlab), Some(format!("{site}/api/v4")))
            }
            _ => {
                let path = format!("repos/acme/{}", world.app.url.identity().rsplit('/').next().unwrap());
                (writer, reader) = tokio::join!(
                    gitea::create_collaborator(&path, "write"),
                    gitea::create_collaborator(&path, "read")
                );
                (Host::Gitea(path), None)
            }
        };
        world.use_forge_api(api.as_deref()).await;
        world.app =
            RepositoryRow { forge, follow_reviews: true, fix_checks: 2, forge_tools: true, ..world.app };
        world.operator.put_repository(&world.app).await.unwrap();
        Self { member: world.caller(MEMBER1).await, world, host, writer, reader }
    }

    fn github(&self) -> &GitHub {
        let Host::GitHub(github) = &self.host else { panic!("this is not GitHub") };
        github
    }

    async fn change_settings(&self, change: impl FnOnce(&mut RepositoryRow)) {
        let mut row = self.world.app.clone();
        change(&mut row);
        self.world.operator.put_repository(&row).await.unwrap();
    }

    /// Opens a session on the branch `topic`, in which one turn pushes the files `a` and `b`.
    async fn session(&self) -> Sandbox {
        let sandbox = self.world.sandbox(MEMBER1, "topic").await;
        self.ask(&sandbox, "Add two files").await;
        work(&sandbox, "commit a; commit b", "Added them.").await;
        sandbox
    }

    /// Like [`Self::session`], with its pull request open.
    async fn session_with_pull_request(&self) -> Sandbox {
        let sandbox = self.session().await;
        self.open(&sandbox, Value::Null).await;
        sandbox
    }

    async fn ask(&self, sandbox: &Sandbox, prompt: &str) -> Value {
        self.member
            .create(&format!("/api/sessions/{}/dispatches", sandbox.session), json!({"prompt": prompt}))
            .await
    }

    async fn open(&self, sandbox: &Sandbox, chosen: Value) {
        let (status, session) =
            self.member.post(&format!("/api/sessions/{}/pull-request", sandbox.session), chosen).await;
        assert_eq!(status, 200, "{session}");
        self.settle().await;
    }

    /// Has the gateway read the pull requests now, and waits until it has nothing left to do.
    async fn settle(&self) {
        let reading = "SELECT count(*) FROM pull_requests WHERE due_at <= now() OR leased_until > now()";
        wait_for_forge_tasks(&self.world).await;
        self.world.database.read("SELECT read_soon(id) FROM pull_requests").await;
        eventually_equal("0", async || self.world.database.read(reading).await).await;
        wait_for_forge_tasks(&self.world).await;
    }

    async fn status(&self, session: SessionId) -> Value {
        self.member.get(&format!("/api/sessions/{session}")).await["pull_request_status"].take()
    }

    /// The path of the session's pull request in Hangar's API.
    async fn path(&self, session: SessionId) -> String {
        format!("/api/pull-requests/{}", text(&self.status(session).await["id"]))
    }

    async fn said(&self, session: SessionId) -> String {
        self.member.transcript(&self.member.room_of(session).await).await.join("\n")
    }

    /// Settles, and returns the briefs of all the dispatches that wait.
    async fn waiting(&self) -> String {
        self.settle().await;
        self.world
            .database
            .read("SELECT brief FROM dispatches WHERE phase = 'Queued' ORDER BY position")
            .await
    }

    async fn audited(&self, action: &str) -> Vec<Value> {
        self.world.caller(hangar_tests::ADMIN).await.items(&format!("/api/audit?action={action}")).await
    }

    async fn use_tool(&self, sandbox: &Sandbox, name: &str, arguments: Value) -> Result<String, String> {
        let result = self.mcp(sandbox, "tools/call", json!({"name": name, "arguments": arguments})).await;
        let said = text(&result["content"][0]["text"]).to_owned();
        if result["isError"] == true { Err(said) } else { Ok(said) }
    }

    async fn mcp(&self, sandbox: &Sandbox, method: &str, params: Value) -> Value {
        let request = sandbox.request(Method::POST, format!("{}/mcp", self.world.gateway.url(8080)));
        let response = request
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            .send()
            .await;
        response.unwrap().json::<Value>().await.unwrap()["result"].take()
    }
}

/// Claims the next turn, or goes on with the running one. It runs `script`, pushes and finishes, and returns the tip.
async fn work(sandbox: &Sandbox, script: &str, reply: &str) -> String {
    let (_, turn) = sandbox.call("claim", Value::Null).await;
    let start = sandbox.shell.run("git rev-parse HEAD").await;
    let commit = sandbox.shell.run(&format!("{script}; git push -q origin HEAD; git rev-parse HEAD")).await;
    let report = json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": ""}, "reply": reply,
        "commit": commit, "start_commit": (start != commit).then_some(start)});
    assert_eq!(sandbox.call(&format!("dispatches/{}/finish", text(&turn["id"])), report).await.0, 200);
    commit
}
