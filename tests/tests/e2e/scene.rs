//! One test's part of the shared stack. What it applied goes when it ends.

use hangar_tests::browser::Browser;
use hangar_tests::shell::Shell;
use hangar_tests::web::{Caller, text};
use hangar_tests::{MEMBER1, eventually, gitea, setting, unique};
use serde_json::{Value, json};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static STACK: RwLock<()> = RwLock::const_new(());

pub struct Scene {
    pub label: String,
    /// Has kubectl, and reaches Gitea directly.
    pub shell: Shell,
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Scene {
    pub async fn new() -> Self {
        Self {
            label: unique("scene"),
            shell: gitea::laptop(),
            _shared: Some(STACK.read().await),
            _alone: None,
        }
    }

    /// For a test that changes the stack itself.
    pub async fn alone() -> Self {
        Self {
            label: unique("scene"),
            shell: gitea::laptop(),
            _shared: None,
            _alone: Some(STACK.write().await),
        }
    }

    pub fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "labels": {"test": self.label}});
        json!({"apiVersion": "hangar.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// As one file, in this order.
    pub async fn try_apply(&self, options: &str, objects: &[Value]) -> Result<String, String> {
        let file = unique("../objects");
        self.shell.write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.shell.attempt(&format!("kubectl apply {options} -f {file}")).await
    }

    /// Gives the new object's name.
    pub async fn apply(&self, kind: &str, spec: Value) -> String {
        let name = unique(&kind.to_lowercase());
        self.try_apply("", &[self.object(kind, &name, spec)]).await.unwrap();
        name
    }

    /// A Repository for a new repository in Gitea, which the scene's shell has filled by `seed`.
    pub async fn repository(&self, seed: &str, mut spec: Value) -> String {
        let name = unique("repo");
        let url = gitea::create_repository(&name, "sha1").await;
        self.shell
            .run(&format!(
                "git clone -q {url} {name}; cd {name}; commit first; {seed}; git push -q origin main"
            ))
            .await;
        (spec["url"], spec["credential"]) =
            (json!(url), json!(if spec["mode"] == "Direct" { "direct" } else { "acme" }));
        self.try_apply("", &[self.object("Repository", &name, spec)]).await.unwrap();
        self.until("repository", &name, |status| condition(status, "Ready")["status"] == "True").await;
        name
    }

    /// The stack's `app` under a new name, with these settings.
    pub async fn app_with(&self, mut spec: Value) -> String {
        (spec["url"], spec["credential"]) = (json!(gitea::url("app")), json!("acme"));
        self.apply("Repository", spec).await
    }

    /// A session on `app`, in a new SandboxClass.
    pub async fn session_in(&self, class: Value) -> String {
        let class = self.apply("SandboxClass", class).await;
        self.session(&self.app_with(json!({"sandboxClass": class})).await).await
    }

    pub async fn patch(&self, what: &str, spec: Value) {
        self.shell.run(&format!("kubectl patch {what} --type merge -p '{}'", json!({"spec": spec}))).await;
    }

    pub async fn session(&self, repository: &str) -> String {
        self.apply("Session", json!({"repository": repository, "person": MEMBER1})).await
    }

    pub async fn dispatch(&self, session: &str, command: &str) -> String {
        self.apply(
            "Dispatch",
            json!({"session": session, "person": MEMBER1, "prompt": format!("run: {command}")}),
        )
        .await
    }

    pub async fn ended(&self, dispatch: &str) -> Value {
        self.until("dispatch", dispatch, |status| condition(status, "Complete")["status"] == "True").await
    }

    /// Has the agent run a command, and gives the status of a turn that must succeed.
    pub async fn turn(&self, session: &str, command: &str) -> Value {
        self.succeeded(&self.dispatch(session, command).await).await
    }

    pub async fn succeeded(&self, dispatch: &str) -> Value {
        let status = self.ended(dispatch).await;
        assert_eq!(status["phase"], "Succeeded", "{status}");
        status
    }

    pub async fn reply(&self, session: &str, command: &str) -> String {
        text(&self.turn(session, command).await["reply"]).into()
    }

    pub async fn get(&self, what: &str) -> Result<Value, String> {
        Ok(serde_json::from_str(&self.shell.attempt(&format!("kubectl get -o json {what}")).await?).unwrap())
    }

    pub async fn until(&self, kind: &str, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let status = self.get(&format!("{kind} {name}")).await?["status"].take();
            if wanted(&status) { Ok(status) } else { Err(format!("{kind} {name} is {status}")) }
        })
        .await
    }

    pub async fn phase(&self, kind: &str, name: &str, phase: &str) -> Value {
        self.until(kind, name, |status| status["phase"] == phase).await
    }

    /// Gives the message of the session's `Ready` condition, once it has that reason.
    pub async fn reason(&self, session: &str, reason: &str) -> String {
        let status =
            self.until("session", session, |status| condition(status, "Ready")["reason"] == reason).await;
        text(&condition(&status, "Ready")["message"]).into()
    }

    /// Gives the message of a turn that must fail for that reason.
    pub async fn failure(&self, dispatch: &str, reason: &str) -> String {
        let status = self.ended(dispatch).await;
        let ending = condition(&status, "Complete");
        assert_eq!([&status["phase"], &ending["reason"]], ["Failed", reason], "{status}");
        text(&ending["message"]).into()
    }

    pub async fn id(&self, kind: &str, name: &str) -> String {
        text(&self.until(kind, name, |status| status["id"].is_string()).await["id"]).into()
    }

    pub async fn pod(&self, session: &str) -> String {
        text(&self.until("session", session, |status| status["pod"].is_string()).await["pod"]).into()
    }

    /// Waits for Hangar itself to say this in the session's room.
    pub async fn room_is_told(&self, session: &str, words: &str) {
        let member = caller(MEMBER1).await;
        let room = member.room_of(self.id("session", session).await).await;
        eventually(async || {
            let said = member.transcript(&room).await;
            let found = said.iter().any(|line| !line.starts_with("user:") && line.contains(words));
            found.then_some(()).ok_or(format!("{words:?} is not in {said:?}"))
        })
        .await;
    }

    pub async fn gone(&self, what: &str) {
        eventually(async || match self.get(what).await {
            Err(error) if error.contains("NotFound") => Ok(()),
            _ => Err(format!("{what} is still there")),
        })
        .await;
    }

    /// Returns once the agent's command has made `/tmp/started`.
    pub async fn started(&self, session: &str) {
        let pod = self.phase("session", session, "Working").await["pod"].take();
        eventually(async || {
            self.shell.attempt(&format!("kubectl exec {} -- rm /tmp/started", text(&pod))).await
        })
        .await;
    }

    /// Ends a pod's container with no warning.
    pub async fn kill(&self, pod: &str) {
        let found = self.get(&format!("pod {pod}")).await.unwrap();
        let id = text(&found["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
        self.shell.run(&format!("ctr -n k8s.io tasks kill --signal KILL {id}")).await;
    }

    pub async fn sql(&self, query: &str) -> String {
        self.shell
            .run(&format!(
                "psql -XAt -v ON_ERROR_STOP=1 '{}' <<'SQL'\n{query}\nSQL",
                setting("OWNER_DATABASE_URL")
            ))
            .await
    }

    /// Runs a script in a fresh clone of a branch, straight from Gitea.
    pub async fn in_gitea(&self, repository: &str, branch: &str, script: &str) -> String {
        let folder = unique("clone");
        self.shell
            .run(&format!(
                "git clone -q -b {branch} {} {folder}; cd {folder}; {script}",
                gitea::url(repository)
            ))
            .await
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let selector = format!("--selector=test={}", self.label);
        std::process::Command::new("kubectl")
            .args(["delete", "hangar", "--wait=false", &selector])
            .output()
            .unwrap();
    }
}

pub fn condition(status: &Value, kind: &str) -> Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|found| found["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

pub async fn caller(email: &str) -> Caller {
    Caller::sign_in(&setting("HANGAR_URL"), email).await
}

pub async fn browser(email: &str, path: &str) -> Browser {
    Browser::signed_in(&setting("HANGAR_URL"), email, path).await
}

/// The conversations that the scripted model was sent, if they hold `marker`.
pub async fn model_requests(marker: &str) -> Vec<String> {
    let all: Vec<Value> =
        reqwest::get(format!("{}/requests", setting("MODEL_URL"))).await.unwrap().json().await.unwrap();
    all.iter().map(Value::to_string).filter(|request| request.contains(marker)).collect()
}

pub fn in_checkout(path: &str) -> String {
    format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Asserts that the model was reminded of `earlier` along with the turn that holds `later`.
pub async fn assert_remembered(earlier: &str, later: &str) {
    hangar_tests::assert_contains(&model_requests(later).await[0], earlier);
}
