//! The end-to-end tests' harness. All tests share one running stack, and each works through its own [`Scene`].

use serde_json::{Value, json};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::browser::Browser;
use crate::shell::Shell;
use crate::web::{Caller, text};
use crate::{MEMBER1, eventually, eventually_equal, gitea, resources, setting, unique};

/// Most tests hold this lock for reading. A test that needs the stack to itself holds it for writing.
static STACK: RwLock<()> = RwLock::const_new(());

/// A command that signals that it has started, and then blocks until [`Scene::unblock_turn`] is called.
pub const AWAIT_GO: &str = "touch /tmp/started; until [ -e /tmp/go ]; do sleep 0.2; done";

/// One test's handle on the shared stack. Dropping it deletes the Hangar resources that carry its label.
pub struct Scene {
    /// The value of the `test` label on every resource that this scene builds.
    pub label: String,
    /// A shell that has kubectl, and whose git reaches Gitea directly instead of through the gateway.
    pub shell: Shell,
    cluster: kube::Client,
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Scene {
    pub async fn new() -> Self {
        Self {
            label: unique("scene"),
            shell: gitea::laptop(),
            cluster: kube::Client::try_default().await.unwrap(),
            _shared: Some(STACK.read().await),
            _alone: None,
        }
    }

    /// Waits until no other scene exists, and keeps new ones out. This is for a test that changes the stack itself, or
    /// that other tests' load would disturb. The test starts with no open session and no running job.
    pub async fn alone() -> Self {
        let scene = Self {
            label: unique("scene"),
            shell: gitea::laptop(),
            cluster: kube::Client::try_default().await.unwrap(),
            _shared: None,
            _alone: Some(STACK.write().await),
        };
        scene.close_every_session().await;
        scene
    }

    /// Closes every session, and waits for every job. A session that an earlier test opened on the web has no label, so
    /// it outlives that test, and its idle timeout would free its sandbox in the middle of a later one.
    async fn close_every_session(&self) {
        let left = "SELECT count(*), places_taken('the install') FROM sessions WHERE state = 'open'";
        // The deletion is repeated, since a new session gets its resource a moment after its row.
        eventually_equal("0|0", async || {
            self.shell.run("kubectl delete sessions --all --ignore-not-found --wait=false").await;
            self.sql(left).await
        })
        .await;
    }

    /// Builds the manifest of a Hangar resource, with the scene's label.
    pub fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "labels": {"test": self.label}});
        json!({"apiVersion": "hangar.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// Runs `kubectl apply` with `options` on one file that lists the objects in the given order.
    pub async fn try_apply(&self, options: &str, objects: &[Value]) -> Result<String, String> {
        let file = unique("../objects");
        self.shell.write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        self.shell.attempt(&format!("kubectl apply {options} -f {file}")).await
    }

    /// Creates a Hangar resource under a unique name, and returns the name.
    pub async fn apply(&self, kind: &str, spec: Value) -> String {
        let name = unique(&kind.to_lowercase());
        self.try_apply("", &[self.object(kind, &name, spec)]).await.unwrap();
        name
    }

    /// Creates a repository in Gitea and a Repository resource for it, and returns their name once the resource is
    /// ready. The script `seed` runs in a clone, after a first commit and before `main` is pushed.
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

    /// Creates another Repository resource for the stack's `app` repository, with these settings, and returns its name.
    pub async fn app_with(&self, mut spec: Value) -> String {
        (spec["url"], spec["credential"]) = (json!(gitea::url("app")), json!("acme"));
        self.apply("Repository", spec).await
    }

    /// Creates a SandboxClass with the spec `class`, and a Session on `app` that uses it. Returns the Session's name.
    pub async fn session_in(&self, class: Value) -> String {
        let class = self.apply("SandboxClass", class).await;
        self.session(&self.app_with(json!({"sandboxClass": class})).await).await
    }

    /// Merges `spec` into the spec of a resource. `what` is `KIND NAME`.
    pub async fn patch(&self, what: &str, spec: Value) {
        self.shell.run(&format!("kubectl patch {what} --type merge -p '{}'", json!({"spec": spec}))).await;
    }

    /// Creates a Session for member 1, and returns its name.
    pub async fn session(&self, repository: &str) -> String {
        self.apply("Session", json!({"repository": repository, "person": MEMBER1})).await
    }

    /// Creates a Dispatch that makes the agent run a shell command, and returns its name without waiting.
    pub async fn dispatch(&self, session: &str, command: &str) -> String {
        self.apply(
            "Dispatch",
            json!({"session": session, "person": MEMBER1, "prompt": format!("run: {command}")}),
        )
        .await
    }

    /// Waits for a Dispatch to end in any way, and returns its status.
    pub async fn ended(&self, dispatch: &str) -> Value {
        self.until("dispatch", dispatch, |status| condition(status, "Complete")["status"] == "True").await
    }

    /// Has the agent run a command, asserts that the turn succeeds, and returns the Dispatch's status.
    pub async fn turn(&self, session: &str, command: &str) -> Value {
        self.succeeded(&self.dispatch(session, command).await).await
    }

    /// Waits for a Dispatch to end, asserts that it succeeded, and returns its status.
    pub async fn succeeded(&self, dispatch: &str) -> Value {
        let status = self.ended(dispatch).await;
        assert_eq!(status["phase"], "Succeeded", "{status}");
        status
    }

    /// Like [`Self::turn`], but returns the agent's reply, which is the command's output.
    pub async fn reply(&self, session: &str, command: &str) -> String {
        text(&self.turn(session, command).await["reply"]).into()
    }

    /// Runs `kubectl get` with the arguments in `what`, and parses the JSON.
    pub async fn get(&self, what: &str) -> Result<Value, String> {
        Ok(serde_json::from_str(&self.shell.attempt(&format!("kubectl get -o json {what}")).await?).unwrap())
    }

    /// Waits until a resource's status satisfies `wanted`, and returns that status.
    pub async fn until(&self, kind: &str, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let found = resources::read(&self.cluster, &format!("{kind} {name}")).await?;
            let status = found.ok_or_else(|| format!("{kind} {name} does not exist"))?["status"].take();
            if wanted(&status) { Ok(status) } else { Err(format!("{kind} {name} is {status}")) }
        })
        .await
    }

    /// Waits until a resource is in `phase`, and returns its status.
    pub async fn phase(&self, kind: &str, name: &str, phase: &str) -> Value {
        self.until(kind, name, |status| status["phase"] == phase).await
    }

    /// Waits until a Session's `Ready` condition has this reason, and returns the condition's message.
    pub async fn reason(&self, session: &str, reason: &str) -> String {
        let status =
            self.until("session", session, |status| condition(status, "Ready")["reason"] == reason).await;
        text(&condition(&status, "Ready")["message"]).into()
    }

    /// Waits for a Dispatch to end, asserts that it failed for this reason, and returns the failure's message.
    pub async fn failure(&self, dispatch: &str, reason: &str) -> String {
        let status = self.ended(dispatch).await;
        let ending = condition(&status, "Complete");
        assert_eq!([&status["phase"], &ending["reason"]], ["Failed", reason], "{status}");
        text(&ending["message"]).into()
    }

    /// Waits until a resource is registered in the database, and returns its id.
    pub async fn id(&self, kind: &str, name: &str) -> String {
        text(&self.until(kind, name, |status| status["id"].is_string()).await["id"]).into()
    }

    /// Waits until a Session has a pod, and returns the pod's name.
    pub async fn pod(&self, session: &str) -> String {
        text(&self.until("session", session, |status| status["pod"].is_string()).await["pod"]).into()
    }

    /// Waits until the session's room has a message that contains `words` and that no person wrote.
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

    /// Waits until a resource no longer exists. `what` is `KIND NAME`.
    pub async fn gone(&self, what: &str) {
        eventually(async || match resources::read(&self.cluster, what).await? {
            None => Ok(()),
            Some(_) => Err(format!("{what} is still there")),
        })
        .await;
    }

    /// Waits until the agent's command has created `/tmp/started`, and removes the file for the next use.
    pub async fn started(&self, session: &str) {
        let pod = self.phase("session", session, "Working").await["pod"].take();
        let remove = "timeout 20 sh -c 'until rm /tmp/started; do sleep 0.2; done'";
        eventually(async || self.shell.attempt(&format!("kubectl exec {} -- {remove}", text(&pod))).await)
            .await;
    }

    /// Lets a turn that waits in [`AWAIT_GO`] continue, as soon as its sandbox can reach the gateway.
    pub async fn unblock_turn(&self, session: &str) {
        let pod = self.pod(session).await;
        let go = format!("kubectl exec {pod} -- sh -c 'git -C /workspace/*/.git ls-remote && touch /tmp/go'");
        eventually(async || self.shell.attempt(&go).await).await;
    }

    /// Suspends a Session, and waits until its pod is gone.
    pub async fn suspend(&self, session: &str) {
        let pod = self.pod(session).await;
        self.patch(&format!("session {session}"), json!({"suspend": true})).await;
        self.phase("session", session, "Suspended").await;
        self.gone(&format!("pod {pod}")).await;
    }

    /// Sends SIGKILL to a pod's container, so that it has no chance to shut down.
    pub async fn kill(&self, pod: &str) {
        let found = self.get(&format!("pod {pod}")).await.unwrap();
        let id = text(&found["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
        self.shell.run(&format!("ctr -n k8s.io tasks kill --signal KILL {id}")).await;
    }

    /// The peak resident memory of a pod's first process.
    pub async fn peak_memory_mib(&self, pod: &str) -> u64 {
        let found = self.get(&format!("pod {pod}")).await.unwrap();
        let id = text(&found["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
        let script = format!(
            "awk '/VmHWM/ {{print int($2 / 1024)}}' /proc/$(ctr -n k8s.io tasks list | awk '$1 == \"{id}\" {{print $2}}')/status"
        );
        self.shell.run(&script).await.parse().unwrap()
    }

    /// Runs a query as the database's owner. The result has a line for each row, with `|` between columns.
    pub async fn sql(&self, query: &str) -> String {
        self.shell
            .run(&format!(
                "psql -XAt -v ON_ERROR_STOP=1 '{}' <<'SQL'\n{query}\nSQL",
                setting("OWNER_DATABASE_URL")
            ))
            .await
    }

    /// Clones a branch directly from Gitea, runs a script in the clone, and returns the script's output.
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

/// The condition of type `kind` in a resource's status, or null if there is none.
pub fn condition(status: &Value, kind: &str) -> Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|found| found["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

/// Builds the shell command that runs `command` in the sandbox of the job whose Dispatch is named `job`.
pub fn exec_in_job(job: &str, command: &str) -> String {
    format!("kubectl exec $(kubectl get pod -o name -l hangar.dev/job={job}) -- {command}")
}

/// Signs a person in to the stack's web API.
pub async fn caller(email: &str) -> Caller {
    Caller::sign_in(&setting("HANGAR_URL"), email).await
}

/// Starts a browser, signs a person in, and opens `path`.
pub async fn browser(email: &str, path: &str) -> Browser {
    Browser::signed_in(&setting("HANGAR_URL"), email, path).await
}

/// The requests to the scripted model that contain `marker`, oldest first, as JSON text.
pub async fn model_requests(marker: &str) -> Vec<String> {
    let all: Vec<Value> =
        reqwest::get(format!("{}/requests", setting("MODEL_URL"))).await.unwrap().json().await.unwrap();
    all.iter().map(Value::to_string).filter(|request| request.contains(marker)).collect()
}

/// The absolute path of a file in Hangar's own source tree.
pub fn in_checkout(path: &str) -> String {
    // The folder is read at run time, since checkouts that share a target folder also share their test programs.
    format!("{}/../{path}", setting("CARGO_MANIFEST_DIR"))
}

/// Asserts that the conversation was kept: the first model request that contains `later` also contains `earlier`.
pub async fn assert_remembered(earlier: &str, later: &str) {
    crate::assert_contains(&model_requests(later).await[0], earlier);
}
